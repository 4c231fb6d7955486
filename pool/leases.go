package pool

import "time"

// Lease tracks one lease, so that it can be timed, or reported if it is held too
// long. Most actions carry a nil Lease while LeakAfter is off.
type Lease struct {
	// Site is what the report will give. It starts as the waiter's, and the driver may change it.
	Site uintptr

	conn   *Conn
	since  time.Duration
	timer  timer
	inConn node[Lease]
	// standIn marks one that the pool made for a lease that came without. See retrack.
	standIn, reported bool
}

// lease counts a new lease on c. The caller places c afterwards.
func (pl *Pool) lease(op Op, c *Conn, w *Waiter) {
	var l *Lease
	if pl.cfg.LeakAfter > 0 && !c.peer.dedicated {
		l = pl.track(c, &Lease{since: pl.now})
		if w != nil {
			l.Site = w.Site
		}
	} else if c.maxLeases > 1 && c.uses%sharedSampling == 0 {
		l = &Lease{conn: c, since: pl.now}
	}
	pl.do(Action{Op: op, Conn: c, Waiter: w, Lease: l, Reused: c.uses > 0})
	c.leases++
	c.uses++
	pl.countDelivered(c, op == OpDeliver && c.maxLeases == 1 && !c.peer.dedicated && !c.inGoodbye)
	c.protectedUntil = 0
	c.peer.lastLeased = pl.now
	pl.noteLease(c, op == OpGrant)
}

func (pl *Pool) grant(w *Waiter, c *Conn, stage Stage) {
	waited := pl.now - w.arrived
	pl.totals.noteGrant(waited)
	if pl.detail >= DetailCheckouts {
		e := c.event(EventCheckedOut)
		e.Stage, e.Duration = stage, waited
		pl.report(e)
	}
	pl.lease(OpGrant, c, w)
	granted := &pl.actions[len(pl.actions)-1]
	granted.Waited, granted.Stage = waited, stage
}

// serve gives c to as many of its peer's waiters as it has room for.
func (pl *Pool) serve(c *Conn, first *try) {
	for c.leases < c.maxLeases && !pl.surplus(c) {
		w := pl.nextInLine(c.peer)
		if w == nil {
			return
		}
		stage := pl.slowestStage(w, c, first)
		pl.dismiss(w)
		pl.grant(w, c, stage)
	}
}

// place puts an established connection where its leases say that it belongs.
func (pl *Pool) place(c *Conn) {
	p := c.peer
	if c.leases == 0 {
		pl.setState(c, stateIdle)
		c.idleSince = pl.now
		pl.shelve(c, &p.idle)
		pl.addVictim(c)
		if pl.cfg.IdleTimeout > 0 || c.idleTimeout > 0 || c.isSpare() || c.isUnneeded() {
			pl.armAgeIfSooner(c)
		}
		pl.unsettled = pl.unsettled || pl.queued() > 0 || pl.arrivals > 0 || pl.overCap() || pl.overInbound()
		return
	}
	if c.state != stateLeased {
		pl.setState(c, stateLeased)
		c.inList.unlink()
		c.removeVictim()
	}
	if c.leases >= c.maxLeases || c.closeReason != ReasonNone {
		c.inList.unlink()
	} else if c.inList.list == nil {
		pl.shelve(c, &p.shared)
	}
	if c.parked > 0 {
		pl.refreshVictim(c)
	}
}

// Release ends one lease on c. l is the Lease that came with it.
func (pl *Pool) Release(c *Conn, l *Lease) {
	pl.recall(c)
	if c.tracked.len > 0 {
		pl.untrack(c, l)
	}
	if l != nil && c.maxLeases > 1 {
		pl.learnLease(c.peer, pl.now-l.since)
	}
	if pl.detail >= DetailCheckouts {
		pl.report(c.event(EventReleased))
	}
	delivered := c.delivered
	pl.countDelivered(c, false)
	if c.leases--; c.leases == 0 {
		pl.endLeases(c)
	}
	if c.inGoodbye {
		pl.continueGoodbye(c)
	}
	if c.state != stateLeased {
		return
	}
	p := c.peer
	p.noteRelease(pl.now - c.leasedAt)
	pl.awaitFollowUp(c, delivered)
	switch {
	case c.leases > 0:
		pl.releaseShared(c)
	case c.readable && (c.closeReason == ReasonNone || c.closeReason == ReasonHungUp):
		pl.holdForDelivery(c)
	case c.closeReason != ReasonNone:
		pl.close(c, c.closeReason, c.closeErr)
	case pl.overLimit(c):
		pl.close(c, ReasonOverLimit, nil)
	case p.waiters.len == 0 && p.comesBack && pl.contested(c):
		pl.placeAmongRivals(c)
		pl.awaitComeback(c)
	case p.waiters.len == 0:
		pl.place(c)
	default:
		pl.handOver(c)
	}
}

// handOver passes c to its peer's next waiter, unless its slot is due elsewhere.
func (pl *Pool) handOver(c *Conn) {
	if over := pl.overCap(); over || pl.contested(c) {
		pl.placeAmongRivals(c)
		if over {
			pl.shrinkOne()
		} else {
			pl.passOver(c.peer)
			pl.yield(c, c.peer.timely.len)
		}
		if c.state != stateIdle {
			return
		}
	}
	pl.serve(c, nil)
	pl.place(c)
}

// placeAmongRivals makes c idle for a decision that cannot wait for Next.
func (pl *Pool) placeAmongRivals(c *Conn) {
	pl.refreshQueues()
	pl.place(c)
}

func (pl *Pool) refreshQueues() {
	pl.findLongLeases()
	pl.recheckStalls(&pl.dialling)
	pl.advanceMarked()
}

func (pl *Pool) releaseShared(c *Conn) {
	switch {
	case c.closeReason != ReasonNone:
	case pl.overShare(c):
		pl.condemn(c, ReasonOverLimit, nil)
	case pl.contested(c):
		pl.refreshQueues()
		pl.yieldShared(c)
	}
	if c.closeReason == ReasonNone {
		pl.serve(c, nil)
	}
	pl.place(c)
}
