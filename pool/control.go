package pool

// SetPeer gives a peer its own settings, replacing any that it had.
func (pl *Pool) SetPeer(name string, pc PeerConfig) { pl.setPeer(pl.peerNamed(name), pc, pc.Paused) }

func (pl *Pool) setPeer(p *peer, pc PeerConfig, paused bool) {
	old, known := p.settings, p.configured
	if p.follower != nil {
		p.follower.own = pc
		pc = pl.inheritedSettings(p)
	}
	p.settings, p.configured = pc, true
	pl.reportSettings(p, paused)
	pl.changeContact(p, old)
	if paused != p.paused && (known || !paused) {
		pl.reportPaused(p, paused)
	}
	if p.paused = paused; paused {
		pl.turnAway(p)
	}
	pl.reapply(p, old.Pinned)
	pl.updateFollowers(p.name)
}

// changeSettings gives a follower the settings that it now inherits.
func (pl *Pool) changeSettings(p *peer, pc PeerConfig) {
	old := p.settings
	p.settings = pc
	pl.changeContact(p, old)
	pl.reapply(p, old.Pinned)
}

// changeContact follows a change of p's settings from old.
func (pl *Pool) changeContact(p *peer, old PeerConfig) {
	pc := p.settings
	if keyOf(old.Contact) != keyOf(pc.Contact) {
		if old.Contact != nil {
			pl.retireConns(p, false)
		} else {
			pl.retireStrays(p)
		}
		pl.abortTries(p, ReasonCleared, nil)
		pl.resetRetries(p)
	}
	if old.Contact != pc.Contact {
		// A search for the same addresses can carry on.
		if p.search == nil || p.search.contact.Key != keyOf(pc.Contact) {
			pl.cancelJob(p)
		}
		p.dropContact()
		p.punchedOut = false
	}
}

func keyOf(c *Contact) string {
	if c == nil {
		return ""
	}
	return c.Key
}

// RemovePeer drops a peer's settings and contact, and retires its connections.
// Its waiters carry on as for a peer that the pool has never seen.
func (pl *Pool) RemovePeer(name string) {
	if p := pl.peers[name]; p != nil {
		if pl.detail >= DetailLifecycle {
			pl.report(Event{Type: EventPeerRemoved, Peer: name})
		}
		pl.removePeer(p)
	}
	pl.updateFollowers(name)
	for _, p := range pl.followersOf(name) {
		pl.retireConns(p, false)
		pl.resume(p)
	}
}

func (pl *Pool) removePeer(p *peer) {
	wasPinned := p.settings.Pinned
	pl.unfollow(p)
	p.settings, p.configured, p.paused = PeerConfig{}, false, false
	pl.abortTries(p, ReasonCleared, nil)
	pl.retireConns(p, false)
	pl.resetRetries(p)
	p.dropContact()
	for w := range p.waiters.all() {
		if w.Contact != nil {
			pl.supply(p, w.Contact)
		}
	}
	pl.reapply(p, wasPinned)
}

// Clear closes a peer's idle connections now and the rest when they come back,
// or now too with interrupt. With pause it then refuses checkouts.
func (pl *Pool) Clear(name string, pause, interrupt bool) {
	p := pl.peerNamed(name)
	if !p.paused || interrupt || p.hasReusable() {
		pl.reportCleared(p, pause || p.paused, interrupt)
	}
	p.paused = p.paused || pause
	pl.clear(p, interrupt)
	for _, follower := range pl.followersOf(name) {
		pl.clear(follower, interrupt)
	}
	if interrupt {
		pl.interruptDedicated(name)
	}
}

func (pl *Pool) clear(p *peer, interrupt bool) {
	pl.cancelJob(p)
	pl.retireConns(p, interrupt)
	pl.forgetHosts(p.contact)
	p.distrustContact()
	if pl.isPaused(p) {
		pl.turnAway(p)
	}
	pl.resetRetries(p)
}

// Resume ends the pause of a peer and of its followers.
func (pl *Pool) Resume(name string) {
	if p := pl.peers[name]; p != nil {
		pl.resume(p)
	}
	for _, follower := range pl.followersOf(name) {
		pl.resume(follower)
		pl.mark(follower)
	}
}

func (pl *Pool) resume(p *peer) {
	if p.paused {
		p.paused = false
		pl.reportPaused(p, false)
		pl.resetRetries(p)
	}
}

// turnAway fails everything that waits for p, which is paused.
func (pl *Pool) turnAway(p *peer) {
	pl.cancelJob(p)
	pl.failWaiters(p, StageNone, ErrPaused)
	pl.failAdoptions(p, ErrPaused)
}

// retireConns makes sure that none of p's connections gets another lease.
func (pl *Pool) retireConns(p *peer, interrupt bool) {
	for c := range p.conns.all() {
		switch {
		case c.inGoodbye && interrupt:
			pl.endGoodbye(c)
		case c.state >= stateClosing, c.try != nil && !c.dialled():
		case interrupt:
			pl.close(c, ReasonInterrupted, nil)
		default:
			pl.retire(c)
		}
	}
}

// retireStrays retires what was dialled elsewhere before p had a contact of its own.
func (pl *Pool) retireStrays(p *peer) {
	for c := range p.conns.all() {
		if c.state.established() && c.contact != nil && c.contact.Key != p.settings.Contact.Key {
			pl.retire(c)
		}
	}
}

func (pl *Pool) retire(c *Conn) {
	if c.state == stateIdle || c.state == stateReserving {
		pl.close(c, ReasonCleared, nil)
	} else {
		pl.condemn(c, ReasonCleared, nil)
	}
}

// reapply brings p's connections into line with changed settings.
func (pl *Pool) reapply(p *peer, wasPinned bool) {
	pl.mark(p)
	p.resort = true
	for c := range p.conns.all() {
		pl.countDirect(c)
		if c.state.established() {
			pl.armAge(c)
		}
	}
	if wasPinned != p.settings.Pinned {
		for c := range p.dials.all() {
			if c.try.stalled {
				pl.rankStalled(&c.try.permit)
			}
		}
		for c := range p.idle.all() {
			pl.refreshVictim(c)
		}
		for c := range p.conns.all() {
			if c.vacant() && c.inList.list != &p.idle {
				pl.refreshVictim(c)
			}
		}
	}
	for _, punched := range []bool{false, true} {
		for c := range p.idle.all() {
			if c.punched == punched && pl.overLimit(c) {
				pl.close(c, ReasonOverLimit, nil)
			}
		}
	}
}
