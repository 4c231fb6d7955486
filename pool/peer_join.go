package pool

import "errors"

// A protocol that keeps its own table of connections, as libp2p does, asks for a new one to one
// address, and later for a lease on that very one. The dial is a dedicated peer's, so it has one
// try and ends with its checkout. With Contact.Joins, the connection then joins the peer of its name.

var errJoinLacksHook = errors.New("the peer has been given a Handshake or a Dial, and this contact has none")

func (w *Waiter) joins() bool { return w.Dedicated && w.Contact.Joins }
func (c *Conn) joins() bool   { return c.peer.dedicated && c.dialled() && c.contact.Joins }

// refusesJoin returns why the named peer cannot take another dialled connection, or nil.
func (ps *peers) refusesJoin(name string, via *Contact) error {
	p := ps.byName[name]
	switch {
	case p == nil:
		return nil
	case p.isPaused():
		return ErrPaused
	case (p.source.hooks.held()|p.source.lostHooks)&^via.Hooks != 0:
		return errJoinLacksHook
	case !p.atLimit():
		return nil
	}
	room := p.limit()
	for c := range p.conns.All() {
		if !c.accepted() && c.state != stateClosing {
			room--
		}
	}
	if room <= 0 {
		return errPeerFull
	}
	return nil
}

// join moves c, whose try has ended, to the peer of its name. It returns who asked for c, or nil.
func (pl *Pool) join(c *Conn) *Waiter {
	from := c.peer
	pl.peers.mark(from)
	c.moveTo(pl.peers.obtain(from.name, false, from.home))
	return from.waiters.First()
}

// grantNew gives c to the one who asked for it, ahead of its peer's waiters.
func (pl *Pool) grantNew(w *Waiter, c *Conn, t *try) {
	stage := pl.slowestStage(w, c, t)
	pl.dismiss(w)
	pl.grant(w, c, stage)
	pl.serveAndPlace(c)
}

// LeaseAgain grants w a lease on c, which is shared, or reports false if c takes no more.
func (pl *Pool) LeaseAgain(c *Conn, w *Waiter) bool {
	if !c.shared || c.state != stateIdle && c.state != stateLeased || c.closeReason != ReasonNone || c.leases >= c.maxLeases {
		return false
	}
	w.place.Arrived = pl.clock.Now
	pl.report.checkoutEvent(EventCheckoutStarted, c)
	pl.grant(w, c, StageNone)
	pl.serveAndPlace(c)
	return true
}
