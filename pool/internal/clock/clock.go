// Package clock holds the pool's time and its timers. A time is a distance from an
// origin, and 0 means "not set".
package clock

import (
	"math"
	"time"

	"github.com/berth/berth/timerheap"
)

// Never is later than every time.
const Never = time.Duration(math.MaxInt64)

const (
	// MaxExpiries timers expire freely each time the clock moves. After those, each
	// further deadline that is due gets minExpiries, and the rest of its crowd waits
	// for the next move. So a crowd with one deadline makes no other deadline late.
	MaxExpiries = 1024
	minExpiries = 32
)

// Clock is a time, and timers whose values are of type E.
type Clock[E any] struct {
	// Now changes only through Advance.
	Now    time.Duration
	timers *timerheap.Queue[time.Duration, E]
	// expired counts the timers since Now last moved. The last expiredAlike of them
	// were all due at expiringAt.
	expired, expiredAlike int
	expiringAt            time.Duration
	// postponedTo is the deadline that the last crowd was moved to.
	postponedTo time.Duration
	// recent is a hash set of the deadlines that Coarse has seen. Its size is prime,
	// so that round deadlines spread too.
	recent [61]time.Duration
}

func New[E any]() *Clock[E] { return &Clock[E]{timers: timerheap.New[time.Duration, E]()} }

// Advance moves the time forward.
func (c *Clock[E]) Advance(now time.Duration) { c.Now, c.expired = now, 0 }

// Reached reports whether at is set and has come.
func (c *Clock[E]) Reached(at time.Duration) bool { return at != 0 && at <= c.Now }

// Earliest returns the first of the times that are set, or Never.
func Earliest(times ...time.Duration) time.Duration {
	first := Never
	for _, at := range times {
		if at != 0 {
			first = min(first, at)
		}
	}
	return first
}

// Arm sets t for the earliest of the times that are set. With none it stops t.
func (c *Clock[E]) Arm(t *timerheap.Entry[time.Duration, E], times ...time.Duration) {
	at := Earliest(times...)
	if at == Never {
		c.timers.Remove(t)
	} else if current, queued := t.Key(); !queued || current != at {
		c.timers.Set(t, at)
	}
}

func (c *Clock[E]) Stop(t *timerheap.Entry[time.Duration, E]) { c.timers.Remove(t) }

// Coarse returns the start of deadline's millisecond. Timers that will probably be stopped
// can be armed for that first, and so share one node of the btree. A deadline that
// repeats stays exact: its crowd would hold up the rest of that millisecond.
func (c *Clock[E]) Coarse(deadline time.Duration) time.Duration {
	seen := &c.recent[deadline%time.Duration(len(c.recent))]
	if *seen == deadline || deadline < time.Millisecond {
		return deadline
	}
	*seen = deadline
	return deadline.Truncate(time.Millisecond)
}

// Next returns when the first timer is due, or false if none is set.
func (c *Clock[E]) Next() (time.Duration, bool) {
	if first := c.timers.First(); first != nil {
		return first.Key()
	}
	return 0, false
}

// PopDue removes and returns a timer that is due, or nil.
func (c *Clock[E]) PopDue() *timerheap.Entry[time.Duration, E] {
	for at, set := c.Next(); set && at <= c.Now; at, set = c.Next() {
		if at != c.expiringAt {
			c.expiringAt, c.expiredAlike = at, 0
		}
		if c.expired < MaxExpiries || c.expiredAlike < minExpiries {
			c.expired++
			c.expiredAlike++
			return c.timers.PopDue(c.Now)
		}
		c.postponedTo = c.timers.PostponeFirst(max(c.postponedTo, c.Now) + 1)
	}
	return nil
}
