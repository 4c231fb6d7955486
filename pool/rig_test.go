package pool

import (
	"time"

	"github.com/berth/berth/timerheap"
)

func defaults() Config {
	return Config{
		MaxConnections: 200, MaxConnecting: 2, MaxConnectingTotal: 100, MaxWaiters: 1_000_000, MaxInbound: 100,
		MaxResolving: 16, MaxLookups: 4, ConnectTimeout: 2 * time.Minute, ConnectRetries: 3, RetryBackoff: 100 * ms,
		FairWait: 50 * ms, ContactCache: 10_000, DNSTTL: 30 * time.Second,
	}
}

// rig runs a pool against a network that answers by itself, on virtual time.
type rig struct {
	*Pool
	future *timerheap.Queue[func()]

	resolve func(j *Job) *Contact
	// dial says how long a try takes, and how it ends.
	dial   func(c *Conn) (time.Duration, error)
	closed func(c *Conn)
}

func newRig(cfg Config) *rig {
	return &rig{
		Pool: New(cfg, DetailNone, 1), future: timerheap.New[func()](),
		resolve: func(j *Job) *Contact { return &Contact{Key: j.Peer, Addrs: 1} },
		dial:    func(*Conn) (time.Duration, error) { return 10 * ms, nil },
		closed:  func(*Conn) {},
	}
}

func (r *rig) after(d time.Duration, input func()) {
	r.future.Set(&timerheap.Entry[func()]{Value: input}, r.now+d)
}

// checkout calls answered with a connection or a failure. A timeout of 0 is none.
func (r *rig) checkout(peer string, timeout time.Duration, answered func(*Conn, *Failure)) {
	w := &Waiter{Peer: peer, Data: answered}
	if timeout > 0 {
		w.Deadline = r.now + timeout
	}
	r.Checkout(w)
}

// work uses peer's connections in a tight loop, for as long as again agrees.
func (r *rig) work(peer string, hold time.Duration, again func(*Conn) bool) {
	r.checkout(peer, 0, func(c *Conn, f *Failure) {
		if f != nil {
			panic(f.Cause)
		}
		more := again(c)
		r.after(hold, func() {
			if r.Release(c, nil); more {
				r.work(peer, hold, again)
			}
		})
	})
}

// run lets d pass, or as much time as there is something to do if d is never.
func (r *rig) run(d time.Duration) {
	end := r.now + min(d, never-r.now)
	for {
		for a := r.Next(); a != nil; a = r.Next() {
			r.carryOut(*a)
		}
		next := nextMoment(r.Pool, r.future)
		if next == never && end == never || next > end && r.now == end {
			return
		}
		r.SetTime(min(next, end))
		if due := r.future.PopDue(r.now); due != nil {
			due.Value()
		}
	}
}

// nextMoment returns when the pool or the world next has something to do.
func nextMoment(pl *Pool, future *timerheap.Queue[func()]) time.Duration {
	next := never
	if at, ok := pl.NextDeadline(); ok {
		next = at
	}
	if first := future.First(); first != nil {
		at, _ := first.Deadline()
		next = min(next, at)
	}
	return next
}

func (r *rig) carryOut(a Action) {
	switch c := a.Conn; a.Op {
	case OpGrant, OpFail:
		a.Waiter.Data.(func(*Conn, *Failure))(c, a.Failure)
	case OpResolve, OpLookup:
		r.Resolved(a.Job, r.resolve(a.Job))
	case OpConnect, OpPunch:
		if c.Data == nil {
			c.Data = true
			took, err := r.dial(c)
			r.after(took, func() { r.finishDial(c, err) })
		}
	case OpClose:
		r.closed(c)
		r.Closed(c)
	}
}

func (r *rig) finishDial(c *Conn, err error) {
	if err != nil {
		r.TryFailed(c, err, FaultPeer)
		return
	}
	r.Connected(c)
	r.Established(c, Link{Punched: c.Contact().Punched})
}
