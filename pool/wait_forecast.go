package pool

import "time"

// A caller whose own timer wakes it at its deadline would then have to wait again, for the pool
// to say why it has failed. So the pool says that a little earlier, in a forecast. The waiter
// keeps its place, and is served or fails as it would have without one.
const (
	// A forecast comes minLead before the deadline, which allows for timers that are a
	// millisecond late. A crowd may all be due at once, so each waiter adds leadPerWaiter.
	minLead       = 2 * time.Millisecond
	leadPerWaiter = 2 * time.Microsecond
	// The lead is at most 1/leadPart of the wait, so that the forecast is still true.
	leadPart = 8
)

// foretold is as much of a forecast as the statistics count.
type foretold struct {
	stage      Stage
	overloaded bool
}

// forecastTime returns when w is to get its forecast, or 0 if it gets none.
func (pl *Pool) forecastTime(w *Waiter) time.Duration {
	if !w.WantsForecast {
		return 0
	}
	budget := w.Deadline - w.arrived()
	lead := min(minLead+time.Duration(pl.waiters)*leadPerWaiter, budget/leadPart)
	// The forecasts of one millisecond share a place in the btree. It is not that of the
	// millisecond's first checks, which a crowd of forecasts must not hold up.
	if at := (w.Deadline - lead).Truncate(time.Millisecond) - 1; at > w.arrived()+budget/2 {
		return at
	}
	return 0
}

func (pl *Pool) forecast(w *Waiter) {
	f := pl.describeFailure(w, w.peer, pl.stageOf(w), ErrTimeout)
	f.Waited, w.WantsForecast = w.Deadline-w.arrived(), false
	w.foretold = foretold{f.Stage, f.Overloaded}
	pl.out.add(Action{Op: OpForecast, Waiter: w, Failure: f})
}

// Missed answers an [OpGrant] of c whose caller has already left with w's forecast. It is
// then counted as the timeout that the caller saw. The driver still has to release c.
func (pl *Pool) Missed(w *Waiter, c *Conn) {
	k := c.peer.class
	pl.report.uncountGrant(&k.report)
	k.report.noteTimeout()
	pl.report.countFailure(&Failure{Peer: w.Peer, Class: k.name(), Stage: w.foretold.stage, Overloaded: w.foretold.overloaded, Cause: ErrTimeout})
}
