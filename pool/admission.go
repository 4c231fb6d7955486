package pool

import "time"

type admission struct {
	// dialQueue holds peers whose waiters lack only a permit or a slot. A peer
	// goes to the back after each dial, which makes it a round robin.
	dialQueue peerQueue
	warmQueue peerQueue
	adoptions list[Waiter]
	// blockedSince is when the queues last moved, and lastLack what they lacked.
	blockedSince time.Duration
	lastLack     Stage
	holdTimer    timer
	// yielding counts shared connections that drain to make room for other peers.
	yielding     int
	acceptedLast bool
}

// admitOne takes one step that the limits allow, and reports whether it did.
func (pl *Pool) admitOne() bool {
	if pl.shrinkOne() || pl.admitJob(&pl.resolvers) {
		return true
	}
	if !pl.exhausted() && pl.admitJob(&pl.lookups) || pl.admitInTurn() || pl.admitWarmUp() {
		return true
	}
	pl.armHold()
	return false
}

// admitInTurn alternates between accepts and the queues while both want slots,
// so that a flood of either does not starve the other.
func (pl *Pool) admitInTurn() bool {
	if !pl.acceptedLast && pl.admitAccept() {
		pl.acceptedLast = true
		return true
	}
	if pl.admitQueued(nil) {
		pl.acceptedLast = false
		return true
	}
	return pl.acceptedLast && pl.admitAccept()
}

func (pl *Pool) queued() int { return pl.dialQueue.len() + pl.adoptions.len }

func (pl *Pool) noteDemand() {
	if pl.queued() == 0 {
		pl.blockedSince = pl.now
	}
}

func (pl *Pool) admitQueued(except *peer) bool {
	if pl.admitAdoption() {
		return true
	}
	head := pl.dialQueue.first(except)
	if head == nil || pl.exhausted() {
		return false
	}
	if pl.admitDial(head) {
		return true
	}
	fresh := firstBut(&pl.dialQueue.fresh, except)
	return fresh != nil && fresh != head && pl.displaceable.Len() > 0 && pl.admitDial(fresh)
}

func (pl *Pool) admitDial(p *peer) bool {
	var permitHolder *Conn
	if pl.dials >= pl.cfg.MaxConnectingTotal {
		permitHolder = pl.stalledVictim(p.fresh())
		if permitHolder == nil || pl.dials > pl.cfg.MaxConnectingTotal {
			return false
		}
	}
	if !pl.hasRoom(p.fresh(), p.queuedAt) {
		return false
	}
	if pl.addrsExpired(p) {
		p.dialable, p.lostTurn = nil, true
		pl.mark(p)
	} else {
		pl.dial(p, permitHolder)
	}
	return true
}

// hasSpare reports whether a dial would evict and overtake nobody.
func (pl *Pool) hasSpare() bool { return pl.dials < pl.cfg.MaxConnectingTotal && pl.hasFreeSlot() }

func (pl *Pool) hasFreeSlot() bool {
	return pl.queued() == 0 && pl.open < pl.cfg.MaxConnections && !pl.exhausted()
}

func (pl *Pool) admitWarmUp() bool {
	p := pl.warmQueue.first(nil)
	switch {
	case p == nil, !pl.hasSpare():
		return false
	case pl.addrsExpired(p):
		p.dialable, p.lostTurn = nil, true
		pl.mark(p)
	default:
		pl.dial(p, nil)
	}
	return true
}

// armHold sets the timer for the moment when waiting alone will move the queues.
func (pl *Pool) armHold() {
	if pl.queued() == 0 {
		pl.timers.Remove(&pl.holdTimer)
		return
	}
	pl.lastLack = pl.lack()
	var forAdoption, forDial time.Duration
	if w := pl.adoptions.first(); w != nil {
		forAdoption = pl.graceEnds(w.arrived)
	}
	if p := pl.dialQueue.first(nil); p != nil {
		forDial = pl.graceEnds(p.queuedAt)
	}
	pl.arm(&pl.holdTimer, forAdoption, forDial)
}
