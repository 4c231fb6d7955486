package pool

import "time"

const (
	minLocalBackoff = 10 * time.Millisecond
	maxLocalBackoff = 500 * time.Millisecond
)

// exhaustion pauses every new socket while the process has no descriptors.
type exhaustion struct {
	exhaustionErr   error
	exhaustions     int
	exhaustionTimer timer
}

func localBackoff(waits int) time.Duration {
	return min(minLocalBackoff<<min(waits, maxDoublings), maxLocalBackoff)
}

func (pl *Pool) exhausted() bool { return pl.exhaustionErr != nil }

// exhaust starts a back-off, and sheds one connection for each.
func (pl *Pool) exhaust(err error) {
	if pl.exhausted() {
		return
	}
	pl.exhaustionErr = err
	pl.arm(&pl.exhaustionTimer, pl.now+localBackoff(pl.exhaustions))
	pl.exhaustions++
	if c := pl.idleDirect.first(); c != nil {
		pl.evict(c, ReasonShed)
	}
}

func (pl *Pool) exhaustionExpired() {
	pl.exhaustionErr = nil
	pl.unsettled = true
}
