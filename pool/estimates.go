package pool

import (
	"cmp"
	"slices"
	"time"
)

// A window holds the most recent samples of a duration. Adding one is a single
// store: they are sorted only when somebody asks, and only once an eighth are new.
type window struct {
	recent, sorted  [windowSize]time.Duration
	added, sortedAt int
}

func (w *window) add(d time.Duration) {
	w.recent[uint(w.added)%windowSize] = d
	w.added++
}

// percentile looks only at samples below limit, and returns 0 if there are none.
func (w *window) percentile(percent int, limit time.Duration) time.Duration {
	if w.added-w.sortedAt > min(w.sortedAt, windowSize)/8 {
		w.sorted, w.sortedAt = w.recent, w.added
		slices.Sort(w.sorted[:min(w.added, windowSize)])
	}
	n, _ := slices.BinarySearch(w.sorted[:min(w.sortedAt, windowSize)], limit)
	if n == 0 {
		return 0
	}
	return w.sorted[(n-1)*percent/100]
}

// stallTime returns the age at which something that usually takes these times has stalled.
func (w *window) stallTime() time.Duration {
	if w.added == 0 {
		return firstStall
	}
	usual := w.percentile(stallPercentile, never)
	return max(usual+usual/2, minStall)
}

// canFinish reports whether w has time for a lease, after passing g and the gates
// behind it. g is nil for a connection that is ready.
func (pl *Pool) canFinish(w *Waiter, g *gate) bool { return pl.hasTimeFor(1, w, g) }

// lastChance reports whether w might not finish if it waited out one more lease.
func (pl *Pool) lastChance(w *Waiter) bool { return !pl.hasTimeFor(2, w, nil) }

func (pl *Pool) hasTimeFor(requests time.Duration, w *Waiter, g *gate) bool {
	if pl.now-w.arrived <= w.budget()/surePart {
		return true
	}
	need, _ := pl.needs(w, g)
	return w.Deadline-pl.now >= requests*need
}

// budget is all the time that w had when it arrived.
func (w *Waiter) budget() time.Duration { return w.Deadline - w.arrived }

// needs returns how much time w must have left before g, and how much a waiter for
// an ordinary peer would. Each step takes what it takes for most, or what it has
// taken for w's peer if that is longer.
//
// Times longer than w's budget are ignored: they came from other kinds of request.
func (pl *Pool) needs(w *Waiter, g *gate) (own, usual time.Duration) {
	budget := w.budget()
	step := func(times *window, ofPeer time.Duration) {
		if ofPeer >= budget {
			ofPeer = 0
		}
		ofMost := times.percentile(needPercentile, budget)
		own, usual = own+max(ofMost, ofPeer), usual+ofMost
	}
	// A peer that has had no lease yet is judged by others that had none.
	step(&pl.leaseTimes, cmp.Or(w.peer.longLease, pl.firstLeaseTimes.percentile(needPercentile, budget)))
	if w.Dedicated {
		own = 0 // its deadline is for the dial alone
	}
	for ; g != nil; g = g.next {
		switch p := w.peer; {
		case g != &pl.dialling:
			step(&g.times, 0)
		case p.contact != nil && p.contact.Punched:
			step(&g.times, pl.punchTimes.percentile(needPercentile, budget))
		default:
			step(&g.times, p.dialTook)
		}
	}
	return own + own/needMargin + wakeSlack, usual + usual/needMargin + wakeSlack
}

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
	if p.longLease == 0 {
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
