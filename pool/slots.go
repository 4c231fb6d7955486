package pool

import "time"

// victimWait is how long a new connection waits for its victim to close.
const victimWait = time.Second

// A directPart is a kind of direct connection that is also counted by itself.
type directPart uint8

const (
	otherDirect directPart = iota
	acceptedDirect
	unfinishedDirect
)

// countDirect keeps c's share of the counts of direct connections true.
func (pl *Pool) countDirect(c *Conn) {
	pl.tallyDirect(c, -1)
	c.countsAsDirect = c.state != stateClosed && !c.punched && !c.peer.settings.Pinned && (!c.dedicated() || c.parked > 0)
	switch {
	case c.accepted():
		c.directPart = acceptedDirect
	case c.dialled() && c.try != nil:
		c.directPart = unfinishedDirect
	default:
		c.directPart = otherDirect
	}
	pl.tallyDirect(c, 1)
}

func (pl *Pool) tallyDirect(c *Conn, change int) {
	if !c.countsAsDirect {
		return
	}
	switch pl.direct += change; c.directPart {
	case acceptedDirect:
		pl.directInbound += change
	case unfinishedDirect:
		pl.directDials += change
	}
}

// hasRoom reports whether a slot is free or can be made so, for a peer that has
// been queued since the given time.
func (pl *Pool) hasRoom(contender bool, since time.Duration) bool {
	if free := pl.cfg.MaxConnections - pl.open; free != 0 {
		return free > 0
	}
	return pl.idleDirect.len > pl.awaited.len || pl.stalledVictim(&pl.dialling, contender) != nil || pl.maySacrifice(since)
}

// maySacrifice reports whether an idle punched connection may be evicted now.
func (pl *Pool) maySacrifice(since time.Duration) bool {
	grace := pl.cfg.PunchedGrace
	return pl.idlePunched.len > 0 &&
		(pl.cfg.Balanced || !pl.holdsPunched() || grace > 0 && pl.now-pl.graceStart(since) >= grace)
}

// holdsPunched reports whether waiting may yet spare a punched connection: a
// direct one is busy, or a slot is about to come free.
func (pl *Pool) holdsPunched() bool {
	return pl.direct > pl.idleDirect.len-pl.awaited.len || pl.closing > pl.owed
}

func (pl *Pool) graceStart(since time.Duration) time.Duration {
	return max(min(since, pl.blockedSince), pl.lastSacrifice)
}

// graceEnds returns when punched_grace next offers a connection, or 0.
func (pl *Pool) graceEnds(since time.Duration) time.Duration {
	grace := pl.cfg.PunchedGrace
	if grace == 0 || pl.idlePunched.len == 0 {
		return 0
	}
	return pl.now + grace - (pl.now-pl.graceStart(since))%grace
}

// reserve gets c a slot: a free one, or else victim's. A victim is closed either way.
func (pl *Pool) reserve(c *Conn, victim *Conn) {
	held := pl.holdsPunched()
	pl.countDirect(c)
	pl.blockedSince = pl.now
	if pl.open < pl.cfg.MaxConnections {
		pl.takeSlots(c, 1)
	} else {
		pl.promiseSlot(victim, c)
	}
	if victim != nil {
		if victim.punched && victim.try == nil && held {
			pl.lastSacrifice = pl.now
		}
		pl.evict(victim, pl.evictingFor)
	}
	if c.try.owed == 0 {
		pl.begin(c)
	} else {
		pl.awaitSlots(c)
	}
}

// widen gets a running try one more slot: a free one at once, or an idle direct
// connection's when that has closed. It leaves enough for all who are queued, and
// reports whether there was one.
func (pl *Pool) widen(c *Conn) bool {
	free := pl.cfg.MaxConnections - pl.open
	switch {
	case free < 0 || pl.exhausted() || free+pl.idleDirect.len <= pl.queued():
		return false
	case free > 0:
		pl.takeSlots(c, 1)
	default:
		victim := pl.idleDirect.first()
		pl.promiseSlot(victim, c)
		pl.evict(victim, ReasonEvicted)
	}
	return true
}

// promiseSlot gives c the slot of victim, once that has closed.
func (pl *Pool) promiseSlot(victim, c *Conn) {
	victim.slotFor = c
	c.try.owed++
	pl.owed++
}

// awaitSlots limits c's wait, since a victim may prove impossible to close. One
// that is flushing has set a longer limit already.
func (pl *Pool) awaitSlots(c *Conn) {
	if _, armed := c.timer.Deadline(); !armed {
		pl.arm(&c.timer, pl.now+victimWait)
	}
}

func (pl *Pool) takeSlots(c *Conn, n int) {
	pl.mark(c.peer)
	c.slots += n
	pl.open += n
	pl.totals.PeakOpen = max(pl.totals.PeakOpen, pl.open)
}

func (pl *Pool) overCap() bool { return pl.open-pl.closing+pl.owed > pl.cfg.MaxConnections }

func (pl *Pool) free(c *Conn) {
	pl.closing -= c.slots
	pl.open -= c.slots
	freed := c.slots
	c.slots = 0
	c.inTier.unlink()
	pl.setState(c, stateClosed)
	pl.countDirect(c)
	pl.leavePeer(c)
	c.inAll.unlink()
	c.peer.punchedOut = false
	pl.mark(c.peer)
	if c.accepted() {
		pl.inboundConns--
		pl.closingInbound--
		pl.endShutOut()
	}
	if next := c.slotFor; next != nil && next.state <= stateConnecting {
		pl.receiveSlot(next)
	} else if freed > 0 {
		if next := pl.takeOverPromise(); next != nil {
			pl.receiveSlot(next)
		}
	}
	c.slotFor = nil
}

func (pl *Pool) receiveSlot(c *Conn) {
	c.try.owed--
	pl.owed--
	pl.takeSlots(c, 1)
	if c.state == stateReserving {
		pl.begin(c)
	} else if !c.punched {
		pl.raceInSpareSlot(c)
	}
}

// unreserve gives up c's claim on slots. Whoever wanted them queues again.
func (pl *Pool) unreserve(c *Conn) {
	if w := c.try.adoption; w != nil {
		c.try.adoption, w.claim.slot = nil, nil
		pl.noteDemand()
		pl.adoptions.pushFront(&w.inList, w)
	}
	pl.close(c, ReasonAbandoned, nil)
}
