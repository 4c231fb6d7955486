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

// canFinish reports whether w has time for a lease, after passing g and the later
// gates. g is nil for a connection that is ready.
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

// needs estimates the time that w takes to pass g and the later gates and to use its
// lease. usual goes by the pool's percentiles. own takes, for each step, the time of
// w's peer where that is longer.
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
	step(&pl.leaseTimes, cmp.Or(w.peer.longestLease, pl.firstLeaseTimes.percentile(needPercentile, budget)))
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
