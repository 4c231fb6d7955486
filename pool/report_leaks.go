package pool

import (
	"cmp"
	"time"

	"github.com/berth/berth/pool/internal/clock"
	"github.com/berth/berth/pool/internal/list"
)

// leaks reports leases that are held for LeakAfter.
type leaks struct {
	cfg    *Config
	clock  *clock.Clock[expirer]
	report *report
}

// leakWatch is a connection's part in that. Most never need one.
type leakWatch struct {
	// tracked holds its leases that are not parked, oldest first, or while LeakAfter is
	// off those that are left from when it was on.
	tracked    list.List[Lease]
	unparkedAt time.Duration
}

func (c *Conn) leakWatch() *leakWatch {
	if c.leak == nil {
		c.leak = new(leakWatch)
	}
	return c.leak
}

// oldestTracked returns the first of c's leases that are watched, or nil.
func (c *Conn) oldestTracked() *Lease {
	if c.leak == nil {
		return nil
	}
	return c.leak.tracked.First()
}

// track starts to watch a lease on c that began at l.since.
func (lk *leaks) track(c *Conn, l *Lease) *Lease {
	l.conn, l.timer.Value = c, l
	c.leakWatch().tracked.Push(&l.inConn, l)
	lk.arm(l)
	return l
}

func (lk *leaks) arm(l *Lease) {
	if lk.cfg.LeakAfter == 0 || l.reported {
		lk.clock.Stop(&l.timer)
	} else {
		lk.clock.Arm(&l.timer, l.since+lk.cfg.LeakAfter)
	}
}

func (l *Lease) expire(pl *Pool) {
	l.reported = true
	pl.report.leak(l)
}

func (lk *leaks) watches(c *Conn) bool { return lk.cfg.LeakAfter > 0 && !c.peer.dedicated }

// retrack applies a changed LeakAfter to c's leases. Each that began while it was
// off gets a stand-in, dated at c's latest lease: none of them is younger than that.
func (lk *leaks) retrack(c *Conn) {
	for l := range c.leakWatch().tracked.All() {
		lk.arm(l)
	}
	for lk.watches(c) && c.leak.tracked.Len() < int(c.leases-c.parked) {
		lk.track(c, &Lease{since: c.lastTaken(), standIn: true})
	}
}

// lastTaken returns when a lease on c last began or was unparked.
func (c *Conn) lastTaken() time.Duration {
	if c.leak == nil {
		return c.leasedAt
	}
	return max(c.leasedAt, c.leak.unparkedAt)
}

// trackAgain times a lease afresh when it is unparked.
func (lk *leaks) trackAgain(c *Conn, l *Lease) {
	c.leakWatch().unparkedAt = lk.clock.Now
	if !lk.watches(c) {
		return
	}
	if l == nil {
		l = &Lease{standIn: true}
	}
	l.since, l.reported = lk.clock.Now, false
	lk.track(c, l)
}

// untrack runs when a lease on c ends or is parked. l came with that lease.
func (lk *leaks) untrack(c *Conn, l *Lease) {
	if c.oldestTracked() == nil {
		return
	}
	if l = c.trackerOf(l); l != nil {
		lk.clock.Stop(&l.timer)
		l.inConn.Unlink()
	}
}

// trackerOf returns l if it is tracked, or else a stand-in, or nil. Which stand-in
// is whose is unknown; taking the oldest keeps the dates of the rest true.
func (c *Conn) trackerOf(l *Lease) *Lease {
	if l != nil && l.inConn.Listed() {
		return l
	}
	for l := range c.leakWatch().tracked.All() {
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
		pl.clock.Stop(&l.timer)
		l.expire(pl)
	}
}

// ExcuseLease keeps a lease on c from being reported. l is the Lease that came with it.
func (pl *Pool) ExcuseLease(c *Conn, l *Lease) {
	if l = c.trackerOf(l); l != nil {
		l.reported, l.excused = true, true
		pl.clock.Stop(&l.timer)
	}
}
