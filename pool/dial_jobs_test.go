package pool

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// named returns a contact with one endpoint for each host name.
func named(hosts ...string) *Contact {
	var endpoints []Endpoint
	for _, host := range hosts {
		endpoints = append(endpoints, Endpoint{Host: host})
	}
	return &Contact{Key: fmt.Sprint(hosts), Endpoints: endpoints}
}

func (s *scene) askAt(peer string, hosts ...string) *call {
	return s.submit(Waiter{Peer: peer, Contact: named(hosts...)})
}

func TestOneLookupAndOneEntryServeEveryUserOfAName(t *testing.T) {
	s := newScene(t)
	s.host("db").lookup.takes = 100 * ms
	calls := []*call{s.askAt("a", "db"), s.askAt("b", "DB"), s.submit(Waiter{Peer: "c", Dedicated: true, Contact: named("db")})}
	for _, c := range calls {
		c.granted()
	}
	s.run(20 * sec)
	s.askAt("d", "db").granted()
	// The entry is as old for d as for the others.
	s.run(10 * sec)
	s.ask("d").granted()
	s.ask("a").granted()
	s.expect("lookup", "0s lookup db", "30.12s lookup db")
}

func TestEachFamilyHasItsOwnAnswer(t *testing.T) {
	s := newScene(t)
	for _, family := range []uint8{4, 6, 4} {
		contact := named("db")
		contact.Family = family
		s.submit(Waiter{Peer: "a", Dedicated: true, Contact: contact}).granted()
	}
	equal(s, "look-ups", len(s.lines("lookup")), 2)
}

func TestKnownNameNeedsNoPermitAndFollowersTakeNone(t *testing.T) {
	s := newScene(t, func(c *Config) { c.MaxLookups = 2 })
	s.askAt("first", "known").granted()
	s.host("lame").lookup, s.host("lame2").lookup = silent, silent
	s.start()
	for i := range 40 {
		s.askAt(fmt.Sprint(i), "lame")
	}
	s.askAt("x", "lame2")
	s.askAt("a", "known").granted()
	s.expect("lookup grant", "0s lookup lame", "0s lookup lame2", "10ms grant a#2")
}

func TestLookupOutlivesThePeerThatStartedIt(t *testing.T) {
	s := newScene(t)
	s.host("db").lookup.takes = 100 * ms
	s.submit(Waiter{Peer: "brief", Dedicated: true, Contact: named("db"), Deadline: 50 * ms})
	s.askAt("a", "db").granted()
	s.expect("lookup cancel grant", "0s lookup db", "110ms grant a#1")
}

func TestFailedLookupCostsEveryFollowerATryAndIsNotKept(t *testing.T) {
	s := newScene(t, noBackoff)
	s.host("db").lookup = refusing
	for _, c := range []*call{s.askAt("a", "db"), s.askAt("b", "db")} {
		equal(s, "stage", c.failsWith(errRefused).Stage, StageLookup)
	}
	equal(s, "look-ups", len(s.lines("lookup")), 4)
	s.host("db").lookup = healthy
	s.ask("a").granted()
}

func TestFollowersOfASilentLookupFailByConnectTimeout(t *testing.T) {
	s := newScene(t)
	s.host("db").lookup = silent
	var calls []*call
	for i := range 10 {
		calls = append(calls, s.askAt(fmt.Sprint(i), "db"))
	}
	for _, c := range calls {
		equal(s, "wait", c.failsWith(ErrTimeout).Waited, 120*sec)
	}
}

func TestNameIsLookedUpAgainOnlyWhenAllItsAddressesHaveFailed(t *testing.T) {
	s := newScene(t, noBackoff)
	s.host("db").addrs = []outcome{healthy, healthy}
	a := s.host("a")
	a.addrs, a.handshakeAt = []outcome{healthy, healthy}, map[int]outcome{0: refusing}
	s.askAt("a", "db").granted().discard()
	s.expect("lookup", "0s lookup db")
	a.addrs[1] = refusing
	s.start()
	c := s.ask("a")
	s.run(15 * ms)
	a.handshakeAt = nil
	s.expect("lookup")
	c.granted()
	s.ask("a").granted()
	s.expect("lookup", "20ms lookup db")
}

func TestDedicatedDialIsRepeatedOnlyAfterCachedAddresses(t *testing.T) {
	s := newScene(t)
	s.askAt("a", "db").granted()
	s.host("b").addrs[0] = refusing
	s.start()
	for range 2 {
		s.submit(Waiter{Peer: "b", Dedicated: true, Contact: named("db")}).failsWith(errRefused)
	}
	s.expect("lookup connect", "0s connect b#2", "10ms lookup db", "10ms connect b#3", "20ms lookup db", "20ms connect b#4")
}

func TestTriesThatFailTogetherCauseOneLookup(t *testing.T) {
	s := newScene(t, noBackoff)
	for i := range 10 {
		s.host(fmt.Sprint(i)).addrs[0] = outcome{takes: time.Duration(10+i) * ms, err: errRefused}
		s.askAt(fmt.Sprint(i), "db")
	}
	s.run(19 * ms)
	s.expect("lookup", "0s lookup db", "10ms lookup db")
}

func TestClearLooksThePeersNamesUpAgain(t *testing.T) {
	s := newScene(t)
	s.askAt("a", "db").granted().release()
	s.Clear("a", false, false)
	s.lease("a")
	equal(s, "look-ups", len(s.lines("lookup")), 2)
}

func TestUnchangedReconfigureDropsNoAddresses(t *testing.T) {
	s := newScene(t)
	s.host("db").lookup.takes = 100 * ms
	for range 3 {
		s.reconfigure(func(c *Config) { c.Peers = []NamedPeer{{"a", PeerConfig{Contact: named("db")}}} })
		s.askWithin("a", 60*ms).await()
	}
	s.expect("lookup cancel", "0s lookup db")
}

func TestNamesThatFailAreLeftOut(t *testing.T) {
	s := newScene(t)
	s.host("unknown").lookup, s.host("lame").lookup = hopeless, silent
	c := s.askAt("a", "unknown", "lame", "db").granted()
	s.expect("lookup grant", "0s lookup unknown", "0s lookup lame", "2s lookup db", "2.01s grant a#1")
	equal(s, "addresses", len(c.Conn.Contact().Endpoints), 1)
}

func TestSlowNameIsWaitedForWhenTheOthersFail(t *testing.T) {
	s := newScene(t)
	s.host("slow").lookup.takes, s.host("unknown").lookup = 3*sec, hopeless
	s.askAt("a", "slow", "unknown").granted()
}

// A crawler meets 200 new hosts a second. Look-ups take about 100 ms, but for a tenth
// of the names, which fail as Go's resolver does after ten seconds of silence. The
// limits are the defaults under descriptor limits of 512, and of 1,240 or more.
func TestLameNamesLeaveRoomForHealthyOnes(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{74, 256} {
		for _, patience := range []time.Duration{sec, 120 * sec} {
			s := newScene(t, func(c *Config) { c.MaxLookups = limit })
			s.observe = func(Action) {}
			rng, healthy, prompt := rand.New(rand.NewPCG(1, 2)), 0, 0
			for i := range 200 * 20 {
				name := fmt.Sprint("host", i)
				if rng.IntN(10) == 0 {
					s.host(name).lookup = outcome{takes: 10 * sec, err: errRefused}
				} else {
					s.host(name).lookup.takes = 50*ms + time.Duration(rng.Int64N(int64(100*ms)))
					healthy++
				}
				asked := s.clock.Now
				s.Checkout(&Waiter{Peer: name, Contact: named(name), Deadline: asked + patience, Data: func(a Action) {
					if a.Failure == nil {
						prompt += count(s.clock.Now-asked <= sec)
						s.after(10*ms, func() { s.Release(a.Conn, a.Lease) })
					}
				}})
				s.run(time.Duration(rng.ExpFloat64() * float64(5*ms)))
			}
			s.run(sec)
			t.Logf("%d look-ups, deadlines of %v: %d of %d healthy hosts within a second", limit, patience, prompt, healthy)
			between(s, "healthy hosts reached within a second", prompt, healthy*95/100, healthy)
		}
	}
}

// The failure pauses a, which takes its follower out of the line for the name.
func TestFailedLookupReachesThePeersBehindOneThatItPauses(t *testing.T) {
	s := newScene(t)
	s.host("db").lookup = outcome{takes: 10 * ms, err: errRefused, fault: FaultPermanent}
	s.SetPeer("a", PeerConfig{PauseOnFailure: true})
	following := named("db")
	following.Terms = &Terms{Groups: []string{"a"}}
	first, follower, last := s.askAt("a", "db"), s.submit(Waiter{Peer: "b", Contact: following}), s.askAt("c", "db")
	first.failsWith(errRefused)
	follower.failsWith(ErrPaused)
	last.failsWith(errRefused)
}
