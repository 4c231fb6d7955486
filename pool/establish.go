package pool

import "time"

// Link describes a connection whose handshake has succeeded.
type Link struct {
	// Peer names an inbound connection's peer, and is ignored for the others.
	Peer    string
	Punched bool
	// Watched says that the connection's data is delivered, and that a close of the
	// pool's own choosing starts with [OpGoodbye].
	Watched bool
	// Readable says that the connection is watched and already has data.
	Readable  bool
	MaxLeases int
	// IdleTimeout, if positive, closes the connection when it has been idle that
	// long, even if it is pinned or part of its peer's Min.
	IdleTimeout time.Duration
	// Contact, if not nil, says how to reach the peer again.
	Contact *Contact
	// Preferred makes spares of the peer's connections that lack it.
	Preferred bool
	// Dedicated gives an inbound connection one lease, at once and with [OpDeliver].
	// It does not join the peer of its name.
	Dedicated bool
}

// The balanced policy cannot measure what an adopted connection cost.
const (
	adoptedDirectCost  = 50 * time.Millisecond
	adoptedPunchedCost = time.Second
)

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
	t := c.try
	pl.endTry(c)
	if c.accepted() {
		c.peer = pl.peerFor(link.Peer, link.Dedicated)
		pl.welcome(c, t)
		pl.leavePeer(c)
		c.peer.conns.push(&c.inPeer, c)
	}
	p := c.peer
	pl.mark(p)
	p.established++
	c.preferred = link.Preferred
	pl.countReusable(c, 1)
	pl.setState(c, stateLeased)
	c.punched, c.readable, c.maxLeases = link.Punched, link.Readable, max(link.MaxLeases, 1)
	c.idleTimeout = max(link.IdleTimeout, 0)
	c.watched = link.Watched
	pl.countDirect(c)
	c.readyAt, c.cost = pl.now, pl.costOf(c, t)
	pl.startAgeing(c)
	pl.measureRoundTrip(c, t)
	if c.dialled() {
		pl.standoffs = 0
		if c.contact.Punched {
			pl.punchTimes.add(pl.now - t.started)
		} else {
			pl.dropOvertaken(p, t)
			pl.succeeded(&t.permit)
			p.dialTook = pl.now - t.started
		}
		pl.resetRetries(p)
		pl.clearDemotion(c.contact, t)
		p.settleDoubt(c.contact)
	}
	if link.Contact != nil && !c.punched && !link.Contact.Punched {
		pl.cancelJob(p)
		p.trust(link.Contact)
	} else if c.punched && c.dialled() && !c.contact.Punched && (!p.supplied || p.waiters.len <= 1) {
		// A contact that led to a punched connection is not cached. One from a caller
		// stays while other waiters need it, as there may be no other source.
		p.dropContact()
	}
	if pl.detail >= DetailLifecycle {
		e := c.event(EventConnReady)
		e.Duration = pl.now - t.began
		pl.report(e)
	}
	pl.putToWork(c, t)
	if c.accepted() && pl.wanted(p) == 0 && p.punching() && p.dials.last().state != stateHandshaking {
		// The other end has got through, and so has stopped punching.
		pl.close(p.dials.last(), ReasonAbandoned, nil)
	}
}

func (pl *Pool) costOf(c *Conn, t *try) time.Duration {
	switch {
	case c.dialled():
		return max(pl.now-t.began, time.Microsecond)
	case c.punched:
		return adoptedPunchedCost
	}
	return adoptedDirectCost
}

func (pl *Pool) putToWork(c *Conn, t *try) {
	p := c.peer
	switch {
	case c.closeReason != ReasonNone && c.closeReason != ReasonHungUp:
		pl.close(c, c.closeReason, c.closeErr)
	case c.accepted() && p.paused:
		pl.close(c, ReasonCleared, nil)
	case c.accepted() && p.dedicated:
		pl.handToServer(c)
	case pl.overLimit(c):
		pl.close(c, ReasonOverLimit, nil)
	case c.readable:
		pl.holdForDelivery(c)
	case c.closeReason == ReasonHungUp && (p.waiters.len == 0 || pl.surplus(c)):
		pl.close(c, c.closeReason, c.closeErr)
	default:
		// A peer may send data and close; allow one lease to read it.
		if p.dedicated {
			pl.condemn(c, ReasonDiscarded, nil)
		}
		pl.serve(c, t)
		pl.place(c)
	}
}
