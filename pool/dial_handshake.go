package pool

import "time"

// Link describes a connection whose handshake has succeeded.
type Link struct {
	// Peer names an inbound connection's peer, and is ignored for the others.
	Peer              string
	Punched, Datagram bool
	// Watched says that the connection's data is delivered, and Readable that it has some already.
	Watched, Readable bool
	// HasSession says that closing it runs a protocol's own goodbye.
	HasSession bool
	MaxLeases  int
	// Chatty says that traffic with no lease is a use, but is no reason to protect it.
	Chatty bool
	// IdleTimeout, if positive, closes the connection when it has been idle that
	// long, even if it is pinned or part of its peer's Min.
	IdleTimeout time.Duration
	// Contact, if not nil, says how to reach the peer again.
	Contact *Contact
	// Preferred makes duplicates of the peer's connections that lack it.
	Preferred bool
	// Class is to an inbound connection's new peer what [Contact.Class] is to a checkout's.
	Class string
	// Dedicated gives an inbound connection one lease, at once and with [OpDeliver].
	// It does not join the peer of its name.
	Dedicated bool
}

// Connected says that c is down to one connected socket: that of address addr, if it
// answers an [OpConnect]. The handshake comes next, and ends with [Pool.Established]
// or [Pool.TryFailed].
func (pl *Pool) Connected(c *Conn, addr int) {
	if c.state != stateConnecting {
		return
	}
	t, now := c.try, pl.clock.Now
	pl.endInner(c, false)
	pl.win(c, addr)
	pl.slots.cancelDebts(t, t.owed)
	pl.setState(c, stateHandshaking)
	t.connected, t.nextStep = now, 0
	if c.accepted() {
		pl.inbound.beginHandshake()
		pl.protectHandshake(c)
		pl.report.created(c)
		return
	}
	// The other end may finish its handshake first and write at once, so to cut this one
	// short can lose a message. The connect took one round trip; the first answer gets two.
	t.movingUntil = now + min(2*(now-t.started), firstChance)
	if t.work.permit.Stalled() {
		t.work.watch()
	}
	t.nextStep = now + firstChance // look for an answer before an arrival takes it for a standoff
	c.armTry(pl.clock)
	pl.inbound.suspectStandoff(c)
	c.peer.handshaking++
}

func (c *Conn) inDialHandshake() bool { return c.state == stateHandshaking && c.dialled() }

// noteAnswer runs when a dial's handshake has received bytes, which shows that it is not stalled.
func (t *try) noteAnswer(now time.Duration) {
	if t.movingUntil = min(now+answeredGrace, t.connected+longestAnswered); t.movingUntil > now {
		t.inHandshakes.Unlink()
		t.work.watch()
	}
}

// Established says that c is ready for use.
func (pl *Pool) Established(c *Conn, link Link) {
	if c.state != stateHandshaking {
		return
	}
	if c.dialled() && (c.closeReason == ReasonIOError || c.closeReason == ReasonSocketClosed) {
		// As a success this would be redialled at once, and for ever.
		pl.TryFailed(c, brokenHandshake(c.closeErr), FaultPeer)
		return
	}
	if c.joins() {
		if err := pl.peers.refusesJoin(c.peer.name, c.contact); err != nil {
			pl.TryFailed(c, err, FaultPermanent)
			return
		}
	}
	t, now := c.try, pl.clock.Now
	pl.endTry(c)
	if c.joins() {
		t.asker = pl.join(c)
	}
	if c.accepted() {
		home := pl.homeNamed(link.Class)
		if link.Dedicated {
			home = pl.classes.inbound
		}
		c.moveTo(pl.peers.obtain(link.Peer, link.Dedicated, home))
		pl.inbound.learnHandshake(now - t.connected)
	}
	p := c.peer
	pl.peers.mark(p)
	c.takeLink(link, t, now, pl.rng)
	pl.conns.countEstablished(c, 1)
	pl.setState(c, stateLeased)
	pl.victims.countDirect(c)
	c.count()
	pl.protectNewcomer(c, t)
	c.armAge(pl.clock)
	if c.dialled() {
		pl.learnFromDial(c, t)
	}
	if link.Contact != nil && !c.punched && !link.Contact.Punched {
		pl.addresses.cancelJob(p)
		pl.keepHooks(p, link.Contact)
		p.source.trust(link.Contact)
	} else if c.punched && c.dialled() && !c.contact.Punched && (!p.source.supplied || p.waiters.Len() <= 1) {
		// A contact that led to a punched connection is not cached. One from a caller
		// stays while other waiters need it, as there may be no other source.
		p.dropContact()
	}
	pl.report.ready(c, t)
	pl.putToWork(c, t)
	if c.accepted() && pl.wanted(p) == 0 && p.punching() && p.dials.Last().state != stateHandshaking {
		pl.close(p.dials.Last(), ReasonAbandoned, nil) // the other end has got through, and so has stopped punching
	}
}

func (pl *Pool) learnFromDial(c *Conn, t *try) {
	p, took := c.peer, pl.clock.Now-t.started
	pl.inbound.endStandoffs()
	if c.contact.Punched {
		p.class.punchTimes.Add(took)
	} else {
		// If t stood in for a stalled try and was prompt, the peer is not slow: that try is lost.
		stall, oldest := p.class.dials.stallTime(p), p.dials.First()
		if oldest != nil && oldest.try.work.permit.Stalled() && t.started-oldest.try.started >= stall && took < stall {
			pl.close(oldest, ReasonAbandoned, nil)
		}
		t.work.succeeded()
		p.history.noteDial(took)
		p.slowStart.Succeeded(pl.clock.Now, t.nth, took, p.waiters.Len())
	}
	pl.peers.resetSeries(p)
	pl.addresses.succeeded(c, t)
	p.settleDoubt(c.contact)
}

func (pl *Pool) putToWork(c *Conn, t *try) {
	switch p := c.peer; {
	case c.closeReason != ReasonNone && c.closeReason != ReasonHungUp:
		pl.close(c, c.closeReason, c.closeErr)
	case t.asker != nil:
		pl.grantNew(t.asker, c, t)
	case c.accepted() && p.paused:
		pl.close(c, ReasonCleared, nil)
	case c.accepted() && p.dedicated:
		// It stays protected, in case the server parks it before the client has spoken.
		until := c.protectedUntil
		pl.condemn(c, ReasonDiscarded, nil)
		pl.lease(c, nil, StageNone)
		pl.victims.protect(c, until)
	case c.overPeerLimit():
		pl.close(c, ReasonOverLimit, nil)
	case c.readable:
		pl.holdForDelivery(c)
	case c.closeReason == ReasonHungUp && (p.waiters.Len() == 0 || c.accepted() && c.watched || c.surplus() || !c.mayLease(pl.clock.Now)):
		pl.close(c, c.closeReason, c.closeErr)
	default: // even after a hang-up: a peer may send data and close, so one lease may read it
		if p.dedicated {
			pl.condemn(c, ReasonDiscarded, nil)
		}
		pl.serve(c, t)
		pl.place(c)
	}
}
