package pool

import "time"

// punchHold is how long a punch may hold up the queue while it waits for all
// its slots to come free together.
const punchHold = time.Second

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
	slots := p.dialable.slots()
	if slots > pl.cfg.MaxConnections {
		pl.refuseOversized(p)
		return true
	}
	var permitHolder *Conn
	if pl.dials >= pl.cfg.MaxConnectingTotal {
		permitHolder = pl.stalledVictim(p.fresh())
		if permitHolder == nil || pl.dials > pl.cfg.MaxConnectingTotal {
			return false
		}
	}
	if !pl.hasRoom(slots, p.fresh(), p.queuedAt) {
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

// hasSpareFor reports whether a dial to c would evict and overtake nobody.
func (pl *Pool) hasSpareFor(c *Contact) bool {
	return pl.dials < pl.cfg.MaxConnectingTotal && pl.hasFreeSlots(c.slots())
}

func (pl *Pool) hasFreeSlots(n int) bool {
	return pl.queued() == 0 && pl.open+n <= pl.cfg.MaxConnections && !pl.exhausted()
}

func (pl *Pool) admitWarmUp() bool {
	p := pl.warmQueue.first(nil)
	switch {
	case p == nil:
		return false
	case p.dialable.slots() > pl.cfg.MaxConnections:
		pl.refuseOversized(p)
		return true
	case !pl.hasSpareFor(p.dialable):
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
	var forAdoption, forDial, punchYields time.Duration
	if w := pl.adoptions.first(); w != nil {
		forAdoption = pl.graceEnds(w.arrived)
	}
	if p := pl.dialQueue.first(nil); p != nil {
		forDial = pl.graceEnds(p.queuedAt)
	}
	if pl.punchHoldsQueue() {
		punchYields = max(pl.blockedSince+punchHold, pl.now+1)
	}
	pl.arm(&pl.holdTimer, forAdoption, forDial, punchYields)
}

func (pl *Pool) punchHoldsQueue() bool {
	return pl.dialQueue.len() > 1 && pl.dialQueue.first(nil).dialable.slots() > 1
}

func (pl *Pool) holdExpired() {
	if pl.punchHoldsQueue() && pl.now-pl.blockedSince >= punchHold {
		pl.dialQueue.pushBack(pl.dialQueue.first(nil))
		pl.blockedSince = pl.now
	}
	pl.unsettled = true
}
