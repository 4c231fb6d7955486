package pool

import "time"

// leaseLog knows how long leases last, and which have gone on for too long to
// count on. Its lists hold leased connections by the start of their latest lease.
type leaseLog struct {
	// firstLeaseTimes has only each peer's first, which busy peers cannot crowd out.
	leaseTimes, firstLeaseTimes window
	recentLeases, longLeases    list[Conn]
}

// noteLease runs for each new lease on c.
func (pl *Pool) noteLease(c *Conn, checkedOut bool) {
	pl.unlistLeases(c)
	c.leasedAt, c.timed = pl.now, checkedOut && c.maxLeases == 1 && !c.dedicated()
	if c.state != stateClosing {
		pl.recentLeases.push(&c.inLeases, c)
	}
}

// endLeases runs when c's last lease ends, or c closes under it.
func (pl *Pool) endLeases(c *Conn) {
	if c.timed {
		c.timed = false
		pl.learnLease(c.peer, pl.now-c.leasedAt)
	}
	pl.unlistLeases(c)
}

func (pl *Pool) learnLease(p *peer, took time.Duration) {
	pl.leaseTimes.add(took)
	if p.longestLease == 0 {
		pl.firstLeaseTimes.add(took)
	}
}

func (pl *Pool) unlistLeases(c *Conn) {
	if c.inLeases.list == &pl.longLeases {
		c.peer.longLeases--
		pl.mark(c.peer)
	}
	c.inLeases.unlink()
}

// nextLongLease returns when the oldest recent lease becomes a long one, or 0.
func (pl *Pool) nextLongLease() time.Duration {
	c := pl.recentLeases.first()
	switch {
	case c == nil:
		return 0
	case pl.now < c.leasedAt+minLongLease:
		return c.leasedAt + minLongLease
	}
	return c.leasedAt + max(2*pl.leaseTimes.percentile(needPercentile, never), minLongLease)
}

// findLongLeases has no timer: it runs before each decision that depends on it.
func (pl *Pool) findLongLeases() {
	for pl.reached(pl.nextLongLease()) {
		c := pl.recentLeases.first()
		pl.longLeases.push(&c.inLeases, c)
		c.peer.longLeases++
		pl.mark(c.peer)
	}
}
