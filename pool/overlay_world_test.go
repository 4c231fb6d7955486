package pool

import (
	"cmp"
	"errors"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/berth/berth/timerheap"
)

var errHungUp = errors.New("the other end hung up")

// An overlay is a network of pools on virtual time. Each has a listener, a handshake
// of one round trip like TLS 1.3's, and a Kademlia routing table.
type overlay struct {
	rng    *rand.Rand
	now    time.Duration
	future *timerheap.Queue[time.Duration, func()]
	nodes  []*overlayNode
	// delay is the time one way.
	delay time.Duration
	// prefer makes the handshakes set Link.Preferred.
	prefer bool
	// handle serves a frame at a node, and calls done when it has.
	handle func(at *overlayNode, f frame, done func())
}

type overlayNode struct {
	*Pool
	*overlay
	name    string
	key     uint64
	table   []*overlayNode
	backlog []*end
	alarm   timerheap.Entry[time.Duration, func()]
	// acting says that the node's actions are being carried out further up the stack.
	acting bool
}

type frameKind uint8

const (
	oneWay frameKind = iota
	request
	reply
)

type frame struct {
	kind frameKind
	key  uint64
}

// An end is one node's socket.
type end struct {
	node   *overlayNode
	other  *end
	conn   *Conn
	server bool
	inbox  []frame
	// reader is the holder's blocked read.
	reader func()
	// shut says that this end has sent its FIN, and hungUp that it has the other's.
	shut, hungUp bool
	// lastArrival keeps what this end sends in order.
	lastArrival time.Duration
}

func newOverlay(nodes int, delay time.Duration, seed uint64, changes ...func(*Config)) *overlay {
	cfg := defaults()
	cfg.MaxConnections, cfg.MaxConnectingTotal, cfg.MaxInbound = 20, 10, 10
	for _, change := range changes {
		change(&cfg)
	}
	o := &overlay{rng: rand.New(rand.NewPCG(seed, 2)), future: timerheap.New[time.Duration, func()](), delay: delay}
	o.handle = func(_ *overlayNode, _ frame, done func()) { done() }
	for i := range nodes {
		n := &overlayNode{Pool: New(cfg, DetailNone, o.rng.Uint64()), overlay: o, name: strconv.Itoa(i), key: o.rng.Uint64()}
		n.alarm.Value = func() { n.input(func() {}) }
		o.nodes = append(o.nodes, n)
	}
	for _, n := range o.nodes {
		var buckets [65]int
		for _, i := range o.rng.Perm(nodes) {
			if b := bits.Len64(n.key ^ o.nodes[i].key); b > 0 && buckets[b] < 8 {
				buckets[b]++
				n.table = append(n.table, o.nodes[i])
			}
		}
	}
	return o
}

func (o *overlay) after(d time.Duration, f func()) {
	o.future.Set(&timerheap.Entry[time.Duration, func()]{Value: f}, o.now+d)
}

func (o *overlay) upTo(d time.Duration) time.Duration { return time.Duration(o.rng.Int64N(int64(d))) }

// run goes on until nothing is left to happen.
func (o *overlay) run() {
	for first := o.future.First(); first != nil; first = o.future.First() {
		o.now, _ = first.Key()
		o.future.PopDue(o.now).Value()
	}
}

func (n *overlayNode) nearest(key uint64) *overlayNode {
	return slices.MinFunc(n.table, func(a, b *overlayNode) int { return cmp.Compare(a.key^key, b.key^key) })
}

// input gives n's pool an input, and carries out what follows.
func (n *overlayNode) input(give func()) {
	n.SetTime(n.overlay.now)
	if give(); n.acting {
		return
	}
	n.acting = true
	for more := true; more; {
		for a := n.Next(); a != nil; a = n.Next() {
			n.carryOut(*a)
		}
		more = n.delivery.ready.Len() > 0
		n.Deliver(n.delivery.ready.Len())
	}
	n.acting = false
	checkNoPursuit(n.Pool)
	if at, ok := n.NextDeadline(); ok {
		n.future.Set(&n.alarm, max(at, n.overlay.now+time.Microsecond))
	}
}

func (n *overlayNode) carryOut(a Action) {
	var e *end
	if a.Conn != nil {
		e, _ = a.Conn.Data.(*end)
	}
	switch a.Op {
	case OpGrant, OpFail:
		n.after(0, func() { a.Waiter.Data.(func(*end))(e) })
	case OpDeliver:
		n.after(0, func() { e.drain() })
	case OpResolve:
		n.Resolved(a.Job, &Contact{Key: a.Job.Peer, Endpoints: literals(1)})
	case OpConnect:
		i, _ := strconv.Atoi(a.Conn.Peer())
		n.connect(a.Conn, n.nodes[i])
	case OpAccept:
		n.accept(a.Conn)
	case OpReclaim:
		n.Reclaimed(a.Conn, Unused)
	case OpGoodbye:
		e.shutdown()
		n.after(2*n.delay, func() { n.input(func() { n.Flushed(a.Conn, true) }) })
	case OpClose:
		if e != nil {
			e.shutdown()
		}
		n.Closed(a.Conn)
	}
}

// send runs arrive at the other end's node, one delay from now.
func (e *end) send(arrive func(*end)) {
	o := e.node.overlay
	e.lastArrival = max(e.lastArrival+1, o.now+o.delay+o.upTo(o.delay/20))
	o.after(e.lastArrival-o.now, func() { e.other.node.input(func() { arrive(e.other) }) })
}

func (n *overlayNode) connect(c *Conn, to *overlayNode) {
	near := &end{node: n, conn: c}
	near.other = &end{node: to, other: near, server: true}
	c.Data = near
	n.after(2*n.delay, func() {
		if near.shut {
			return
		}
		n.input(func() { n.Connected(c, 0) })
		near.send(func(far *end) {
			to.backlog = append(to.backlog, far)
			to.SetArrivals(len(to.backlog))
		})
	})
}

func (n *overlayNode) accept(c *Conn) {
	if len(n.backlog) == 0 {
		n.TryFailed(c, errHungUp, FaultPeer)
		return
	}
	e := n.backlog[0]
	n.backlog, e.conn, c.Data = n.backlog[1:], c, e
	n.SetArrivals(len(n.backlog))
	if n.Connected(c, 0); e.hungUp {
		n.TryFailed(c, errHungUp, FaultPeer)
		return
	}
	e.send(func(client *end) {
		if !client.shut {
			client.send((*end).establish)
			client.establish()
		}
	})
}

func (e *end) establish() {
	n, peer := e.node, e.other.node
	n.Established(e.conn, Link{Peer: peer.name, Watched: true, Preferred: n.prefer && (n.key < peer.key) != e.server})
}

func (e *end) shutdown() {
	if e.shut {
		return
	}
	e.shut = true
	e.send(func(far *end) {
		switch far.hungUp = true; {
		case far.conn == nil:
		case far.conn.try != nil:
			far.node.TryFailed(far.conn, errHungUp, FaultPeer)
		default:
			far.node.Spoil(far.conn, ReasonHungUp, nil)
			far.wake()
		}
	})
}

// write reports false if the socket refuses. A message of this end's own is refused
// after a hang-up.
func (e *end) write(f frame) bool {
	if e.shut || e.hungUp && f.kind != reply {
		return false
	}
	e.send(func(far *end) {
		if far.inbox = append(far.inbox, f); far.conn.leases == 0 {
			far.node.Readable(far.conn)
		}
		far.wake()
	})
	return true
}

func (e *end) wake() {
	if reader := e.reader; reader != nil {
		e.reader = nil
		e.node.after(0, reader)
	}
}

func (e *end) release(discard bool) {
	e.node.input(func() {
		if discard {
			e.node.Spoil(e.conn, ReasonDiscarded, nil)
		}
		e.node.Release(e.conn, nil)
	})
}

// serveNext serves the first frame in the inbox, and says whether the connection still works.
func (e *end) serveNext(next func(ok bool)) {
	f := e.inbox[0]
	e.inbox = e.inbox[1:]
	if f.kind == reply {
		next(false)
		return
	}
	e.node.handle(e.node, f, func() { next(f.kind == oneWay || e.write(frame{kind: reply})) })
}

// drain serves all that has arrived, and ends the lease.
func (e *end) drain() {
	if len(e.inbox) == 0 {
		e.release(false)
		return
	}
	e.serveNext(func(ok bool) {
		if ok {
			e.drain()
		} else {
			e.release(true)
		}
	})
}

// checkout calls use with a leased end, or with nil if the checkout fails.
func (n *overlayNode) checkout(to *overlayNode, deadline time.Duration, use func(*end)) {
	n.input(func() { n.Checkout(&Waiter{Peer: to.name, Deadline: deadline, Data: use}) })
}

// tell sends a message, and says whether it was written without error.
func (n *overlayNode) tell(to *overlayNode, written func(bool)) {
	n.checkout(to, n.overlay.now+10*sec, func(e *end) {
		if written(e != nil && e.write(frame{kind: oneWay})); e != nil {
			e.drain()
		}
	})
}

// call holds a lease until the reply, and serves any request that crosses its own.
func (n *overlayNode) call(to *overlayNode, key uint64, deadline time.Duration, tries int, done func(bool)) {
	n.checkout(to, deadline, func(e *end) {
		if e == nil {
			done(false)
			return
		}
		finished := false
		var await func(bool)
		await = func(ok bool) {
			switch ok = ok && n.overlay.now < deadline; {
			case ok && len(e.inbox) > 0 && e.inbox[0].kind == reply:
				finished, e.inbox = true, e.inbox[1:]
				e.drain()
				done(true)
			case ok && len(e.inbox) > 0:
				e.serveNext(await)
			case ok && !e.hungUp:
				e.reader = func() { await(true) }
			default:
				finished = true
				if e.release(true); tries > 1 {
					n.call(to, key, deadline, tries-1, done)
				} else {
					done(false)
				}
			}
		}
		n.after(deadline-n.overlay.now, func() {
			if !finished {
				e.wake()
			}
		})
		await(e.write(frame{kind: request, key: key}))
	})
}
