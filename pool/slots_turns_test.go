package pool

import (
	"fmt"
	"testing"
	"time"
)

func TestPeersTakeTurnsOfFairWait(t *testing.T) {
	s := newScene(t, slots(1))
	for _, peer := range []string{"a", "a", "b", "b", "c", "c"} {
		s.work(peer, 10*ms, always)
	}
	s.run(200 * ms)
	s.expect("connect close",
		"0s connect a#1", "60ms close a#1 yielded",
		"60ms connect b#2", "120ms close b#2 yielded",
		"120ms connect c#3", "180ms close c#3 yielded",
		"180ms connect a#4")
}

func TestTurnLastsFourDialsWithNoFairWait(t *testing.T) {
	s := newScene(t, slots(1), func(c *Config) { c.FairWait = 0 })
	for _, peer := range []string{"a", "a", "b", "b"} {
		s.work(peer, 10*ms, always)
	}
	s.run(120 * ms)
	s.expect("connect", "0s connect a#1", "50ms connect b#2", "100ms connect a#3")
}

func TestBusyPeerKeepsItsConnectionWhileNobodyElseWaits(t *testing.T) {
	s := newScene(t, slots(1))
	s.work("a", 10*ms, always)
	s.work("a", 10*ms, always)
	s.run(10 * sec)
	s.expect("connect close", "0s connect a#1")
}

func TestBusyPeerDoesNotStarveQuietOne(t *testing.T) {
	for name, maxLeases := range map[string]int{"exclusive": 1, "shared": 4} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, slots(4))
			s.host("busy").maxLeases = maxLeases
			for i := range 100 {
				s.work("busy", 5*ms+time.Duration(i)*time.Microsecond, always)
			}
			s.run(sec)
			s.start()
			s.lease("quiet")
			between(s, "the quiet peer's wait", s.clock.Now-s.origin, 10*ms, 100*ms)
		})
	}
}

func TestBusyPeersDoNotStarvePunch(t *testing.T) {
	s := newScene(t, slots(4))
	s.host("p").punched = true
	for i := range 40 {
		s.work(string(rune('a'+i%4)), 5*ms+time.Duration(i)*100*time.Microsecond, always)
	}
	s.run(sec)
	s.askWithin("p", sec).granted()
}

func TestPunchedConnectionDoesNotYieldWhileDirectOneRemains(t *testing.T) {
	s := newScene(t, slots(2))
	s.adoptPunched("p")
	s.lease("a")
	s.work("p", 10*ms, always)
	s.work("p", 10*ms, always)
	s.askWithin("b", 10*sec).failsWith(ErrTimeout)
	s.expect("close")
}

// With a smaller margin the slot would move straight back, and both peers would keep redialling.
func TestASlotMovesBetweenBusyPeersOnlyForTwiceTheWaiters(t *testing.T) {
	for callers, wantMoves := range map[int]bool{8: false, 40: true} {
		s := newScene(t, slots(6))
		for range 2 {
			s.work("few", 10*ms, always)
		}
		for range 14 {
			s.work("many", 10*ms, always)
		}
		s.run(sec)
		s.start()
		for range callers - 2 {
			s.work("few", 10*ms, always)
		}
		s.run(5 * sec)
		equal(s, fmt.Sprint("a slot moves for ", callers, " callers"), len(s.lines("close")) > 0, wantMoves)
	}
}
