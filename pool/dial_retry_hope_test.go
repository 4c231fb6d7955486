package pool

import (
	"testing"
	"time"
)

func TestRefusalIsReportedBesideALeaseThatDoesNotEnd(t *testing.T) {
	for name, failure := range map[string]outcome{"refused": refusing, "permanent": {err: errRefused, fault: FaultPermanent}} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.lease("a")
			s.host("a").addrs[0] = failure
			f := s.ask("a").failsWith(errRefused)
			between(s, "wait beside a new lease", f.Waited, minHope, minHope+sec)
			equal(s, "stage", f.Stage, StageConnect)
			between(s, "wait beside an old one", s.ask("a").failsWith(errRefused).Waited, 0, sec)
		})
	}
}

func TestWaitersOfAServerAtItsLimitShareWhatItAllows(t *testing.T) {
	for _, hold := range []time.Duration{100 * ms, 1500 * ms, 10 * sec} {
		s := newScene(t)
		first := s.lease("a")
		s.run(hold)
		first.release()
		s.host("a").addrs[0] = refusing
		served := 0
		for range 30 {
			s.work("a", hold, func(*Conn) bool { served++; return false })
		}
		s.run(31 * hold)
		equal(s, "served", served, 30)
	}
}

func TestFailFastAppliesBesideALeaseThatDoesNotEnd(t *testing.T) {
	s := newScene(t, func(c *Config) { c.FailFast = 5 * sec })
	s.lease("a")
	s.host("a").addrs[0] = refusing
	s.ask("a").failsWith(errRefused)
	s.ask("a").failsWith(ErrUnavailable)
}

func TestWaitersThatHopeKeepTheContactThatTheyBrought(t *testing.T) {
	s := newScene(t)
	w := Waiter{Peer: "a", Contact: &Contact{Key: "supplied", Endpoints: literals(1)}}
	first := s.submit(w).granted()
	s.run(10 * sec)
	first.release()
	s.submit(w).granted()
	s.host("a").addrs[0] = refusing
	s.submit(w).failsWith(errRefused)
	s.expect("resolve")
}
