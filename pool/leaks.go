package pool

import (
	"cmp"
	"time"
)

// This file reports leases that are held for LeakAfter. It changes no decision.

// leakWatch is a connection's part in that.
type leakWatch struct {
	// tracked holds its leases that are not parked, oldest first, or while LeakAfter is
	// off those that are left from when it was on.
	tracked    list[Lease]
	unparkedAt time.Duration
}

// track starts to watch a lease on c that began at l.since.
func (pl *Pool) track(c *Conn, l *Lease) *Lease {
	l.conn, l.timer.Value = c, l
	c.tracked.push(&l.inConn, l)
	pl.armLeak(l)
	return l
}

func (pl *Pool) armLeak(l *Lease) {
	if pl.cfg.LeakAfter == 0 || l.reported {
		pl.timers.Remove(&l.timer)
	} else {
		pl.arm(&l.timer, l.since+pl.cfg.LeakAfter)
	}
}

func (l *Lease) expire(pl *Pool) {
	l.reported = true
	pl.totals.Leaks++
	if pl.detail >= DetailLifecycle {
		e := l.conn.event(EventLeak)
		e.Duration, e.Site = pl.now-l.since, l.Site
		pl.report(e)
	}
}

// retrack applies a changed LeakAfter to c's leases. Each that began while it was
// off gets a stand-in, dated at c's latest lease: none of them is younger than that.
func (pl *Pool) retrack(c *Conn) {
	for l := range c.tracked.all() {
		pl.armLeak(l)
	}
	for pl.cfg.LeakAfter > 0 && !c.peer.dedicated && c.tracked.len < c.leases-int(c.parked) {
		pl.track(c, &Lease{since: c.lastTaken(), standIn: true})
	}
}

// lastTaken returns when a lease on c last began or was unparked.
func (c *Conn) lastTaken() time.Duration { return max(c.leasedAt, c.unparkedAt) }

// trackAgain times a lease afresh when it is unparked.
func (pl *Pool) trackAgain(c *Conn, l *Lease) {
	c.unparkedAt = pl.now
	if pl.cfg.LeakAfter == 0 || c.peer.dedicated {
		return
	}
	if l == nil {
		l = &Lease{standIn: true}
	}
	l.since, l.reported = pl.now, false
	pl.track(c, l)
}

// untrack runs when a lease on c ends or is parked. l came with that lease.
func (pl *Pool) untrack(c *Conn, l *Lease) {
	if l = c.trackerOf(l); l != nil {
		pl.timers.Remove(&l.timer)
		l.inConn.unlink()
	}
}

// trackerOf returns l if it is tracked, or else a stand-in, or nil. Which stand-in
// is whose is unknown; taking the oldest keeps the dates of the rest true.
func (c *Conn) trackerOf(l *Lease) *Lease {
	if l != nil && l.inConn.list != nil {
		return l
	}
	for l := range c.tracked.all() {
		if l.standIn {
			return l
		}
	}
	return nil
}

// ReportLeak reports a lease on c that its holder has lost, unless LeakAfter has
// reported it already. l is the Lease that came with it. The lease goes on until
// it is released.
func (pl *Pool) ReportLeak(c *Conn, l *Lease, site uintptr) {
	if l = cmp.Or(c.trackerOf(l), l); l == nil {
		l = &Lease{conn: c, since: c.lastTaken()}
	}
	if !l.reported {
		l.Site = cmp.Or(site, l.Site)
		pl.timers.Remove(&l.timer)
		l.expire(pl)
	}
}
