package sqlpool

import "time"

// limits are the values of a sql.DB's Set methods. database/sql applies them to
// handles, which last for one call, so sqlpool applies them to sessions.
type limits struct {
	// Zero means no limit for these.
	maxOpen            int
	lifetime, idleTime time.Duration
	// maxIdle counts only if limitsIdle is set. database/sql's default of 2 does not
	// apply: the loop's cap does that job.
	maxIdle    int
	limitsIdle bool
	// everWaited says that SetMaxOpenConns has held a caller back.
	everWaited bool
}

// handOver is how long a session beyond SetMaxIdleConns stays open for a caller that
// SetMaxOpenConns may be holding back, where sqlpool cannot count it.
const handOver = 50 * time.Millisecond

func (lim limits) idleTooLong(idle time.Duration) bool {
	return lim.idleTime > 0 && idle > lim.idleTime
}

// idleTimeout returns how long the loop may keep a session of that age idle, or 0 for ever.
func (lim limits) idleTimeout(age time.Duration) time.Duration {
	if lim.lifetime == 0 {
		return lim.idleTime
	}
	// Each change costs a message to the loop, so round up. A checkout checks exactly.
	left := max(lim.lifetime-age, 0).Truncate(time.Second) + time.Second
	if lim.idleTime == 0 {
		return min(left, lim.lifetime)
	}
	return min(left, lim.lifetime, lim.idleTime)
}

// keep says whether a session of that age may be idle, and for how long. spare is how many
// are idle with it.
func (lim limits) keep(age time.Duration, spare int64) (idleTimeout time.Duration, ok bool) {
	switch {
	case lim.lifetime > 0 && age > lim.lifetime:
		return 0, false
	case lim.limitsIdle && spare > int64(lim.maxIdle):
		return handOver, lim.everWaited && lim.maxIdle > 0
	}
	return lim.idleTimeout(age), true
}
