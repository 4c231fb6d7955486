package pool

import "time"

// shares counts the slots that can change hands: those of direct connections and
// dials, but for pinned and dedicated ones and those under long leases.
type shares struct {
	// single counts those of them that are their peer's only one.
	movable, single int
	// yielding counts shared connections that drain to make room for other peers.
	yielding int
	// awaited holds the idle connections whose callers are expected straight back.
	awaited list[Conn]
}

// held returns how many slots p has that will soon serve a waiter.
func (p *peer) held() int { return p.established + p.dials.len - int(p.longLeases) }

// countShare keeps p's part of the pool's shares true.
func (pl *Pool) countShare(p *peer) {
	share := int32(p.held())
	if share > 0 && (p.anonymous || p.settings.Pinned || p.conns.first().punched) {
		share = 0
	}
	pl.movable += int(share - p.share)
	if p.share == 1 {
		pl.single--
	}
	if p.share = share; share == 1 {
		pl.single++
	}
}

// contested reports whether anybody but c's own peer wants a slot, and c's could be had.
func (pl *Pool) contested(c *Conn) bool {
	p, q := c.peer, &pl.dialling.queue
	others := q.contenders.Len() + q.displaced.len + pl.adoptions.len + max(pl.arrivals-pl.acceptors, 0)
	if p.gate == &pl.dialling && p.inList.list != &q.late {
		others--
	}
	return others > 0 && !p.settings.Pinned
}

// yield offers the slot of c, which has just been placed as idle, to an adoption, an
// arrival or a peer with a better claim. waiting is how many waiters c's own peer has.
// Whoever is admitted evicts by the usual rules, so the victim may be another connection.
func (pl *Pool) yield(c *Conn, waiting int) {
	pl.evictingFor = ReasonYielded
	if !pl.yieldsToSlotless(c, waiting) || !pl.admitAdoption() && !pl.acceptInTurn() {
		if rival := pl.rival(c, waiting); rival != nil {
			pl.admit(rival)
		}
	}
	pl.evictingFor = ReasonEvicted
}

// acceptInTurn lets an arrival have a yielded slot, but not twice running while peers want one.
func (pl *Pool) acceptInTurn() bool {
	pl.acceptedLast = !(pl.acceptedLast && pl.dialling.queue.slotless.len > 0) &&
		pl.inboundConns-pl.replacing < pl.cfg.MaxInbound && pl.admitAccept()
	return pl.acceptedLast
}

// yieldShared stops new leases on c, which under steady load would never be
// idle, so that it closes when its present ones end.
func (pl *Pool) yieldShared(c *Conn) {
	waiting := c.peer.timely.len + c.leases
	var since time.Duration
	claims := pl.queued()
	if w := pl.adoptions.first(); w != nil && pl.yieldsToSlotless(c, waiting) {
		since = w.arrived
	} else if rival := pl.rival(c, waiting); rival != nil {
		since = rival.queuedAt
	} else {
		return
	}
	if pl.now-since > pl.cfg.FairWait && pl.yielding < claims && pl.mayDrain(c) {
		pl.condemn(c, ReasonYielded, nil)
		pl.yielding++
	}
}

// mayDrain reports whether closing c would help the queue, and the tiers allow it.
func (pl *Pool) mayDrain(c *Conn) bool {
	return pl.dialling.running < pl.dialling.limit && !pl.exhausted() &&
		(!c.punched || pl.cfg.Balanced || pl.direct == 0)
}

// rival returns the first peer of either order that has a better claim to c's
// slot than c's own peer, or nil.
func (pl *Pool) rival(c *Conn, waiting int) *peer {
	g := &pl.dialling
	if pl.exhausted() || waiting > 0 && !pl.hadShortestTurn(c) {
		return nil
	}
	// A displaced peer gets a slot that is in use only while so few tries run that its
	// own would not be displaced again.
	retries := g.hasSparePermits() && (waiting == 0 || g.running < max(pl.usablePermits(g)/stalledPart, 1))
	for _, o := range [...]order{g.queue.turn, g.queue.turn.other()} {
		if q := pl.firstAt(g, o, retries); q != nil && q != c.peer && pl.outranks(q, c, waiting) {
			return q
		}
	}
	return nil
}

// outranks reports whether q has a better claim to c's slot than c's peer, which has
// that many waiting.
func (pl *Pool) outranks(q *peer, c *Conn, waiting int) bool {
	own, theirs := c.peer.held(), q.held()
	// denser compares q, with one more slot, to c's peer with the given number.
	denser := func(slots int) bool { return q.timely.len*slots > densityRatio*waiting*(theirs+1) }
	switch {
	case theirs == 0 || waiting == 0:
		return pl.yieldsToSlotless(c, waiting)
	case !pl.hadFullTurn(c):
		return false
	case own == 1:
		// The slot would go to a peer with none. If peers with one slot already hold over
		// half of the movable ones, a peer with many more waiters may have it instead.
		return pl.dialling.queue.slotless.len > 0 && 2*pl.single > pl.movable && denser(1)
	}
	return own > theirs+1 && denser(own-1)
}

// yieldsToSlotless reports whether c gives way to a peer that has no slot.
func (pl *Pool) yieldsToSlotless(c *Conn, waiting int) bool {
	switch {
	case waiting == 0:
		return true
	case c.peer.held() <= 1:
		return pl.hadFullTurn(c)
	case 2*pl.single < pl.movable:
		return pl.hadShortestTurn(c)
	}
	// Peers with one slot hold half of the movable ones, and normally take turns in
	// those. c gives way only if the queue has stood still for a whole turn.
	return pl.hadFullTurn(c) && pl.now-pl.blockedSince >= pl.fullTurn()
}

func (pl *Pool) hadShortestTurn(c *Conn) bool {
	age := pl.now - c.readyAt
	return age >= pl.cfg.FairWait && (!pl.cfg.Balanced || age >= c.cost)
}

func (pl *Pool) hadFullTurn(c *Conn) bool {
	return pl.hadShortestTurn(c) && pl.now-c.readyAt >= pl.fullTurn()
}

func (pl *Pool) fullTurn() time.Duration {
	return dialsPerTurn * pl.dialling.times.percentile(50, never)
}
