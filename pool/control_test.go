package pool

import (
	"fmt"
	"testing"
	"time"

	"github.com/berth/berth/pool/internal/tasks"
)

// busyPeer gives peer a an idle connection (2), a leased one (1) and a dial (3).
func busyPeer(s *scene) (held *call) {
	held, idle := s.lease("a"), s.lease("a")
	s.host("a").addrs[0].takes = 500 * ms
	s.askWithin("a", ms).failsWith(ErrTimeout)
	idle.release()
	s.start()
	return held
}

func TestClearClosesIdleConnectionsNowAndOthersWhenTheyComeBack(t *testing.T) {
	s := newScene(t)
	s.use("other")
	held := busyPeer(s)
	s.Clear("a", false, false)
	s.run(sec)
	held.release()
	s.expect("close", "0s close a#3 cleared", "499ms close a#4 cleared", "1s close a#2 cleared")
}

func TestClearWithInterruptClosesEverythingNow(t *testing.T) {
	s := newScene(t)
	held := busyPeer(s)
	s.Clear("a", false, true)
	s.run(sec)
	held.release()
	s.expect("close", "0s close a#1 interrupted", "0s close a#2 interrupted", "0s close a#3 interrupted")
}

func TestPausedPeerIsRefusedAndNotWarmedUntilResumed(t *testing.T) {
	s := newScene(t)
	s.SetPeer("a", PeerConfig{Min: 1, Max: 1})
	held := s.lease("a")
	s.ask("a")
	s.start()
	s.Clear("a", true, false)
	s.ask("a")
	held.release()
	s.run(time.Minute)
	s.Resume("a")
	s.expect("fail connect",
		"0s fail a in peer_limit: peer is paused", "0s fail a in none: peer is paused", "1m0s connect a#2")
}

func TestPauseOnFailurePausesWhenTriesRunOut(t *testing.T) {
	s := newScene(t)
	s.SetPeer("a", PeerConfig{PauseOnFailure: true})
	s.host("a").addrs[0] = refusing
	s.ask("a").failsWith(errRefused)
	s.ask("a").failsWith(ErrPaused)
}

func TestLoweredCapEvictsInPolicyOrderAndLetsLeasesFinish(t *testing.T) {
	s := newScene(t)
	s.adoptPunched("p")
	s.use("a", "b", "a")
	first, second := s.lease("c"), s.lease("d")
	s.start()
	s.reconfigure(slots(1))
	s.run(sec)
	first.release()
	second.release()
	s.expect("close",
		"0s close b#3 over_limit", "0s close a#2 over_limit", "0s close p#1 over_limit", "1s close c#4 over_limit")
}

func TestLoweredPeerLimitLetsLeasesFinish(t *testing.T) {
	s := newScene(t)
	first, second := s.lease("a"), s.lease("a")
	s.use("a")
	s.start()
	s.SetPeer("a", PeerConfig{Max: 1})
	s.run(sec)
	first.release()
	second.release()
	s.expect("close", "0s close a#3 over_limit", "1s close a#1 over_limit")
}

func TestRaisedLimitServesWaitersAtOnce(t *testing.T) {
	for name, limit := range map[string]func(int) func(*Config){
		"max_connections": slots, "max_per_peer": perPeer, "max_connecting_total": maxDials,
		"max_connecting": func(n int) func(*Config) { return func(c *Config) { c.MaxConnecting = n } },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, limit(1))
			s.askMany("a", 2)
			s.run(ms)
			s.reconfigure(limit(2))
			s.expect("connect", "0s connect a#1", "1ms connect a#2")
		})
	}
}

func TestNewIdleTimeoutAppliesToOpenConnections(t *testing.T) {
	s := newScene(t)
	s.use("a")
	s.start()
	s.run(sec)
	s.reconfigure(idleTimeout(5 * sec))
	s.run(time.Minute)
	s.expect("close", "5s close a#1 idle_timeout")
}

func TestReconfigureKeepsPauseThatItDoesNotChange(t *testing.T) {
	s := newScene(t, func(c *Config) { c.Peers = []NamedPeer{{"a", PeerConfig{Max: 3}}} })
	s.Clear("a", true, false)
	s.reconfigure(slots(10))
	s.ask("a").failsWith(ErrPaused)
}

func TestNewContactRetiresOldConnections(t *testing.T) {
	s := newScene(t)
	a := s.host("a")
	s.SetPeer("a", PeerConfig{Contact: a.contact()})
	s.use("a")
	s.SetPeer("a", PeerConfig{Contact: a.contact()})
	s.expect("close")
	a.moves++
	s.SetPeer("a", PeerConfig{Contact: a.contact()})
	equal(s, "the contact dialled", s.lease("a").Conn.Contact().Key, "a@1")
	s.expect("resolve close", "10ms close a#1 cleared")
}

func TestRemovedPeerLeavesNothing(t *testing.T) {
	s := newScene(t)
	s.SetPeer("a", PeerConfig{Min: 2, Pinned: true})
	s.run(sec)
	s.RemovePeer("a")
	s.run(sec)
	equal(s, "slots", s.Stats().Open, 0)
	equal(s, "peers with any state", s.Stats().Peers, 0)
}

func TestDrainRefusesCheckoutsAndWaitsForLeases(t *testing.T) {
	s := newScene(t)
	held := busyPeer(s)
	s.Drain()
	s.ask("a").failsWith(ErrClosed)
	s.run(sec)
	equal(s, "empty", s.Empty(), false)
	held.release()
	equal(s, "empty", s.Empty(), true)
	s.expect("close", "0s close a#2 pool_closed", "0s close a#3 pool_closed", "1s close a#1 pool_closed")
}

func TestStopLeavesNothingToWakeFor(t *testing.T) {
	s := newScene(t)
	s.lease("leased")
	s.SetPeer("warm", PeerConfig{Min: 1})
	s.host("resolving").resolve, s.host("dialling").addrs[0], s.host("resting").addrs[0] = silent, silent, refusing
	calls := []*call{s.ask("resolving"), s.ask("dialling"), s.ask("resting")}
	s.run(20 * ms)
	s.start()
	s.Stop()
	s.expect("connect cancel", "0s cancel resolving")
	for _, c := range calls {
		c.failsWith(ErrClosed)
	}
	_, wakes := s.NextDeadline()
	equal(s, "the pool wakes", wakes, false)
	equal(s, "empty", s.Empty(), true)
}

func TestWaitersDoNotWaitForClearedDials(t *testing.T) {
	s := newScene(t)
	s.host("a").addrs[0] = silent
	s.askMany("a", 2)
	s.host("a").addrs[0] = healthy
	s.Clear("a", false, false)
	s.run(time.Minute)
	s.expect("close grant", "0s close a#1 cleared", "0s close a#2 cleared", "10ms grant a#3", "10ms grant a#4")
}

func TestLaterCheckoutDoesNotWaitForClearedDial(t *testing.T) {
	s := newScene(t)
	s.host("a").addrs[0] = silent
	s.ask("a")
	s.Clear("a", true, false)
	s.run(sec)
	s.host("a").addrs[0] = healthy
	s.Resume("a")
	s.lease("a")
	s.expect("close grant", "1s close a#1 cleared", "1.01s grant a#2")
}

func TestFailureOfClearedDialDoesNotPauseResumedPeer(t *testing.T) {
	s := newScene(t, func(c *Config) { c.ConnectRetries = 0 })
	s.SetPeer("a", PeerConfig{PauseOnFailure: true})
	s.host("a").addrs[0] = silent
	s.ask("a")
	s.Clear("a", true, false)
	s.Resume("a")
	s.run(time.Hour)
	s.expect("close", "2m0s close a#1 failed")
	equal(s, "the peer", s.PeerStats("a"), PeerStats{Class: DefaultClass})
	equal(s, "failed dials", s.Stats().DialFailures, 1)
}

func TestWaiterOfRemovedPeerKeepsItsOwnContact(t *testing.T) {
	s := newScene(t)
	own := &Contact{Key: "own", Endpoints: literals(1)}
	c := s.submit(Waiter{Peer: "a", Contact: own})
	s.RemovePeer("a")
	equal(s, "the contact dialled", c.granted().Conn.Contact().Key, own.Key)
}

func TestFirstContactRetiresOnlyConnectionsDialledElsewhere(t *testing.T) {
	s := newScene(t)
	s.use("same", "moved")
	s.adoptPunched("adopted")
	s.start()
	s.host("moved").moves++
	for _, name := range []string{"same", "moved", "adopted"} {
		s.SetPeer(name, PeerConfig{Contact: s.host(name).contact()})
	}
	s.expect("close", "0s close moved#2 cleared")
}

func TestReconfigureWaitsForAnEarlierOneThatIsSpread(t *testing.T) {
	s := newScene(t)
	large, second, last := s.cfg, s.cfg, s.cfg
	for i := range 3 * tasks.Budget {
		large.Peers = append(large.Peers, NamedPeer{Name: fmt.Sprintf("%05d", i)})
	}
	second.MaxConnections, last.MaxConnections = 2, 3
	s.Reconfigure(large)
	s.Reconfigure(second)
	s.SetTime(1) // a fresh budget, with which the last could overtake the second
	s.Reconfigure(last)
	s.run(ms)
	equal(s, "the cap", s.Stats().MaxConnections, 3)
	equal(s, "peers left of the large config", s.Stats().Peers, 0)
}
