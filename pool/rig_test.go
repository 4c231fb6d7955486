package pool

import (
	"fmt"
	"net/netip"
	"reflect"
	"time"

	"github.com/berth/berth/timerheap"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

func defaults() Config {
	return Config{
		MaxConnections: 200, MaxConnecting: 2, MaxConnectingTotal: 100, MaxWaiters: 1_000_000, MaxInbound: 100,
		MaxResolving: 16, MaxLookups: 4, ConnectTimeout: 120 * sec, ConnectRetries: 3, RetryBackoff: 100 * ms,
		FairWait: 50 * ms, ContactCache: 10_000, DNSTTL: 30 * sec,
	}
}

// An outcome is how long something takes, and how it ends.
type outcome struct {
	takes time.Duration
	err   error
	fault Fault
}

var (
	healthy  = outcome{takes: 10 * ms}
	silent   = outcome{takes: never}
	refusing = outcome{takes: 10 * ms, err: errRefused}
)

// A host is how one peer behaves. Unless a test changes it, it connects in
// 10 ms and does everything else at once.
type host struct {
	name                       string
	addrs                      []outcome
	resolve, lookup, handshake outcome
	closeTakes                 time.Duration
	punched, datagram, byName  bool
	maxLeases                  int
	chatty, session            bool
	// client says that it arrives at a server, which gets its only lease.
	client bool
	// A watched host's half-close is acknowledged after flushTakes. Closing waits as long.
	watched    bool
	flushTakes time.Duration
	// handshakeAt holds the addresses whose handshake differs from the rest.
	handshakeAt map[int]outcome
	// moves counts changes of address.
	moves int
}

func (h *host) contact() *Contact {
	c := &Contact{Key: fmt.Sprint(h.name, "@", h.moves), Punched: h.punched, Datagram: h.datagram, Endpoints: literals(len(h.addrs))}
	if h.byName {
		c.Endpoints = []Endpoint{{Host: h.name}}
	}
	return c
}

// literals returns n addresses that need no look-up.
func literals(n int) (endpoints []Endpoint) {
	for _, ip := range someIPs(n) {
		endpoints = append(endpoints, Endpoint{IP: ip})
	}
	return endpoints
}

// rig runs a pool against a network that answers by itself, on virtual time.
// A waiter's Data is the func(Action) that takes its answer.
type rig struct {
	*Pool
	future *timerheap.Queue[time.Duration, func()]
	hosts  map[string]*host
	// backlog holds the peers whose sockets wait to be accepted.
	backlog []string
	observe func(Action)
	// unused answers an OpReclaim.
	unused func(*Conn) bool
	// vary draws how long a job or a handshake takes this time.
	vary func(time.Duration) time.Duration
	// timed is set by benchmarks, whose figures must not include the rig's own checks.
	timed bool
}

// socket is the rig's Data in a Conn.
type socket struct {
	stockedAt time.Duration
	*host
	addr    int    // the address that connected
	dropped uint64 // a bit for each address that the pool gave up
}

func newRig(cfg Config, detail Detail) *rig {
	return &rig{
		Pool: New(cfg, detail, 1), future: timerheap.New[time.Duration, func()](),
		hosts: map[string]*host{}, observe: func(Action) {}, unused: func(*Conn) bool { return true },
		vary: func(d time.Duration) time.Duration { return d },
	}
}

func (r *rig) host(name string) *host {
	if r.hosts[name] == nil {
		r.hosts[name] = &host{name: name, addrs: []outcome{healthy}}
	}
	return r.hosts[name]
}

func (r *rig) after(d time.Duration, input func()) {
	switch d {
	case never:
	case 0:
		input()
	default:
		r.future.Set(&timerheap.Entry[time.Duration, func()]{Value: input}, r.clock.Now+d)
	}
}

func (r *rig) settle() {
	for a := r.Next(); a != nil; a = r.Next() {
		r.carryOut(*a)
	}
	if !r.timed {
		checkNoPursuit(r.Pool)
	}
}

func checkNoPursuit(pl *Pool) {
	if !reflect.ValueOf(&pl.peers.noPursuit).Elem().IsZero() {
		panic(fmt.Sprintf("the pursuit that resting peers share was changed, to %+v", pl.peers.noPursuit))
	}
}

// step moves to the next thing that happens by end, and reports whether there is one.
func (r *rig) step(end time.Duration) bool {
	next := nextMoment(r.Pool, r.future)
	if next > end || next == never {
		return false
	}
	r.SetTime(next)
	if due := r.future.PopDue(r.clock.Now); due != nil {
		due.Value()
	}
	r.settle()
	return true
}

// run lets d pass, or as much time as there is something to do if d is never.
func (r *rig) run(d time.Duration) {
	end := r.clock.Now + min(d, never-r.clock.Now)
	for r.settle(); r.step(end); {
	}
	if d != never {
		r.SetTime(end)
	}
}

// nextMoment returns when the pool or the world next has something to do.
func nextMoment(pl *Pool, future *timerheap.Queue[time.Duration, func()]) time.Duration {
	next := never
	if at, ok := pl.NextDeadline(); ok {
		next = at
	}
	if first := future.First(); first != nil {
		at, _ := first.Key()
		next = min(next, at)
	}
	return next
}

func (r *rig) carryOut(a Action) {
	r.observe(a)
	switch c := a.Conn; a.Op {
	case OpGrant, OpFail:
		a.Waiter.Data.(func(Action))(a)
	case OpAdopt:
		c.Data = &socket{host: r.host(c.Peer())}
		r.Established(c, Link{Punched: a.Waiter.Punched})
		a.Waiter.Data.(func(Action))(a)
	case OpResolve:
		r.answerJob(a.Job, r.host(a.Job.Peer).resolve)
	case OpLookup:
		r.answerJob(a.Job, r.host(a.Job.Host).lookup)
	case OpConnect:
		r.connect(c, a.Addr)
	case OpPunch:
		if c.Data == nil {
			r.connect(c, 0)
		}
	case OpDisconnect:
		c.Data.(*socket).dropped |= 1 << a.Addr
	case OpAccept:
		c.Data = &socket{host: r.host(r.backlog[0])}
		r.backlog = r.backlog[1:]
		r.shakeHands(c)
		r.SetArrivals(len(r.backlog))
	case OpReclaim:
		r.Reclaimed(c, useOf(r.unused(c)))
	case OpRecall:
		r.Recalled(c, 10, c.Data.(*socket).stockedAt)
	case OpClose:
		h := c.Data.(*socket).host
		if !h.watched && h.flushTakes > 0 && a.Gentle {
			r.Flushing(c)
			r.after(h.flushTakes, func() { r.Closed(c) })
			return
		}
		r.after(h.closeTakes, func() { r.Closed(c) })
	case OpGoodbye:
		r.after(c.Data.(*socket).flushTakes, func() { r.Flushed(c, true) })
	}
}

func (r *rig) answerJob(j *Job, o outcome) {
	r.after(r.vary(o.takes), func() {
		if o.err != nil {
			r.ResolveFailed(j, o.err, o.fault)
		} else if j.Host != "" {
			h := r.host(j.Host)
			r.LookedUp(j, someIPs(h.moves + len(h.addrs))[h.moves:])
		} else {
			r.Resolved(j, r.host(j.Peer).contact())
		}
	})
}

func useOf(unused bool) Use {
	if unused {
		return Unused
	}
	return InUse
}

func someIPs(n int) (ips []netip.Addr) {
	for i := range n {
		ips = append(ips, netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}))
	}
	return ips
}

func (r *rig) connect(c *Conn, addr int) {
	if c.Data == nil {
		c.Data = &socket{host: r.host(c.Peer())}
	}
	sock := c.Data.(*socket)
	o := sock.addrs[addr]
	r.after(o.takes, func() {
		switch {
		case c.state != stateConnecting || sock.dropped&(1<<addr) != 0:
		case o.err == nil:
			sock.addr = addr
			r.shakeHands(c)
		case c.Contact().Punched:
			r.TryFailed(c, o.err, o.fault)
		default:
			r.ConnectFailed(c, addr, o.err, o.fault)
		}
	})
}

func (r *rig) shakeHands(c *Conn) {
	h, addr := c.Data.(*socket).host, c.Data.(*socket).addr
	o, own := h.handshakeAt[addr]
	if !own {
		o = h.handshake
	}
	r.Connected(c, addr)
	r.after(r.vary(o.takes), func() {
		if o.err != nil {
			r.TryFailed(c, o.err, o.fault)
		} else {
			r.Established(c, Link{Peer: h.name, Punched: h.punched, MaxLeases: h.maxLeases, Chatty: h.chatty, HasSession: h.session, Watched: h.watched, Dedicated: h.client})
		}
	})
}
