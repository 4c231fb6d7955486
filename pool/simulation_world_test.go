package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/pool/internal/victims"
)

type phase uint8

const (
	connecting phase = iota
	handshaking
	established
	closing
)

// simConn is a connection as the actions and events have described it.
type simConn struct {
	// leaseLimit replaces the link's MaxLeases once it is set.
	leaseLimit int
	*Conn
	stock *simStock
	// owner is nil for an inbound connection until it is established.
	owner *simPeer
	// class is the one that it was opened in.
	class     *class
	phase     phase
	sockets   int
	racing    []int
	link      Link
	dedicated bool
	favored   bool
	// barred says that it was spoilt or cleared, and must not be granted.
	barred, hasData, shuttingDown bool
	halfClosed                    bool

	// reclaimed says that the driver has agreed to its eviction.
	reclaimed bool
	// usedUnseen says that it has been parked or has had traffic.
	usedUnseen bool

	held, parked, timesUsed, lastUse int
	floor                            victims.Score
	startedAt                        time.Duration
}

func (c *simConn) idle() bool   { return c.phase == established && c.held == 0 && !c.hasData }
func (c *simConn) pinned() bool { return c.owner != nil && !c.dedicated && c.peer.settings.Pinned }

func (s *sim) carryOut(a Action) {
	s.noteLearning()
	s.seen.ops[a.Op] = true
	var c *simConn
	if a.Conn != nil {
		c, _ = a.Conn.Data.(*simConn)
	}
	if s.tracing && a.Conn != nil {
		s.tracef("  op %d on %d of %s, address %d", a.Op, a.Conn.id, a.Conn.Peer(), a.Addr)
	}
	switch a.Op {
	case OpGrant:
		s.checkGrant(a, c)
		s.leases++
		s.maybeMiss(a)
		s.answer(a.Waiter).peer.grants++
		s.lease(c, a)
	case OpDeliver:
		if !c.hasData || c.held > 0 {
			s.failf("two owners: delivered %d, with %d leases and data %t", c.id, c.held, c.hasData)
		}
		c.hasData = false
		s.lease(c, a)
	case OpFail:
		s.checkFailure(a.Waiter, a.Failure)
		s.answer(a.Waiter)
	case OpForecast:
		s.checkForecast(a.Waiter.Data.(*simWaiter), a.Failure)
	case OpAdopt:
		c = s.open(a.Conn, s.answer(a.Waiter).peer, 1)
		c.link.Punched = a.Waiter.Punched
		s.handshake(c)
	case OpResolve, OpLookup:
		s.resolve(a.Job)
	case OpCancel:
		s.jobs = remove(s.jobs, a.Job)
	case OpConnect:
		s.connect(a.Conn, c, a.Addr)
	case OpDisconnect:
		s.dropSocket(c, a.Addr)
	case OpPunch:
		if c == nil {
			s.punch(s.open(a.Conn, s.peerCalled(a.Conn.Peer()), 1))
		} else if c.phase == connecting {
			c.sockets = c.Slots()
		}
	case OpAccept:
		s.accept(s.open(a.Conn, nil, 1))
	case OpClose:
		s.shut(c, a.Gentle)
	case OpAbandonFlush:
		if c.phase != closing {
			s.failf("the flush of connection %d is abandoned, though it is not closing", c.id)
		}
	case OpGoodbye:
		s.sayGoodbye(c)
	case OpReclaim:
		s.reclaim(c)
	case OpLook:
		s.look(c)
	case OpRecall:
		s.recall(c)
	case OpReport:
		s.observe(a.Event)
	}
}

func remove[T comparable](all []T, one T) []T {
	if i := slices.Index(all, one); i >= 0 {
		return slices.Delete(all, i, i+1)
	}
	return all
}

func (s *sim) peerCalled(name string) *simPeer { return s.peers[name[len(name)-1]-'0'] }

func (s *sim) observe(e *Event) {
	if s.tracing {
		s.tracef("  %v %s %d %v %v %v", e.Type, e.Peer, e.ConnID, e.Reason, e.Err, e.Failure)
	}
	i := slices.IndexFunc(s.conns, func(c *simConn) bool { return c.id == e.ConnID })
	if e.ConnID == 0 || i < 0 {
		return
	}
	switch c := s.conns[i]; e.Type {
	case EventConnReady:
		c.dedicated = c.dedicated && !c.joining()
		c.phase, c.owner, c.hasData = established, s.peerCalled(e.Peer), c.link.Readable
		s.touch(c)
	case EventReleased:
		c.held--
		s.touch(c)
	case EventConnClosed:
		s.seen.reasons[e.Reason] = true
		s.checkClose(c, e.Reason)
		c.phase = closing
	}
}

func (s *sim) answer(w *Waiter) *simWaiter {
	sw := w.Data.(*simWaiter)
	if !slices.Contains(s.waiters, sw) || w.Waiting() {
		s.failf("a checkout of %s has more than one answer", w.Peer)
	}
	s.waiters = remove(s.waiters, sw)
	if sw.queues() {
		if s.atRisk(sw) {
			sw.peer.strainedUntil = s.now + overloadMemory
		}
		sw.peer.waiting--
	}
	return sw
}

// soon gives an input in the middle of the pool's actions, or else within d.
func (s *sim) soon(d time.Duration, input func()) {
	if s.chance(s.atOnce / 2) {
		input()
	} else {
		s.after(s.upTo(d), input)
	}
}

// attempt plays something that succeeds, fails, or stays silent.
func (s *sim) attempt(succeed func(), fail func(Fault)) {
	switch {
	case s.chance(s.silent):
	case !s.chance(s.failing):
		s.soon(s.latency, succeed)
	case s.chance(s.local):
		fault := oneOf(s, FaultDescriptors, FaultDescriptors, FaultPorts)
		s.soon(ms, func() { fail(fault) })
	default:
		fault := oneOf(s, FaultPeer, FaultPeer, FaultPeer, FaultPeer, FaultPermanent)
		s.soon(s.latency, func() { fail(fault) })
	}
}

func (s *sim) lease(c *simConn, a Action) {
	if c.phase != established && !(c.halfClosed && !c.shuttingDown && a.Op == OpDeliver) || c.held >= cmp.Or(c.leaseLimit, c.link.MaxLeases, 1) {
		s.failf("two owners: leased %d in phase %d, with %d leases", c.id, c.phase, c.held)
	}
	if a.Reused != (c.timesUsed > 0) {
		s.failf("connection %d has had %d leases, but Reused is %t", c.id, c.timesUsed, a.Reused)
	}
	c.held++
	c.timesUsed++
	began := s.now
	release := func() {
		s.longestLease = max(s.longestLease, s.now-began)
		c.floor = s.pl.victims.all.Floor()
		s.pl.Release(c.Conn, a.Lease)
	}
	if s.chance(3) { // the grant raced a cancellation
		release()
		return
	}
	unpark := s.maybePark(c, a.Lease)
	s.after(s.upTo(s.hold), func() {
		unpark()
		if !s.calm && s.chance(4) {
			s.spoil(c, ReasonDiscarded)
		}
		if s.chance(s.leaving) {
			s.pl.Cut(c.Conn, a.Lease, a.Waited)
			c.Conn.RunsOn(s.upTo(s.hold))
		}
		if a.Lease != nil || !s.maybeStock(c, release) {
			release()
		}
	})
}

func (s *sim) resolve(j *Job) {
	s.tracef("  job for %s: %+v", j.Peer, j.Host)
	s.jobs = append(s.jobs, j)
	s.attempt(func() {
		if j.Host != "" {
			s.jobs = remove(s.jobs, j)
			s.pl.LookedUp(j, someIPs(1+s.pick(3)))
			return
		}
		contact := s.contactFor(s.peerCalled(j.Peer))
		s.tracef("resolved %s: %+v", j.Peer, contact)
		s.jobs = remove(s.jobs, j)
		s.pl.Resolved(j, contact)
	}, func(fault Fault) {
		s.jobs = remove(s.jobs, j)
		s.pl.ResolveFailed(j, errRefused, fault)
	})
}

func (s *sim) open(conn *Conn, owner *simPeer, sockets int) *simConn {
	c := &simConn{Conn: conn, owner: owner, class: conn.peer.class, sockets: sockets, dedicated: conn.peer.dedicated, startedAt: s.now}
	if conn.Data != nil {
		s.failf("connection %d is opened twice", conn.id)
	}
	conn.Data = c
	if conn.contact != nil {
		c.link.Punched = conn.contact.Punched
	}
	s.conns = append(s.conns, c)
	if n := s.sockets(); n > s.cfg.MaxConnections {
		s.failf("limit: a new connection makes %d sockets, with a cap of %d", n, s.cfg.MaxConnections)
	}
	return c
}

func (s *sim) sockets() (n int) {
	for _, c := range s.conns {
		n += c.sockets
	}
	return n
}

func (s *sim) connect(conn *Conn, c *simConn, addr int) {
	if c == nil {
		c = s.open(conn, s.peerCalled(conn.Peer()), 1)
		s.checkDial(conn)
	} else if c.sockets++; c.sockets > 1 && s.sockets() > max(s.cfg.MaxConnections, s.before.open) {
		s.failf("limit: racing addresses makes %d sockets", s.sockets())
	}
	if addr >= len(conn.contact.Endpoints) || slices.Contains(c.racing, addr) {
		s.failf("connection %d connects to address %d, beside %v", c.id, addr, c.racing)
	}
	c.racing = append(c.racing, addr)
	s.attempt(func() {
		if slices.Contains(c.racing, addr) {
			s.connected(c, addr)
		}
	}, func(fault Fault) {
		if slices.Contains(c.racing, addr) {
			s.tracef("connect %d/%d fails: fault %d", c.id, addr, fault)
			s.dropSocket(c, addr)
		}
		s.pl.ConnectFailed(conn, addr, errRefused, fault)
	})
}

func (s *sim) dropSocket(c *simConn, addr int) {
	c.racing = remove(c.racing, addr)
	c.sockets = len(c.racing)
}

func (s *sim) punch(c *simConn) {
	s.attempt(func() { s.connected(c, 0) }, func(fault Fault) { s.pl.TryFailed(c.Conn, errRefused, fault) })
}

func (s *sim) accept(c *simConn) {
	if s.arrivals == 0 || s.chance(s.local) {
		s.pl.TryFailed(c.Conn, errRefused, oneOf(s, FaultDescriptors, FaultPeer))
	} else {
		s.arrivals--
		s.connected(c, 0)
	}
	s.pl.SetArrivals(s.arrivals)
}

func (s *sim) connected(c *simConn, addr int) {
	s.tracef("connected %d", c.id)
	s.pl.Connected(c.Conn, addr)
	if !c.shuttingDown {
		c.racing, c.sockets = nil, 1
		s.handshake(c)
	}
}

func (s *sim) handshake(c *simConn) {
	c.phase = max(c.phase, handshaking)
	succeed := func() {
		p := oneOf(s, s.peers...)
		c.link.Peer = p.name
		if (!c.dedicated || c.joining()) && s.chance(s.shared) {
			c.link.MaxLeases = 2 + s.pick(3)
		}
		c.link.Readable = !c.dedicated && s.chance(s.watched)
		c.link.Watched = !c.dedicated && c.link.MaxLeases == 0 && (c.link.Readable || s.chance(s.watched))
		c.link.Preferred = s.chance(s.preferred)
		if c.contact == nil && s.chance(40) {
			c.link.Contact = s.contactFor(p)
		}
		c.floor = s.pl.victims.all.Floor()
		s.pl.Established(c.Conn, c.link)
	}
	if c.contact == nil && !c.accepted() { // an adoption has no handshake to hang in
		s.soon(ms, succeed)
		return
	}
	s.attempt(succeed, func(fault Fault) { s.pl.TryFailed(c.Conn, errRefused, min(fault, FaultPermanent)) })
}

// sayGoodbye plays a peer that may stall, send more and hang up, in any order.
func (s *sim) sayGoodbye(c *simConn) {
	if c.halfClosed || c.shuttingDown || c.held > 0 || !c.link.Watched {
		s.failf("a goodbye on connection %d, which is closing, leased or not watched", c.id)
	}
	c.halfClosed = true
	s.soon(s.latency, func() { s.pl.Flushed(c.Conn, !s.chance(20)) })
	if s.chance(50) {
		s.after(s.upTo(s.latency), func() {
			c.hasData = true
			s.pl.Readable(c.Conn)
		})
	}
	if s.chance(70) {
		s.soon(s.latency, func() { s.pl.Spoil(c.Conn, ReasonHungUp, nil) })
	}
}

func (s *sim) shut(c *simConn, gentle bool) {
	if gentle && c.held > 0 && !c.reclaimed {
		s.failf("connection %d is closed gently under a lease", c.id)
	}
	if c.shuttingDown {
		s.failf("connection %d is closed twice", c.id)
	}
	c.phase, c.shuttingDown, c.racing = closing, true, nil
	closed := func() {
		s.tracef("closed %d", c.id)
		s.conns = remove(s.conns, c)
		s.pl.Closed(c.Conn)
	}
	if s.chance(s.slowShut) {
		if gentle && s.chance(50) {
			s.pl.Flushing(c.Conn)
			for i := range oneOf(s, 0, 1, 4) {
				paused := s.chance(90)
				s.after(time.Duration(i+1)*time.Second, func() { s.pl.FlushPaused(c.Conn, paused) })
			}
		}
		// The longest is a Contact.Dial or a Session that ignores its context.
		s.after(s.upTo(oneOf(s, 250*ms, 250*ms, 250*ms, 3*time.Second, 3*time.Second, 5*time.Minute)), closed)
	} else {
		closed()
	}
}
