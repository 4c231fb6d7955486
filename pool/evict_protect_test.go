package pool

import (
	"fmt"
	"testing"
	"time"
)

func maxInbound(n int) func(*Config) { return func(c *Config) { c.MaxInbound = n } }

// arriveMany has n peers arrive, whose handshakes all go the same way.
func (s *scene) arriveMany(prefix string, n int, handshake outcome) {
	for i := range n {
		name := fmt.Sprint(prefix, i)
		s.host(name).handshake = handshake
		s.arrive(name)
	}
}

func TestNewcomerIsSparedForASecondOfSilence(t *testing.T) {
	s := newScene(t, slots(1))
	s.arrive("in")
	s.lease("a")
	s.expect("close", "1s close in#1 evicted")
}

func TestNewcomerIsSparedUntilItsFirstLease(t *testing.T) {
	s := newScene(t, slots(1))
	s.arrive("in")
	s.ask("a")
	s.run(300 * ms)
	s.use("in")
	s.expect("close", "300ms close in#1 evicted")
}

func TestSilentHandshakesShutOthersOutForASecond(t *testing.T) {
	s := newScene(t, slots(8), maxInbound(4))
	s.arriveMany("mute", 4, silent)
	s.start()
	s.arrive("in")
	s.run(5 * sec)
	s.expect("accept close", "1s close #2 displaced", "1s accept in")
}

func TestSilentHandshakesGiveWayToADial(t *testing.T) {
	s := newScene(t, slots(4))
	s.arriveMany("mute", 4, silent)
	s.askWithin("a", 2*sec).granted()
}

func TestPoolLearnsThatInboundHandshakesAreSlow(t *testing.T) {
	s := newScene(t, maxInbound(8))
	s.arriveMany("slow", 200, outcome{takes: 3 * sec})
	s.run(time.Hour)
	between(s, "handshakes cut short", int(s.Stats().ClosesByReason["displaced"]), 1, 20)
}

func TestArrivalTakesAPunchedConnectionOnlyWhenNoDirectOneRemains(t *testing.T) {
	s := newScene(t, slots(2))
	s.adoptPunched("p")
	held := s.lease("a")
	s.start()
	s.arrive("in")
	s.run(time.Minute)
	s.expect("accept")
	s.reconfigure(func(c *Config) { c.PunchedGrace = sec })
	s.expect("accept close", "1m0s close p#1 evicted", "1m0s accept in")
	held.release()
}

func TestArrivalDoesNotWaitLongForAnUnfinishedDial(t *testing.T) {
	s := newScene(t, slots(2))
	s.adoptPunched("p", "q")
	s.host("a").handshake = silent
	s.ask("a")
	s.run(20 * ms)
	s.start()
	s.arrive("in")
	s.run(sec)
	s.expect("accept close", "250ms close q#2 evicted", "250ms accept in")
}

func TestFloodCostsOnePunchedConnection(t *testing.T) {
	for _, policy := range []func(*Config){func(*Config) {}, balanced, func(c *Config) { c.PunchedGrace = ms }} {
		for _, handshake := range []outcome{healthy, silent, refusing} {
			s := newScene(t, slots(4), policy)
			s.adoptPunched("p", "q", "r", "s")
			s.arriveMany("flood", 100, handshake)
			s.run(time.Hour)
			equal(s, "accepts", len(s.lines("accept")), 100)
			equal(s, "punched evictions", s.Stats().EvictedPunched, 1)
		}
	}
}

func TestPunchedInboundConnectionsDoNotUseUpMaxInbound(t *testing.T) {
	s := newScene(t, maxInbound(1))
	s.host("p").punched = true
	s.arrive("p", "in")
	s.run(time.Minute)
	s.expect("accept", "0s accept p", "1s accept in")
}

func TestLoweredMaxInboundIsReachedAsConnectionsGoIdle(t *testing.T) {
	s := newScene(t)
	s.arrive("x", "y", "z")
	s.reconfigure(maxInbound(1))
	s.run(time.Minute)
	equal(s, "inbound connections", s.Stats().Inbound, 1)
}

func TestPeerThatNeverPausesCannotShutArrivalsOut(t *testing.T) {
	s := newScene(t, maxInbound(1))
	s.host("chatty").watched, s.host("chatty").handshake.takes = true, 100*ms
	s.arrive("chatty", "in")
	c := s.conns.all.First()
	for s.run(100 * ms); c.state.established() && s.clock.Now < time.Minute; s.run(100 * ms) {
		s.Readable(c)
		s.Deliver(1)
		s.Release(c, nil)
	}
	equal(s, "requests served", c.uses, maxFollowUps+1)
}
