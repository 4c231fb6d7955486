package pool

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// classOfAll gives the default class settings.
func classOfAll(own ClassConfig) func(*Config) {
	own.Name = DefaultClass
	return func(c *Config) { c.Classes = []ClassConfig{own} }
}

// classesByPrefix puts a peer such as "pg/a" in the class "pg".
func classesByPrefix(classes ...ClassConfig) func(*Config) {
	return func(c *Config) {
		c.Classes = classes
		c.Match = func(names ...string) string {
			prefix, _, _ := strings.Cut(names[len(names)-1], "/")
			if !slices.ContainsFunc(classes, func(k ClassConfig) bool { return k.Name == prefix }) {
				return ""
			}
			return prefix
		}
	}
}

func (s *scene) class(name string) ClassStats {
	s.settle()
	for _, k := range s.ClassStats() {
		if k.Name == name {
			return k
		}
	}
	return ClassStats{}
}

// hang has n callers of each peer wait for a lease, and keep it.
func (s *scene) hang(n int, peers ...string) {
	for _, peer := range peers {
		s.askMany(peer, n)
	}
	s.run(time.Minute)
}

func names(prefix string, n int) (peers []string) {
	for i := range n {
		peers = append(peers, fmt.Sprint(prefix, i))
	}
	return peers
}

func TestALoneClassOrPeerGetsTheWholeCap(t *testing.T) {
	for peers, callers := range map[int]int{1: 300, 300: 1} {
		s := newScene(t)
		s.hang(callers, names("p", peers)...)
		equal(s, "leased", s.Stats().Leased, 200)
	}
}

func TestAClassLeavesATenthAndASlotForEachOther(t *testing.T) {
	for limit, want := range map[int]int{3: 1, 12: 9, 202: 180, 10_002: 9000} {
		s := newScene(t, slots(limit), maxDials(limit), classesByPrefix(ClassConfig{Name: "b"}, ClassConfig{Name: "c"}))
		s.hang(1, names("p", limit)...)
		equal(s, "busy", s.class(DefaultClass).Busy, want)
		f := s.askWithin("p", sec).failsWith(ErrTimeout)
		equal(s, "what held it back", fmt.Sprint(f.Class, " ", f.Stage), "default class_share")
		s.lease("b/1")
		s.lease("c/1")
	}
}

func TestBusyClassesSettleOnEqualShares(t *testing.T) {
	s := newScene(t, classesByPrefix(ClassConfig{Name: "a"}, ClassConfig{Name: "b"}))
	for _, peer := range []string{"a/1", "b/1"} {
		for range 300 {
			s.work(peer, 50*ms, always)
		}
		s.run(10 * sec)
	}
	between(s, "the first class", s.class("a").Busy, 90, 100)
	between(s, "the second", s.class("b").Busy, 90, 100)
}

func TestClassesTakeTurnsWhenThereAreMoreThanSlots(t *testing.T) {
	s := newScene(t, slots(1), classesByPrefix(ClassConfig{Name: "a"}, ClassConfig{Name: "b"}))
	s.work("a/1", 10*ms, always)
	s.work("a/1", 10*ms, always)
	s.run(sec)
	s.askWithin("b/1", sec).granted()
}

func TestAThousandQuietClassesLeaveMostOfTheCapToABusyOne(t *testing.T) {
	var classes []ClassConfig
	for _, name := range names("c", 1000) {
		classes = append(classes, ClassConfig{Name: name})
	}
	s := newScene(t, classesByPrefix(classes...))
	s.hang(300, "c7/a")
	equal(s, "busy", s.class("c7").Busy, 173)
}

func TestLoginsCannotTakeEveryDialPermit(t *testing.T) {
	s := newScene(t, slots(40), maxDials(10), classesByPrefix(ClassConfig{Name: "sql"}, ClassConfig{Name: "http"}))
	for _, tenant := range names("sql/", 30) {
		s.host(tenant).handshake = silent
		s.ask(tenant)
	}
	s.askWithin("http/secrets", 20*ms).granted()
}

func TestAClassAtItsMaxEvictsItsOwn(t *testing.T) {
	s := newScene(t, classesByPrefix(ClassConfig{Name: "pg", Max: 2}))
	s.use("other", "pg/a", "pg/b")
	s.host("pg/a").closeTakes = 30 * ms
	s.start()
	s.lease("pg/c")
	s.expect("close connect", "0s close pg/a#2 evicted", "30ms connect pg/c#4")
}

func TestAClassAtItsMaxIsAFullPoolToItsOwnPeers(t *testing.T) {
	s := newScene(t, classesByPrefix(ClassConfig{Name: "pg", Max: 4}))
	for range 8 {
		s.work("pg/busy", 10*ms, always)
	}
	s.run(sec)
	s.askWithin("pg/quiet", 100*ms).granted().release()

	s = newScene(t, classesByPrefix(ClassConfig{Name: "pg", Max: 4}))
	s.use("pg/first")
	for _, tenant := range names("pg/silent", 4) {
		s.host(tenant).addrs[0] = silent
		s.ask(tenant)
	}
	s.askWithin("pg/healthy", sec).granted()
}

func TestOthersMayIdleInAReserveButNotBeBusy(t *testing.T) {
	s := newScene(t, slots(10), classesByPrefix(ClassConfig{Name: "hooks", Reserve: 4}))
	s.use(names("p", 10)...)
	equal(s, "idle", s.Stats().Idle, 10)
	s.hang(1, names("p", 10)...)
	equal(s, "leased", s.Stats().Leased, 6)
	s.DeclareClass("late")
	s.submit(Waiter{Peer: "q", Contact: &Contact{Key: "q", Endpoints: literals(1), Class: "late"}, Deadline: s.clock.Now + sec}).failsWith(ErrTimeout)
	s.hang(4, "hooks/a")
	equal(s, "the reserve's own", s.class("hooks").Busy, 4)
}

func TestClassSettingsComeBetweenAPeersOwnAndThePools(t *testing.T) {
	s := newScene(t, perPeer(1), classesByPrefix(ClassConfig{Name: "pg", MaxPerPeer: 2, MaxWaitersPerPeer: 3, IdleTimeout: sec}))
	s.SetPeer("pg/own", PeerConfig{Max: 3})
	s.use("pg/idle", "idle")
	s.hang(3, "pg/own", "pg/a", "b")
	for peer, want := range map[string]int{"pg/own": 3, "pg/a": 2, "b": 1, "pg/idle": 0, "idle": 1} {
		equal(s, peer, s.PeerStats(peer).Open, want)
	}
	s.askMany("pg/a", 2)
	equal(s, "its wait", s.ask("pg/a").failsWith(ErrOverloaded).Waited, 0)
}

func TestMinIntervalSpacesLeasesHoweverTheyAreHeldUp(t *testing.T) {
	for _, maxLeases := range []int{0, 10} {
		s := newScene(t, slots(1), classOfAll(ClassConfig{MinInterval: 200 * ms}))
		s.host("a").maxLeases = maxLeases
		blocker := s.lease("b")
		s.start()
		calls := s.askMany("a", 3)
		s.run(sec)
		blocker.release()
		for _, c := range calls {
			if c.granted(); maxLeases == 0 {
				c.discard()
			}
		}
		if maxLeases == 0 {
			s.expect("grant", "1.01s grant a#2", "1.22s grant a#3", "1.43s grant a#4")
		} else {
			s.expect("grant", "1.01s grant a#2", "1.21s grant a#2", "1.41s grant a#2")
		}
	}
}

func TestReconfigureMovesPeersAndTheirConnections(t *testing.T) {
	s := newScene(t)
	s.use("pg/a", "pg/b", "other")
	held := s.lease("pg/c")
	s.start()
	s.reconfigure(classesByPrefix(ClassConfig{Name: "pg", Max: 1}))
	s.expect("close", "0s close pg/a#1 over_limit", "0s close pg/b#2 over_limit")
	waiting := s.ask("pg/d")
	s.run(sec)
	s.reconfigure(classesByPrefix())
	waiting.granted()
	held.release()
	equal(s, "classes", len(s.ClassStats()), 1)
}

func TestAClassKeepsItsMaxWhenAVictimsPeerLeavesIt(t *testing.T) {
	s := newScene(t, classesByPrefix(ClassConfig{Name: "pg", Max: 1}))
	s.host("pg/old").closeTakes = 100 * ms
	s.use("pg/old")
	s.ask("pg/a") // it waits for the old one to close
	s.reconfigure(func(c *Config) {
		match := c.Match
		c.Match = func(names ...string) string { return match(strings.TrimSuffix(names[0], "pg/old")) }
	})
	s.ask("pg/b")
	s.run(sec)
	equal(s, "open", s.class("pg").Open, 1)
}

func TestAFollowerIsMatchedByItsLeadersName(t *testing.T) {
	s := newScene(t, classesByPrefix(ClassConfig{Name: "group"}))
	given := following(0)
	given.Class = "http"
	s.askOnTerms(given).granted()
	equal(s, "its class", s.PeerStats("tagged").Class, "group")
	s.reconfigure(classesByPrefix())
	equal(s, "with no pattern", s.PeerStats("tagged").Class, "http")
}

func TestHungPeersLeaveRoomForAHealthyOne(t *testing.T) {
	for _, limit := range []int{40, 200, 2000} {
		for _, hosts := range []int{1, 2, 5, limit / 10, limit / 2} {
			s := newScene(t, slots(limit), maxDials(limit/2))
			s.use("healthy")
			s.hang(2*limit/hosts, names("hung", hosts)...)
			served := 0
			for range limit / 20 {
				s.work("healthy", 20*ms, func(*Conn) bool { served++; return true })
			}
			s.run(10 * sec)
			between(s, fmt.Sprint("served beside ", hosts, " hosts on ", limit, " slots"), served, limit/20*500*3/4, limit/20*501)
		}
	}
}

// streamingBesideAHungHost has a peer with a stream, which proved healthy before another one hung.
func streamingBesideAHungHost(t *testing.T) *scene {
	s := newScene(t)
	s.lease("streaming")
	s.run(5 * sec)
	for range 20 {
		s.use("streaming")
	}
	s.hang(300, "hung")
	return s
}

func TestAHealthyPeersStreamDoesNotGetItHeldBackWithHungOnes(t *testing.T) {
	s := streamingBesideAHungHost(t)
	s.askWithin("streaming", sec).granted() // this one never comes back either
	s.run(5 * sec)
	equal(s, "once more of its leases last", s.askWithin("streaming", sec).failsWith(ErrTimeout).Stage, StagePeerShare)
}

func TestCutCallsDoNotLockOutAPeerThatHasAStream(t *testing.T) {
	s := streamingBesideAHungHost(t)
	for range 5 {
		s.askWithin("streaming", sec).granted().discard()
		s.run(sec)
	}
}

func TestASlowPeerIsNotHeldBackWithHungOnes(t *testing.T) {
	s, served := newScene(t), 0
	s.work("quick", 10*ms, always) // beside it, the slow peer's leases are long
	for i := range 5 {
		s.after(time.Duration(i)*400*ms, func() { s.work("slow", 2*sec, func(*Conn) bool { served++; return true }) })
	}
	s.run(10 * sec)
	s.askMany("hung", 300)
	s.run(5 * sec)
	served = 0
	s.run(20 * sec)
	between(s, "served", served, 45, 51)
}

func TestAPeerWithAnIdleConnectionGetsItsTurnInAFullClass(t *testing.T) {
	s := newScene(t, slots(12))
	s.DeclareClass("other")
	s.use("quiet")
	for range 30 {
		s.work("busy", 50*ms, always)
	}
	s.run(sec)
	equal(s, "its idle connections", s.PeerStats("quiet").Idle, 1)
	s.askWithin("quiet", 200*ms).granted()
}

func TestAWaiterSeeksAnotherConnectionWhenItsIdleOneIsLeasedAgain(t *testing.T) {
	s := newScene(t, slots(12))
	s.DeclareClass("other")
	s.host("quiet").maxLeases = 2
	first := s.lease("quiet")
	s.SetMaxLeases(first.Conn, 1)
	first.release()
	s.hang(30, "busy")
	waiting := s.ask("quiet")
	s.LeaseAgain(first.Conn, &Waiter{Peer: "quiet", Data: func(Action) {}})
	s.settle()
	equal(s, "listed as having an idle connection", waiting.waiter.peer.inWarm.Listed(), false)
}

func TestAClassHasItsShareBackSoonAfterASlowOneIsDone(t *testing.T) {
	s := newScene(t, classesByPrefix(ClassConfig{Name: "slow"}))
	for range 400 {
		s.work("busy", sec, always)
	}
	for range 95 {
		s.work("slow/a", time.Minute, func(*Conn) bool { return s.clock.Now < 2*time.Minute })
	}
	s.run(4*time.Minute + 10*sec)
	equal(s, "its busy slots", s.class(DefaultClass).Busy, 180)
}

func TestBusyPeersLeaveRoomWithinTheirClassMax(t *testing.T) {
	s := newScene(t, classesByPrefix(ClassConfig{Name: "pg", Max: 20}))
	for i := range 100 {
		s.work(fmt.Sprint("pg/", i%4), 50*ms, always)
	}
	s.run(5 * sec)
	equal(s, "busy", s.class("pg").Busy, 19)
}

func TestEveryOneOfManyParkedClassesIsWoken(t *testing.T) {
	const limit, waiting = 100, 5 * checksPerInput
	var classes []ClassConfig
	for _, name := range names("c", waiting) {
		classes = append(classes, ClassConfig{Name: name, Max: 1})
	}
	s := newScene(t, slots(limit), classesByPrefix(append(classes, ClassConfig{Name: "last"})...))
	for _, k := range classes {
		s.hang(2, k.Name+"/a") // these stay parked, ahead of the last
	}
	held := s.askMany("other", limit)
	s.run(time.Minute)
	s.SetPeer("last/a", PeerConfig{Max: limit}) // so that only its class's share holds it back
	s.hang(limit, "last/a")
	before := s.class("last").Busy
	for _, c := range held {
		s.Cancel(&c.waiter, ErrTimeout)
	}
	for _, c := range held[:20] {
		c.discard()
	}
	s.run(time.Minute)
	last := s.class("last")
	between(s, "its busy slots", last.Busy, max(last.Limit, before+15), limit)
}

func TestBusyPeersThatHangHaveLeftRoomBeforehand(t *testing.T) {
	s := newScene(t)
	s.use("healthy")
	for range 400 {
		s.Checkout(&Waiter{Peer: "busy", Data: func(a Action) {
			if s.clock.Now < 5*sec {
				s.after(100*ms, func() { s.Release(a.Conn, a.Lease); s.work("busy", 100*ms, always) })
			}
		}})
	}
	s.run(10 * sec)
	equal(s, "leased", s.Stats().Leased, 190)
}

func TestAPeersOwnMaxExemptsItButThePoolsDoesNot(t *testing.T) {
	s := newScene(t, perPeer(199))
	s.use("other")
	s.hang(300, "a")
	equal(s, "under max_per_peer", s.Stats().Leased, 175)
	s.SetPeer("a", PeerConfig{Max: 199})
	s.run(time.Minute)
	equal(s, "under its own max", s.Stats().Leased, 199)
}

func TestDedicatedConnectionsCountByName(t *testing.T) {
	s := newScene(t)
	s.use("other")
	var calls []*call
	for range 300 {
		calls = append(calls, s.submit(Waiter{Peer: "a", Dedicated: true, Contact: s.host("a").contact()}))
	}
	s.run(time.Minute)
	equal(s, "leased", s.Stats().Leased, 175)
	s.askWithin("b", 20*ms).granted()
	for _, c := range calls {
		c.granted().discard()
	}
}

func TestADedicatedCheckoutGoesOnOnceItsNameHoldsNothing(t *testing.T) {
	s := newScene(t)
	dial := func() *call { return s.submit(Waiter{Peer: "a", Dedicated: true, Contact: s.host("a").contact()}) }
	first := dial().granted()
	s.hang(300, "hung")
	s.hang(1, names("small", 10)...) // so the rule goes on binding when a slot comes back
	second := dial()
	s.run(time.Minute)
	equal(s, "what holds it back", s.stageOf(&second.waiter), StagePeerShare)
	first.discard()
	second.granted()
}

func TestDialsThatWereEndedCountUntilTheyReturn(t *testing.T) {
	s := newScene(t)
	s.use("other")
	a := s.host("a")
	a.handshake, a.closeTakes = silent, never
	for range 200 {
		s.askWithin("a", 500*ms)
		s.run(100 * ms)
	}
	equal(s, "slots", s.PeerStats("a").Open, 2)
	s.askWithin("a", time.Minute)
	s.run(15 * sec)
	between(s, "slots once their deadlines have passed", s.PeerStats("a").Open, 3, 4)
}

func TestCheckoutsAtTheirPeersLimitRaiseTheDefaultMaxInbound(t *testing.T) {
	for derived, want := range map[bool]int{true: 15, false: 10} {
		s := newScene(t, slots(20), perPeer(1), func(c *Config) { c.MaxInbound, c.DerivedInbound = 10, derived })
		s.DeclareClass(InboundClass)
		s.hang(6, "slow")
		for _, client := range names("client", 30) {
			s.host(client).handshake = silent
			s.arrive(client)
		}
		equal(s, "accepted", s.Stats().Inbound, want)
	}
}

func TestAHungPeerLeavesRoomForOneThatHasNeverWaited(t *testing.T) {
	s := newScene(t)
	s.use("pg/warm")
	s.reconfigure(classesByPrefix(ClassConfig{Name: "pg", Max: 80}))
	s.use("pg/warm")
	s.hang(300, "pg/hung")
	s.askWithin("pg/warm", sec).granted()
}

// The tenant stops short of its class's max, since it has to leave room for the others.
func TestCheckoutsAtTheirShareOfAClassMaxRaiseTheDefaultMaxInbound(t *testing.T) {
	s := newScene(t, classesByPrefix(ClassConfig{Name: "pg", Max: 16}), func(c *Config) { c.DerivedInbound = true })
	s.DeclareClass(InboundClass)
	s.use("pg/healthy")
	s.hang(34, "pg/slow")
	for _, client := range names("client", 150) {
		s.host(client).handshake = silent
		s.arrive(client)
	}
	equal(s, "accepted", s.Stats().Inbound, 100+34-14)
}

func TestAFullPoolDoesNotAskEveryWaitingClass(t *testing.T) {
	var classes []ClassConfig
	for _, name := range names("c", 50) {
		classes = append(classes, ClassConfig{Name: name})
	}
	s := newScene(t, slots(40), classesByPrefix(classes...))
	s.host("c0/a").addrs[0] = silent
	s.ask("c0/a")
	s.classes.byName["c0"].dials.permits.Displaced()
	s.run(2 * sec) // it has stalled, but is protected, as an earlier one was displaced
	for _, k := range classes[1:] {
		s.ask(k.Name + "/a")
	}
	equal(s, "classes with a stalled dial", s.classes.queues.stalled.Len(), 1)
	equal(s, "the pool is spent", s.poolIsSpent(), true)
}
