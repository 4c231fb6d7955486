package pool

import (
	"testing"
	"time"
)

func TestEvictsLeastRecentlyUsedIdleDirectConnection(t *testing.T) {
	s := newScene(t, slots(4))
	s.adoptPunched("p")
	s.use("a", "b", "c", "a")
	s.start()
	s.lease("x")
	s.lease("y")
	s.lease("z")
	s.expect("close", "0s close b#3 evicted", "10ms close c#4 evicted", "20ms close a#2 evicted")
}

func TestAbandonsOldestStalledDialAfterIdleConnections(t *testing.T) {
	s := newScene(t, slots(4))
	s.adoptPunched("p")
	for _, peer := range []string{"older", "newer"} {
		s.host(peer).addrs[0] = silent
		s.askWithin(peer, 50*ms).failsWith(ErrTimeout)
	}
	s.use("a")
	s.run(sec)
	s.start()
	s.lease("x")
	s.lease("y")
	s.lease("z")
	s.expect("close", "0s close a#4 evicted", "10ms close older#2 abandoned", "20ms close newer#3 abandoned")
}

func TestDialThatNobodyWaitsForIsKeptUntilItStalls(t *testing.T) {
	s := newScene(t, slots(1))
	s.host("slow").addrs[0] = silent
	s.askWithin("slow", 50*ms).failsWith(ErrTimeout)
	s.lease("a")
	s.expect("close connect", "0s connect slow#1", "1s close slow#1 abandoned", "1s connect a#2")
}

func TestPunchedConnectionIsHeldWhileDirectOneRemains(t *testing.T) {
	s := newScene(t, slots(2))
	s.adoptPunched("p")
	held := s.lease("a")
	s.start()
	s.ask("b")
	s.run(time.Minute)
	held.release()
	s.run(sec)
	s.expect("close grant", "1m0s close a#2 evicted", "1m0.01s grant b#3")
}

func TestPunchedGraceGivesUpOneConnectionPerPeriod(t *testing.T) {
	s := newScene(t, slots(4), func(c *Config) { c.PunchedGrace = 5 * sec })
	s.adoptPunched("p", "q", "r")
	s.lease("a")
	s.run(time.Minute)
	s.start()
	s.ask("x")
	s.ask("y")
	s.run(time.Minute)
	s.expect("close", "5s close p#1 evicted", "10s close q#2 evicted")
}

func TestEvictsLeastRecentlyUsedPunchedConnectionWhenNothingElseRemains(t *testing.T) {
	s := newScene(t, slots(3))
	s.adoptPunched("p", "q", "r")
	s.use("p")
	s.start()
	s.lease("a")
	s.expect("close", "0s close q#2 evicted")
	equal(s, "punched evictions", s.Stats().EvictedPunched, 1)
}

func TestPunchedConnectionIsNotHeldForOnesThatCannotComeBack(t *testing.T) {
	for name, open := range map[string]func(*scene){
		"pinned": func(s *scene) { s.SetPeer("a", PeerConfig{Pinned: true}); s.use("a") },
		"dedicated": func(s *scene) {
			s.submit(Waiter{Peer: "a", Dedicated: true, Contact: s.host("a").contact()}).granted()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, slots(2))
			s.adoptPunched("p")
			open(s)
			s.start()
			s.lease("b")
			s.expect("close", "0s close p#1 evicted")
		})
	}
}

func TestLeasedAndPinnedConnectionsAreNeverEvicted(t *testing.T) {
	for _, policy := range []func(*Config){func(*Config) {}, balanced} {
		s := newScene(t, slots(2), policy)
		s.SetPeer("pinned", PeerConfig{Pinned: true})
		s.use("pinned")
		s.lease("busy")
		s.start()
		s.askWithin("a", time.Minute).await()
		s.expect("close fail", "1m0s fail a in slot: timed out")
	}
}

func TestResolvesBeforeEvicting(t *testing.T) {
	s := newScene(t, slots(1))
	s.use("a")
	s.host("unknown").resolve = outcome{err: errRefused, fault: FaultPermanent}
	s.host("b").resolve.takes = sec
	s.start()
	s.ask("unknown")
	s.lease("b")
	s.expect("close fail", "0s fail unknown in resolve: refused", "1s close a#1 evicted")
}

func TestVictimsSlotIsFreeOnlyOnceClosedAndGoesToItsEvictor(t *testing.T) {
	s := newScene(t, slots(1))
	s.host("a").closeTakes = 250 * ms
	s.use("a")
	s.start()
	s.ask("b")
	s.ask("c")
	s.arrive("unidentified")
	s.run(sec)
	s.expect("close connect accept", "0s close a#1 evicted", "250ms connect b#2")
	equal(s, "peak", s.Stats().PeakOpen, 1)
}

func TestAdoptionNeedsSlot(t *testing.T) {
	s := newScene(t, slots(1))
	held := s.lease("a")
	s.start()
	s.submit(Waiter{Peer: "b", Adoption: true})
	s.run(sec)
	held.release()
	s.expect("close adopt", "1s close a#1 evicted", "1s adopt b#2")
}

func TestAdoptionsPassTheirPeersLimitInOrder(t *testing.T) {
	s := newScene(t, perPeer(2))
	s.lease("a")
	last := s.lease("a").Conn
	var adoptions []*call
	for range 6 {
		adoptions = append(adoptions, s.submit(Waiter{Peer: "a", Adoption: true}))
	}
	s.Cancel(&adoptions[0].waiter, errCancelled)
	for _, next := range adoptions[1:4] {
		s.Spoil(last, ReasonSocketClosed, nil)
		s.settle()
		last = next.granted().Conn
	}
	equal(s, "waiting at the limit", s.Stats().Waiting, 2)
	s.reconfigure(perPeer(0))
	equal(s, "waiting with no limit", s.Stats().Waiting, 0)
}

func TestBalancedEvictsLowestUsesTimesCost(t *testing.T) {
	s := newScene(t, slots(3), balanced)
	s.host("costly").addrs[0].takes = 100 * ms
	s.adoptPunched("p")
	s.use("costly", "cheap", "cheap")
	s.start()
	s.lease("x")
	s.lease("y")
	s.lease("z")
	s.expect("close", "0s close cheap#3 evicted", "10ms close costly#2 evicted", "20ms close p#1 evicted")
}

func TestBalancedAgesOutCostlyConnectionThatIsNotUsed(t *testing.T) {
	s := newScene(t, slots(2), balanced)
	s.host("costly").addrs[0].takes = 35 * ms
	s.use("costly", "a")
	s.start()
	s.use("b", "c", "d", "e")
	s.expect("close", "0s close a#2 evicted", "10ms close b#3 evicted", "20ms close c#4 evicted", "30ms close costly#1 evicted")
}
