package pool

import (
	"testing"
	"time"
)

// watchForecasts returns when each waiter gets its forecast, and what that says.
func (s *scene) watchForecasts() (at map[*Waiter]time.Duration, said map[*Waiter]Failure) {
	at, said = map[*Waiter]time.Duration{}, map[*Waiter]Failure{}
	s.observe = func(a Action) {
		if a.Op == OpForecast {
			equal(s, "an earlier forecast", at[a.Waiter], 0)
			at[a.Waiter], said[a.Waiter] = s.clock.Now, *a.Failure
		}
	}
	return at, said
}

func TestAForecastSaysWhatTheTimeoutWillAndChangesNothing(t *testing.T) {
	s := newScene(t, slots(1))
	held := s.submit(Waiter{Peer: "a"})
	held.await()
	at, said := s.watchForecasts()
	deadline := s.clock.Now + time.Second
	failed := s.submit(Waiter{Peer: "a", Deadline: deadline, WantsForecast: true})
	s.run(time.Second - 1)
	between(s, "the lead", deadline-at[&failed.waiter], minLead, minLead+2*time.Millisecond)
	equal(s, "Timeouts", s.Stats().Timeouts, 0)
	failed.await()
	equal(s, "the time of the answer", s.clock.Now, deadline)
	equal(s, "the forecast", said[&failed.waiter], *failed.Failure)

	served := s.submit(Waiter{Peer: "a", Deadline: deadline + time.Second, WantsForecast: true})
	s.run(time.Second - 1)
	s.Release(held.Conn, held.Lease)
	s.settle()
	equal(s, "forecasts", len(at), 2)
	equal(s, "the connection", served.Conn, held.Conn)
}

func TestACrowdWithOneDeadlineGetsItsForecastsAFewAtATime(t *testing.T) {
	const crowd = 20_000
	s := newScene(t, slots(1), func(c *Config) { c.MaxWaiters = crowd })
	s.submit(Waiter{Peer: "a"}).await()
	at, _ := s.watchForecasts()
	deadline := s.clock.Now + time.Second
	for range crowd {
		s.submit(Waiter{Peer: "a", Deadline: deadline, WantsForecast: true})
	}
	s.run(time.Second - minLead)
	equal(s, "forecasts", len(at), crowd)
	together := map[time.Duration]int{}
	for _, when := range at {
		together[when]++
		between(s, "forecasts at one time", together[when], 1, int(time.Millisecond/leadPerWaiter))
	}
}
