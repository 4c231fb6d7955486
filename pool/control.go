package pool

import "github.com/berth/berth/pool/internal/tasks"

// SetPeer gives a peer its own settings, replacing any that it had.
func (pl *Pool) SetPeer(name string, pc PeerConfig) { pl.setPeer(pl.peers.named(name), pc, pc.Paused) }

func (pl *Pool) setPeer(p *peer, pc PeerConfig, paused bool) {
	pauseIsNews := paused != p.paused && (p.own != nil || !paused)
	p.own, p.paused = &pc, paused
	old := pl.peers.inherit(p)
	pl.report.settings(p)
	if pauseIsNews {
		pl.report.pause(p)
	}
	pl.applySettings(p, old)
	pl.eachFollower(p.name, func(*peer) {})
}

// RemovePeer drops a peer's settings and contact, and retires its connections.
// Its waiters carry on as for a peer that the pool has never seen.
func (pl *Pool) RemovePeer(name string) {
	pl.peers.dropHooks(name)
	if p := pl.peers.byName[name]; p != nil {
		pl.report.lifecycle(Event{Type: EventPeerRemoved, Peer: name})
		pl.peers.unfollow(p)
		p.own, p.paused = nil, false
		old := pl.peers.inherit(p)
		pl.abortTries(p, ReasonCleared)
		pl.retireAll(p, false)
		pl.peers.resetSeries(p)
		p.dropContact()
		if p.offered != nil {
			pl.supply(p, p.offered)
		}
		pl.applyToConns(p, old.Pinned)
	}
	pl.eachFollower(name, func(p *peer) {
		pl.retireAll(p, false)
		pl.resume(p)
	})
}

// Forget is RemovePeer for a peer that has no settings and no pause, and otherwise does nothing.
func (pl *Pool) Forget(name string) {
	if p := pl.peers.byName[name]; p != nil && p.own == nil && !p.paused {
		pl.RemovePeer(name)
	}
}

// Clear closes a peer's idle connections now and the rest when they come back,
// or now too with interrupt. With pause it then refuses checkouts.
func (pl *Pool) Clear(name string, pause, interrupt bool) {
	clear := func(p *peer) {
		pl.addresses.cancelJob(p)
		pl.retireAll(p, interrupt)
		pl.addresses.forgetHosts(p.source.contact)
		p.distrustContact()
		if p.isPaused() {
			pl.turnAway(p, ErrPaused)
		}
		pl.peers.resetSeries(p)
	}
	p := pl.peers.named(name)
	if !p.paused || interrupt || p.count.reusable > 0 {
		pl.report.lifecycle(Event{Type: EventPeerCleared, Peer: name, Paused: pause || p.paused, Interrupted: interrupt})
	}
	p.paused = p.paused || pause
	clear(p)
	pl.eachFollower(name, clear)
	if g := pl.peers.groups[name]; g != nil && interrupt {
		tasks.Each(&pl.tasks, &g.dedicated, func(p *peer) { pl.retireAll(p, true) })
	}
}

// Resume ends the pause of a peer and of its followers.
func (pl *Pool) Resume(name string) {
	if p := pl.peers.byName[name]; p != nil {
		pl.resume(p)
	}
	pl.eachFollower(name, pl.resume)
}

func (pl *Pool) resume(p *peer) {
	if p.paused {
		p.paused = false
		pl.report.pause(p)
		pl.peers.resetSeries(p)
		pl.eachFollower(p.name, func(*peer) {})
	}
}

// CloseIdle closes the idle connections of a peer and of its followers. The
// followers do not keep up their Min until their next checkout.
func (pl *Pool) CloseIdle(name string) {
	rest := func(p *peer) {
		pl.peers.letSleep(p)
		pl.closeIdle(p)
	}
	pl.eachFollower(name, rest)
	if p := pl.peers.byName[name]; p != nil {
		rest(p)
	}
}

func (pl *Pool) closeIdle(p *peer) {
	for c := range p.idle.All() {
		pl.close(c, ReasonCleared, nil)
	}
}

// turnAway fails everything that waits for p.
func (pl *Pool) turnAway(p *peer, cause error) {
	pl.addresses.cancelJob(p)
	pl.failWaiters(p, StageNone, cause)
	pl.failAdoptions(p, cause)
}

func (pl *Pool) retireAll(p *peer, interrupt bool) {
	for c := range p.conns.All() {
		pl.retire(c, interrupt)
	}
}

// retire makes sure that c gets no further lease.
func (pl *Pool) retire(c *Conn, interrupt bool) {
	switch {
	case c.ending.inGoodbye && interrupt:
		pl.delivery.endGoodbye(c)
	case c.state >= stateClosing, c.try != nil && !c.dialled():
	case interrupt:
		pl.close(c, ReasonInterrupted, nil)
	case c.state == stateIdle, c.state == stateReserving:
		pl.close(c, ReasonCleared, nil)
	default:
		pl.condemn(c, ReasonCleared, nil)
	}
}
