package pool

import (
	"math"
	"time"

	"github.com/berth/berth/pool/internal/list"
)

// Lease tracks one lease, so that it can be timed, or reported if it is held too
// long. Most actions carry a nil Lease while LeakAfter is off.
type Lease struct {
	// Site is what the report will give. It starts as the waiter's, and the driver may change it.
	Site uintptr

	conn  *Conn
	since time.Duration
	// number counts the leases that conn had before.
	number int
	timer  timer
	inConn list.Node[Lease]
	// standIn marks one that the pool made for a lease that came without. See retrack.
	standIn, reported bool
	// excused marks one that is meant to last. It counts as reported, and is no leak.
	excused bool
}

// A leaseOutcome is what the driver has said of a lease, just before it releases it.
type leaseOutcome uint8

const (
	unremarkable leaseOutcome = iota
	// cutShort says that its caller has cancelled.
	cutShort
	// discardedWhole says that it went well, though its holder does not want the connection reused.
	discardedWhole
)

// lease starts a lease on c: w's, or with a nil w one that is delivered. The caller places c afterwards.
func (pl *Pool) lease(c *Conn, w *Waiter, stage Stage) {
	a, now := pl.out.extend(), pl.clock.Now
	if a.Op, a.Conn, a.Reused = OpDeliver, c, c.uses > 0; w != nil {
		a.Op, a.Waiter, a.Stage, a.Waited = OpGrant, w, stage, now-w.arrived()
	}
	if pl.leaks.watches(c) {
		if a.Lease = pl.leaks.track(c, &Lease{since: now, number: c.uses}); w != nil {
			a.Lease.Site = w.Site
		}
	} else if c.maxLeases > 1 && (c.uses%sharedSampling == 0 || a.Waited > 0) || c.drain != nil {
		a.Lease = &Lease{conn: c, since: now, number: c.uses}
	}
	c.waited = a.Waited
	if c.counted.busy == 0 && w != nil {
		c.peer.noteTake()
	}
	c.leases++
	c.uses++
	c.endProtection()
	if c.peer.history.lastLeased == 0 || c.peer.class.own.MinInterval > 0 || c.peer.inWarm.Listed() {
		pl.peers.mark(c.peer) // see keepsWarm and nextLease; or a waiter may have lost the connection that it waited beside
	}
	c.peer.heat.noteLease(now-c.peer.history.lastLeased, c.peer.waiters.Len() > 0)
	c.peer.history.noteLease(now)
	pl.forwarding.count(c, w == nil && c.maxLeases == 1 && !c.peer.dedicated && !c.ending.inGoodbye)
	c.peer.class.leases.begin(c, now, w != nil && c.maxLeases == 1 && !c.dedicated())
}

func (pl *Pool) grant(w *Waiter, c *Conn, stage Stage) {
	pl.report.grant(c, stage, pl.clock.Now-w.arrived())
	c.peer.class.report.noteGrants(1)
	pl.lease(c, w, stage)
}

// serve gives c to as many of its peer's waiters as it has room for. t is the try that has
// just made c, or nil.
func (pl *Pool) serve(c *Conn, t *try) {
	for c.leases < c.maxLeases && !c.surplus() && c.peer.waiters.Len() > 0 && c.mayLease(pl.clock.Now) {
		next := c.peer.lineup.Next(pl.clock.Now, leaseNeed)
		stage := pl.slowestStage(next.Waiter, c, t)
		pl.dismiss(next.Waiter)
		pl.grant(next.Waiter, c, stage)
	}
}

// serveAndPlace is for an established connection that may have gained room for a lease.
func (pl *Pool) serveAndPlace(c *Conn) {
	if c.closeReason == ReasonNone {
		pl.serve(c, nil)
	}
	pl.place(c)
}

// place puts an established connection where its leases say that it belongs.
func (pl *Pool) place(c *Conn) {
	p := c.peer
	if c.leases == 0 {
		pl.setState(c, stateIdle)
		c.drain = nil
		c.idleSince = pl.clock.Now
		c.shelve(&p.idle)
		c.countUse()
		pl.victims.add(c)
		if p.waiters.Len() > 0 {
			pl.peers.mark(p)
		}
		if p.class.cfg.IdleTimeout > 0 || c.idleTimeout > 0 || c.isDuplicate() || c.isUnneeded() {
			c.armAgeIfSooner(pl.clock)
		}
		pl.unsettled = pl.unsettled || pl.classes.delaying(pl.slots.free()) || pl.admission.queued() > 0 || pl.inbound.arrivals > 0 ||
			pl.slots.overCap() || pl.inbound.over(pl.cfg.MaxInbound)
		return
	}
	if c.state != stateLeased {
		pl.setState(c, stateLeased)
		c.inList.Unlink()
		pl.victims.remove(c)
	}
	if c.leases >= c.maxLeases || c.closeReason != ReasonNone {
		c.inList.Unlink()
	} else if !c.inList.Listed() {
		c.shelve(&p.shared)
	}
	if c.parked > 0 {
		pl.refreshVictim(c)
	}
}

// Release ends one lease on c. l is the Lease that came with it.
func (pl *Pool) Release(c *Conn, l *Lease) {
	p, now := c.peer, pl.clock.Now
	pl.stock.recall(c)
	pl.leaks.untrack(c, l)
	if l != nil && c.maxLeases > 1 {
		p.class.leases.learn(p, now-l.since)
	}
	pl.report.checkoutEvent(EventReleased, c)
	delivered, outcome, long := c.delivered, c.outcome, c.counted.long
	if c.outcome = unremarkable; outcome != cutShort {
		p.noteFinished(c.waited)
	}
	pl.forwarding.count(c, false)
	if c.leases--; c.leases == 0 {
		p.class.leases.end(c, now)
	}
	if c.ending.inGoodbye {
		pl.delivery.continueGoodbye(c)
	}
	if c.state != stateLeased {
		return
	}
	if p.history.noteRelease(now - c.leasedAt); !c.ending.cut || outcome == discardedWhole {
		p.noteReturn(long && c.leases == 0)
	}
	if c.closeReason == ReasonNone {
		c.ending.runOnFor(0)
	}
	pl.awaitFollowUp(c, delivered)
	switch {
	case c.leases > 0:
		pl.releaseShared(c, l)
	case c.readable && (c.closeReason == ReasonNone || c.closeReason == ReasonHungUp):
		pl.holdForDelivery(c)
	case c.closeReason != ReasonNone:
		pl.close(c, c.closeReason, c.closeErr)
	case c.overPeerLimit():
		pl.close(c, ReasonOverLimit, nil)
	case p.waiters.Len() > 0:
		pl.handOver(c)
	case p.history.comesBack && pl.contested(c):
		pl.awaitComeback(c)
	default:
		pl.place(c)
	}
}

// SetMaxLeases changes how many leases may share c, to at least one. Leases
// beyond a lowered number run on.
func (pl *Pool) SetMaxLeases(c *Conn, n int) {
	if c.maxLeases = leaseLimit(n); c.state == stateLeased {
		pl.serveAndPlace(c)
	}
}

func leaseLimit(n int) int32 { return int32(min(max(n, 1), math.MaxInt32)) }
