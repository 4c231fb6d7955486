package pool

import (
	"errors"
	"testing"
	"time"
)

func noBackoff(c *Config) { c.RetryBackoff = 0 }

func TestThreeRetriesFollowDoublingJitteredBackoff(t *testing.T) {
	s := newScene(t)
	s.host("a").addrs[0] = refusing
	s.ask("a").failsWith(errRefused)
	tries := s.lines("connect")
	equal(s, "tries", len(tries), 4)
	for i, full := range []time.Duration{100 * ms, 200 * ms, 400 * ms} {
		between(s, "back-off", tries[i+1].at-tries[i].at-refusing.takes, full/2, full-1)
	}
}

func TestEachTryGetsItsShareOfConnectTimeout(t *testing.T) {
	for stage, hang := range map[Stage]func(*host){
		StageResolve:   func(h *host) { h.resolve = silent },
		StageLookup:    func(h *host) { h.resolve.takes, h.byName, h.lookup = 5*sec, true, silent },
		StageConnect:   func(h *host) { h.resolve.takes, h.addrs[0] = 5*sec, silent },
		StagePunch:     func(h *host) { h.punched, h.addrs[0] = true, silent },
		StageHandshake: func(h *host) { h.addrs[0].takes, h.handshake = 5*sec, silent },
	} {
		t.Run(stage.String(), func(t *testing.T) {
			s := newScene(t, noBackoff)
			hang(s.host("a"))
			f := s.ask("a").failsWith(ErrTimeout)
			s.expect("resolve", "0s resolve a", "30s resolve a", "1m0s resolve a", "1m30s resolve a")
			equal(s, "wait", f.Waited, 120*sec)
			equal(s, "stage", f.Stage, stage)
		})
	}
}

func TestBackoffDoesNotOutlastConnectTimeout(t *testing.T) {
	s := newScene(t, func(c *Config) { c.ConnectTimeout, c.RetryBackoff = sec, time.Minute })
	s.host("a").addrs[0] = refusing
	s.ask("a").await()
	s.expect("connect fail", "0s connect a#1", "1s fail a in backoff: refused")
}

func TestAllWaitersGetTheRefusalAndThePeerRecovers(t *testing.T) {
	s := newScene(t, slots(2), noBackoff)
	s.host("a").addrs[0] = refusing
	for _, c := range s.askMany("a", 10) {
		c.failsWith(errRefused)
	}
	// The count is the peer's, and after a failure it makes one try at a time.
	s.expect("connect", "0s connect a#1", "0s connect a#2", "10ms connect a#3", "20ms connect a#4")
	s.host("a").addrs[0] = healthy
	s.start()
	s.askMany("a", 2)
	s.run(sec)
	s.expect("grant", "10ms grant a#5", "10ms grant a#6")
}

func TestPermanentErrorIsNotRetried(t *testing.T) {
	s := newScene(t)
	s.host("a").handshake = outcome{err: errRefused, fault: FaultPermanent}
	s.ask("a")
	s.run(time.Minute)
	s.expect("connect fail", "0s connect a#1", "10ms fail a in handshake: refused")
}

func TestTriesThatFailTogetherLeaveARetry(t *testing.T) {
	s := newScene(t, func(c *Config) { c.MaxConnecting = 8 })
	s.host("a").addrs[0] = refusing
	calls := s.askMany("a", 8)
	s.run(20 * ms)
	s.host("a").addrs[0] = healthy
	for _, c := range calls {
		c.granted()
	}
}

func TestHungDialOutlivesItsCallerButIsNotRetried(t *testing.T) {
	s := newScene(t)
	s.host("a").addrs[0] = silent
	s.askWithin("a", 50*ms)
	s.run(time.Hour)
	s.expect("connect fail close", "0s connect a#1", "50ms fail a in connect: timed out", "30s close a#1 failed")
	equal(s, "slots", s.Stats().Open, 0)
	equal(s, "peers with any state", s.Stats().Peers, 0)
}

func TestCallerThatLeavesDuringHandshakeCostsThePeerNothing(t *testing.T) {
	s := newScene(t)
	held := s.lease("a")
	s.host("a").handshake.takes = 500 * ms
	s.askWithin("a", 50*ms).failsWith(ErrTimeout)
	held.release()
	s.run(sec)
	equal(s, "the peer", s.PeerStats("a"), PeerStats{Class: DefaultClass, Open: 2, Idle: 2, HasContact: true})
}

func TestColdBurstStaysWithinMaxConnecting(t *testing.T) {
	s := newScene(t)
	s.host("a").handshake.takes = 30 * ms
	s.askMany("a", 1000)
	most := 0
	for s.step(time.Minute) {
		most = max(most, s.PeerStats("a").Connecting)
	}
	equal(s, "most dials at once", most, 2)
	equal(s, "leases", s.Stats().Leased, 200)
}

func TestResolvingAndBackoffHoldNeitherSlotNorPermit(t *testing.T) {
	s := newScene(t, slots(1), maxDials(1))
	s.host("resolving").resolve = silent
	s.host("resting").addrs[0] = refusing
	s.ask("resolving")
	s.ask("resting")
	s.lease("a")
	s.expect("connect", "0s connect resting#1", "10ms connect a#2")
}

func TestFailFastRefusesForItsPeriod(t *testing.T) {
	s := newScene(t, func(c *Config) { c.FailFast = 5 * sec })
	s.host("a").addrs[0] = refusing
	s.ask("a").failsWith(errRefused)
	s.host("a").addrs[0] = healthy
	s.run(5*sec - 1)
	equal(s, "last error", s.ask("a").failsWith(ErrUnavailable).Last, errRefused)
	s.run(1)
	s.lease("a")
}

func TestHealthyPeerDisplacesStalledTry(t *testing.T) {
	for name, limit := range map[string]func(*Config){"slot": slots(1), "permit": maxDials(1)} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, limit)
			s.host("silent").addrs[0] = silent
			s.ask("silent")
			for _, peer := range []string{"a", "b", "c", "d", "e"} {
				s.lease(peer).discard()
			}
			// The first dial teaches the stall time, and five displacements spend no retry.
			s.expect("grant fail",
				"1.01s grant a#2", "1.07s grant b#4", "1.13s grant c#6", "1.19s grant d#8", "1.25s grant e#10")
			equal(s, "failures", s.PeerStats("silent").Failures, 0)
		})
	}
}

// To protect one of two permits would halve all dialling, so the first stalled try gets no protection.
func TestFirstStalledTryGivesWayWhenPermitsAreFew(t *testing.T) {
	s := newScene(t, maxDials(2))
	s.host("silent").addrs[0], s.host("far").addrs[0].takes = silent, 900*ms
	s.ask("silent")
	s.run(500 * ms)
	s.ask("far")
	s.lease("near")
	s.expect("close grant", "1s close silent#1 displaced", "1.01s grant near#3")
}

func TestDisplacedPeerDisplacesNobody(t *testing.T) {
	s := newScene(t, slots(1))
	s.host("x").addrs[0], s.host("y").addrs[0] = silent, silent
	s.ask("x")
	s.ask("y")
	s.run(30 * sec)
	s.expect("close", "1s close x#1 displaced")
}

func TestPunchIsNotDisplaced(t *testing.T) {
	s := newScene(t, slots(3))
	s.host("p").punched, s.host("p").addrs[0] = true, silent
	s.ask("p")
	s.askWithin("a", 10*sec).failsWith(ErrTimeout)
	s.expect("close")
}

func TestSilentResolverCallsDoNotLockOutOtherPeers(t *testing.T) {
	s := newScene(t, func(c *Config) { c.MaxResolving = 1 })
	s.host("x").resolve = silent
	s.ask("x")
	s.lease("a")
	s.expect("resolve cancel", "0s resolve x", "1s cancel x", "1s resolve a", "1s resolve x")
}

var errLocal = errors.New("out of descriptors or ports")

func TestNoDescriptorsShedsOneDirectConnectionPerBackoff(t *testing.T) {
	s := newScene(t)
	s.adoptPunched("p")
	s.use("x", "y")
	s.host("a").addrs[0] = outcome{err: errLocal, fault: FaultDescriptors}
	s.start()
	s.ask("a")
	s.run(35 * ms)
	s.expect("close",
		"0s close a#4 failed", "0s close x#2 shed",
		"10ms close a#5 failed", "10ms close y#3 shed",
		"30ms close a#6 failed")
}

func TestLocalExhaustionBacksOffSpendsNoTryAndRecovers(t *testing.T) {
	for name, fault := range map[string]Fault{"descriptors": FaultDescriptors, "ports": FaultPorts} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.use("idle")
			s.host("a").addrs[0] = outcome{err: errLocal, fault: fault}
			s.start()
			patient := s.ask("a")
			equal(s, "last error", s.askWithin("a", 10*sec).failsWith(ErrTimeout).Last, errLocal)
			between(s, "tries in 10 s", len(s.lines("connect")), 20, 60)
			equal(s, "failures", s.PeerStats("a").Failures, 0)
			equal(s, "a connection was shed", s.Stats().Idle == 0, fault == FaultDescriptors)

			s.host("a").addrs[0] = healthy
			s.start()
			patient.granted()
			between(s, "time to recover", s.clock.Now-s.origin, 10*ms, 510*ms)
		})
	}
}
