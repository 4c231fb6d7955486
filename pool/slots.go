package pool

import "time"

// countDirect keeps c's share of the count of direct connections true.
func (pl *Pool) countDirect(c *Conn) {
	counts := c.state != stateClosed && !c.punched && !c.peer.settings.Pinned && !c.dedicated()
	if counts != c.countsAsDirect {
		if c.countsAsDirect = counts; counts {
			pl.direct++
		} else {
			pl.direct--
		}
	}
}

// hasRoom reports whether n slots are free or can be made so, for a peer that
// has been queued since the given time.
func (pl *Pool) hasRoom(n int, fresh bool, since time.Duration) bool {
	free := pl.cfg.MaxConnections - pl.open
	if free < 0 {
		return false
	}
	room := free + pl.idleDirect.len + pl.orphans.Len()
	if fresh {
		room += pl.displaceable.Len()
	}
	return room >= n || room+pl.sparePunched(since) >= n
}

// sparePunched returns how many idle punched connections may be evicted now.
func (pl *Pool) sparePunched(since time.Duration) int {
	if pl.cfg.Balanced || !pl.holdsPunched() {
		return pl.idlePunched.len
	}
	if grace := pl.cfg.PunchedGrace; grace > 0 {
		return int(min((pl.now-pl.graceStart(since))/grace, time.Duration(pl.idlePunched.len)))
	}
	return 0
}

// holdsPunched reports whether waiting may yet spare a punched connection: a
// direct one is busy, or a slot is about to come free.
func (pl *Pool) holdsPunched() bool {
	return pl.direct > pl.idleDirect.len || pl.closing > pl.owed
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

// reserve gets c its n slots, evicting as it must. permitHolder, if not nil, is
// closed whether or not a slot is free.
func (pl *Pool) reserve(c *Conn, n int, fresh bool, permitHolder *Conn) {
	held := pl.holdsPunched()
	pl.countDirect(c)
	pl.blockedSince = pl.now
	pl.takeSlots(c, min(n, pl.cfg.MaxConnections-pl.open))
	for v := permitHolder; v != nil || c.slots+c.try.owed < n; v = nil {
		if v == nil {
			v = pl.victim(fresh)
		}
		if c.slots+c.try.owed < n {
			pl.promiseSlot(v, c)
		}
		if v.punched && v.state == stateIdle && held {
			pl.lastSacrifice = pl.now
		}
		pl.evict(v, pl.evictingFor)
	}
	if c.try.owed == 0 {
		pl.begin(c)
	} else {
		pl.awaitSlots(c)
	}
}

// promiseSlot gives c the slot of victim, once that has closed.
func (pl *Pool) promiseSlot(victim, c *Conn) {
	victim.slotFor = c
	c.try.owed++
	pl.owed++
}

// awaitSlots limits c's wait, since a victim may prove impossible to close.
func (pl *Pool) awaitSlots(c *Conn) { pl.arm(&c.timer, pl.now+firstStall) }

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
	c.slots = 0
	pl.setState(c, stateClosed)
	pl.countDirect(c)
	c.inPeer.unlink()
	c.inAll.unlink()
	c.peer.punchedOut = false
	pl.mark(c.peer)
	if c.accepted() {
		pl.inboundConns--
	}
	if next := c.slotFor; next != nil && next.state == stateReserving {
		pl.receiveSlot(next)
	}
	c.slotFor = nil
}

func (pl *Pool) receiveSlot(c *Conn) {
	c.try.owed--
	pl.owed--
	pl.takeSlots(c, 1)
	if c.try.owed == 0 {
		pl.begin(c)
	}
}

// unreserve gives up c's claim on slots. Whoever wanted them queues again.
func (pl *Pool) unreserve(c *Conn) {
	if w := c.try.adoption; w != nil {
		c.try.adoption, w.claim.slot = nil, nil
		pl.noteDemand()
		pl.adoptions.pushFront(&w.inList, w)
	}
	pl.arrival = pl.arrival || c.accepted()
	pl.close(c, ReasonAbandoned, nil)
}
