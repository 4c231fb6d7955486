package pool

import "time"

const (
	// maxExpiries is how many timers expire freely between two readings of the clock.
	maxExpiries = 1024
	// After those, each further deadline that is due still gets this many.
	minExpiries = 32
)

// expiry keeps a crowd that shares a deadline from making other deadlines late.
type expiry struct {
	// expired counts the timers since the time last moved, and expiredAlike the last
	// of them, which were all due at expiringAt.
	expired, expiredAlike int
	expiringAt            time.Duration
	// postponedTo is the deadline that the last crowd was moved to.
	postponedTo time.Duration
	// recentDeadlines holds each in the place given by its remainder. The size is
	// prime, so that round deadlines spread too.
	recentDeadlines [61]time.Duration
}

// repeats reports whether a recent waiter brought the same deadline. Such a crowd needs a
// place of its own in the btree, or the rest of its millisecond would queue behind it.
func (pl *Pool) repeats(deadline time.Duration) bool {
	if deadline == pl.now+pl.cfg.CheckoutTimeout {
		return false // only the waiters of one tick share it
	}
	recent := &pl.recentDeadlines[deadline%time.Duration(len(pl.recentDeadlines))]
	repeated := *recent == deadline
	*recent = deadline
	return repeated
}

// nextDue removes and returns a timer that is due, or nil.
func (pl *Pool) nextDue() *timer {
	for first := pl.timers.First(); first != nil; first = pl.timers.First() {
		at, _ := first.Deadline()
		if at > pl.now {
			break
		}
		if at != pl.expiringAt {
			pl.expiringAt, pl.expiredAlike = at, 0
		}
		if pl.expired < maxExpiries || pl.expiredAlike < minExpiries || !pl.cfg.SpreadsExpiry {
			pl.expired++
			pl.expiredAlike++
			return pl.timers.PopDue(pl.now)
		}
		pl.postponedTo = pl.timers.PostponeFirst(max(pl.postponedTo, pl.now) + 1)
	}
	return nil
}
