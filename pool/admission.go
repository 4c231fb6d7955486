package pool

import "time"

type admission struct {
	// A peer passes these in turn, but for those that it does not need.
	resolvers, lookups, dialling gate
	// punchTimes are kept apart from the times of dials, as a punch waits for the other end.
	punchTimes window
	// warmQueue holds peers that are ready to dial, but only for their minimum.
	warmQueue list[peer]
	adoptions list[Waiter]
	// blockedSince is when the queues last moved, and lastLack what they lacked.
	blockedSince    time.Duration
	lastLack        Stage
	holdTimer       timer
	overloadedUntil time.Duration
	acceptedLast    bool
}

// admitOne takes one step that the limits allow, and reports whether it did.
func (pl *Pool) admitOne() bool {
	if pl.recallForEviction() || pl.shrinkOne() || pl.admitAt(&pl.resolvers) {
		return true
	}
	if pl.admitAt(&pl.lookups) || pl.admitInTurn() || pl.admitWarmUp() {
		return true
	}
	pl.armHold()
	return false
}

// admitInTurn alternates between accepts and the queues while both want slots,
// so that a flood of either does not starve the other.
func (pl *Pool) admitInTurn() bool {
	if (!pl.acceptedLast || pl.acceptsFirst()) && pl.admitAccept() {
		pl.acceptedLast = true
		return true
	}
	if pl.admitAdoption() || pl.admitAt(&pl.dialling) {
		pl.acceptedLast = false
		return true
	}
	return pl.acceptedLast && pl.admitAccept()
}

func (pl *Pool) queued() int { return pl.dialling.queue.len() + pl.adoptions.len }

func (pl *Pool) noteDemand() {
	if pl.queued() == 0 {
		pl.blockedSince = pl.now
	}
}

// admitDial starts a try for p if there is a slot. victim, if not nil, must give up its permit.
func (pl *Pool) admitDial(p *peer, victim *permit) bool {
	if pl.heldBack(p) || !pl.hasRoom(p.contends(), p.queuedAt) {
		return false
	}
	pl.dialOrLookUp(p, victim)
	return true
}

func (pl *Pool) dialOrLookUp(p *peer, victim *permit) {
	if pl.addrsExpired(p) {
		p.dialable, p.lostTurn = nil, true
		p.dequeue()
		pl.mark(p)
	} else {
		pl.dial(p, victim)
	}
}

// hasSpare reports whether a dial would evict and overtake nobody.
func (pl *Pool) hasSpare() bool { return pl.dialling.running < pl.dialling.limit && pl.hasFreeSlot() }

func (pl *Pool) hasFreeSlot() bool {
	return pl.queued() == 0 && pl.open < pl.cfg.MaxConnections && !pl.exhausted()
}

func (pl *Pool) admitWarmUp() bool {
	p := pl.warmQueue.first()
	if p == nil || !pl.hasSpare() {
		return false
	}
	pl.dialOrLookUp(p, nil)
	return true
}

// armHold sets the timer for the moment when waiting alone will move the queues.
func (pl *Pool) armHold() {
	if pl.queued() == 0 {
		pl.timers.Remove(&pl.holdTimer)
		return
	}
	pl.lastLack = pl.lack()
	var forAdoption, forDial, forLongLease time.Duration
	if w := pl.adoptions.first(); w != nil {
		forAdoption = pl.graceEnds(w.arrived)
	}
	if p := pl.dialling.queue.anyPeer(); p != nil {
		forDial = pl.graceEnds(p.queuedAt)
	}
	if pl.dialling.stalledCount() > 0 {
		// Stalled tries give way sooner once fewer slots can change hands.
		pl.findLongLeases()
		forLongLease = pl.nextLongLease()
	}
	pl.arm(&pl.holdTimer, forAdoption, forDial, forLongLease, pl.holdBackEnds())
}
