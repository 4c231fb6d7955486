package pool

import (
	"testing"
	"time"

	"github.com/berth/berth/pool/internal/clock"
)

func TestCheckoutTakesMostRecentlyUsedConnection(t *testing.T) {
	s := newScene(t)
	first, second, third := s.lease("a"), s.lease("a"), s.lease("a")
	first.release()
	third.release()
	second.release()
	s.start()
	s.askMany("a", 3)
	s.expect("grant connect", "0s grant a#2", "0s grant a#3", "0s grant a#1")
}

func TestWaiterTakesReleasedConnectionBeforeItsDialEnds(t *testing.T) {
	s := newScene(t)
	held := s.lease("a")
	s.start()
	s.ask("a")
	s.run(3 * ms)
	held.release()
	s.run(sec)
	s.expect("connect grant close", "0s connect a#2", "3ms grant a#1")
	equal(s, "idle connections", s.Stats().Idle, 1)
}

func TestShortDeadlineBehindLongOneFailsOnTimeInEveryStage(t *testing.T) {
	block := map[Stage]func(s *scene, a *host){
		StageSlot:        func(s *scene, _ *host) { s.reconfigure(slots(1)); s.lease("b") },
		StagePunchedHold: func(s *scene, _ *host) { s.reconfigure(slots(2)); s.lease("b"); s.adoptPunched("p") },
		StagePeerLimit:   func(s *scene, _ *host) { s.reconfigure(perPeer(1)); s.lease("a") },
		StagePermit:      func(s *scene, a *host) { a.handshake = silent; s.askMany("a", 2) },
		StageResolve:     func(_ *scene, a *host) { a.resolve = silent },
		StageLookup:      func(_ *scene, a *host) { a.byName, a.lookup = true, silent },
		StageConnect:     func(_ *scene, a *host) { a.addrs[0] = silent },
		StageHandshake:   func(_ *scene, a *host) { a.handshake = silent },
		StagePunch:       func(_ *scene, a *host) { a.punched, a.addrs[0] = true, silent },
		StageClassLimit:  func(s *scene, _ *host) { s.reconfigure(classOfAll(ClassConfig{Max: 1})); s.lease("b") },
		StageClassShare:  func(s *scene, _ *host) { s.reconfigure(slots(2)); s.DeclareClass("other"); s.lease("b") },
		StagePeerShare:   func(s *scene, _ *host) { s.use("b"); s.askMany("a", 200); s.run(5 * sec) },
		StageInterval:    func(s *scene, _ *host) { s.reconfigure(classOfAll(ClassConfig{MinInterval: time.Hour})); s.use("a") },
		StageBackoff: func(s *scene, a *host) {
			s.reconfigure(func(c *Config) { c.RetryBackoff = 30 * sec })
			a.addrs[0] = refusing
		},
	}
	for stage := StageNone + 1; stage < stageQueued; stage++ {
		t.Run(stage.String(), func(t *testing.T) {
			s := newScene(t)
			block[stage](s, s.host("a"))
			patient, hurried := s.askWithin("a", 10*sec), s.askWithin("a", 50*ms)

			f := hurried.failsWith(ErrTimeout)
			equal(s, "the short wait", f.Waited, 50*ms)
			equal(s, "its stage", f.Stage, stage)
			f = patient.failsWith(ErrTimeout)
			equal(s, "the long wait", f.Waited, 10*sec)
			equal(s, "its stage", f.Stage, stage)
		})
	}
}

func TestTimeoutWhileAllPermitsAreTakenNamesThePermit(t *testing.T) {
	s := newScene(t, maxDials(1))
	s.host("slow").addrs[0] = silent
	s.ask("slow")
	s.askWithin("a", 50*ms)
	s.run(sec / 2)
	s.expect("fail", "50ms fail a in permit: timed out")
}

func TestTimeoutCarriesCountsAndLastConnectError(t *testing.T) {
	s := newScene(t, slots(5))
	s.lease("busy")
	s.use("quiet")
	s.host("a").addrs[0] = refusing
	f := s.askWithin("a", 20*ms).failsWith(ErrTimeout)
	equal(s, "last error", f.Last, errRefused)
	equal(s, "counts", f.Counts, Counts{MaxConnections: 5, MaxInbound: 100, Open: 2, Idle: 1, Leased: 1, Waiting: 1})
}

func TestWaitersThatShareDeadlineFailTogether(t *testing.T) {
	s := newScene(t, slots(1))
	s.lease("a")
	var calls []*call
	for range 1000 {
		calls = append(calls, s.askWithin("a", 50*ms))
	}
	s.run(50*ms - 1)
	equal(s, "waiters just before the deadline", s.Stats().Waiting, 1000)
	s.run(1)
	equal(s, "waiters at the deadline", s.Stats().Waiting, 0)
	equal(s, "waiters for a slot", s.Stats().WaitingByStage["slot"], 0)
	for _, c := range calls {
		c.failsWith(ErrTimeout)
	}
}

func TestCheckoutTimeoutIsForCheckoutsWithNoDeadline(t *testing.T) {
	s := newScene(t, slots(1), func(c *Config) { c.CheckoutTimeout = sec })
	s.lease("a")
	s.start()
	s.askWithin("b", 5*sec)
	s.ask("c")
	s.run(time.Minute)
	s.expect("fail", "1s fail c in slot: timed out", "5s fail b in slot: timed out")
}

func TestReleaseRacingCheckoutServesItWithNoFurtherInput(t *testing.T) {
	for _, peer := range []string{"holder", "other"} {
		for _, releaseFirst := range []bool{true, false} {
			s := newScene(t, slots(1))
			held := s.lease("holder")
			if releaseFirst {
				s.Release(held.Conn, nil)
			}
			next := s.ask(peer)
			if !releaseFirst {
				held.release()
			}
			next.granted()
		}
	}
}

func TestWaiterGetsNewConnectionWhenHolderLosesItsOwn(t *testing.T) {
	for reason, lose := range map[string]func(*scene, *call){
		"discarded":   func(_ *scene, held *call) { held.discard() },
		"hung_up":     func(s *scene, held *call) { s.Spoil(held.Conn, ReasonHungUp, nil); held.release() },
		"cleared":     func(s *scene, held *call) { s.Clear("a", false, false); held.release() },
		"interrupted": func(s *scene, _ *call) { s.Clear("a", false, true) },
	} {
		t.Run(reason, func(t *testing.T) {
			for _, limit := range []func(*Config){slots(1), perPeer(1)} {
				s := newScene(t, limit)
				held := s.lease("a")
				s.ask("a")
				s.start()
				lose(s, held)
				s.run(sec)
				s.expect("close grant", "0s close a#1 "+reason, "10ms grant a#2")
			}
		})
	}
}

func TestTightLoopDoesNotOvertakeWaiters(t *testing.T) {
	s := newScene(t, perPeer(1))
	order := ""
	for _, caller := range []string{"x", "y", "z"} {
		s.work("a", ms, func(*Conn) bool { order += caller; return len(order) < 7 })
	}
	s.run(sec)
	equal(s, "order of grants", order, "xyzxyzxyz")
}

func TestWorkersNeverOpenMoreConnectionsThanThereAreWorkers(t *testing.T) {
	s := newScene(t)
	cycles := 0
	for range 10 {
		s.work("a", ms, func(*Conn) bool { cycles++; return cycles < 10_000 })
	}
	s.run(never)
	between(s, "cycles", cycles, 10_000, 10_010)
	between(s, "dials", len(s.lines("connect")), 1, 10)
}

func TestCancelledCheckoutHasOneAnswer(t *testing.T) {
	s := newScene(t)
	c := s.askWithin("a", sec)
	s.Cancel(&c.waiter, errCancelled)
	s.Cancel(&c.waiter, errCancelled)
	s.run(2 * sec)
	s.expect("grant fail", "0s fail a in connect: cancelled")
}

func TestCheckoutsThatMayNotWaitAreRefusedAtOnce(t *testing.T) {
	s := newScene(t, slots(1), func(c *Config) { c.MaxWaiters = 1 })
	s.use("a")
	s.start()
	s.submit(Waiter{Peer: "a", NoWait: true})
	s.submit(Waiter{Peer: "a", NoWait: true})
	s.askMany("a", 2)
	s.expect("grant fail",
		"0s grant a#1",
		"0s fail a in none: no connection is available",
		"0s fail a in none: too many waiters (max_waiters)")
}

func TestSharedConnectionTakesLeasesUpToItsLimit(t *testing.T) {
	s := newScene(t, perPeer(1))
	s.host("a").maxLeases = 2
	calls := s.askMany("a", 3)
	s.run(sec)
	calls[0].release()
	s.expect("grant", "10ms grant a#1", "10ms grant a#1", "1s grant a#1")
}

func TestCrowdDelaysNoOtherDeadlineOfItsMillisecond(t *testing.T) {
	s := newScene(t, slots(1))
	s.lease("a")
	for i := range 8 * clock.MaxExpiries {
		s.askWithin("a", sec+100*time.Microsecond)
		s.askWithin("a", time.Hour+time.Duration(i))
	}
	earlier, later := s.askWithin("b", sec+50*time.Microsecond), s.askWithin("b", sec+700*time.Microsecond)
	s.SetTime(s.clock.Now + sec + ms)
	s.settle()
	equal(s, "the earlier one still waits", earlier.waiter.Waiting(), false)
	equal(s, "the later one still waits", later.waiter.Waiting(), false)
}
