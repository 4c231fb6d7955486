package pool

import "slices"

// checkForecast checks what lets a caller leave with f: the driver has room for one
// forecast, which must come before the answer and near enough to the deadline to be true.
func (s *sim) checkForecast(w *simWaiter, f *Failure) {
	budget := w.deadline - w.arrived
	switch {
	case !w.forecastDue || !slices.Contains(s.waiters, w):
		s.failf("a forecast for %s is unasked for, repeated or after the answer", w.Peer)
	case s.now >= w.deadline || w.deadline-s.now > min(budget/2, budget/leadPart+ms+1):
		s.failf("a forecast for a wait from %v to %v", w.arrived, w.deadline)
	case f.Cause != ErrTimeout || f.Peer != w.Peer || f.Waited != budget || f.Stage == StageNone || f.Stage >= stageQueued:
		s.failf("a wrong forecast for a wait of %v: %+v", budget, f)
	}
	w.forecastDue, w.forecast = false, f
}

// maybeMiss plays a caller that leaves with its forecast just as it gets a grant.
func (s *sim) maybeMiss(grant Action) {
	f := grant.Waiter.Data.(*simWaiter).forecast
	if f == nil || s.chance(50) {
		return
	}
	totals := &s.pl.report.totals
	before := totals.timeouts[f.Stage]
	s.pl.Missed(grant.Waiter, grant.Conn)
	if s.leases--; totals.timeouts[f.Stage] != before+1 {
		s.failf("counters: a missed grant is no timeout in %v", f.Stage)
	}
}
