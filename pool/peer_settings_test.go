package pool

import (
	"testing"
	"time"
)

// following returns a caller's contact whose peer follows "plain" and is in "group".
func following(limit int) *Contact {
	return &Contact{Key: "given", Endpoints: literals(1), Terms: &Terms{
		Follows: []string{"plain"}, Groups: []string{"group"}, Max: limit,
		Combine: func(configured *Contact) *Contact {
			return &Contact{Key: configured.Key, Endpoints: literals(1), Data: "combined"}
		},
	}}
}

func (s *scene) askOnTerms(c *Contact) *call { return s.submit(Waiter{Peer: "tagged", Contact: c}) }

func TestFollowerDialsItsLeadersAddressesAsTheyChange(t *testing.T) {
	s, given := newScene(t), following(0)
	s.SetPeer("group", PeerConfig{Contact: &Contact{Key: "never", Endpoints: literals(1)}})
	dialled := func() *Contact {
		c := s.askOnTerms(given).granted()
		defer c.release()
		return c.Conn.Contact()
	}
	equal(s, "with no settings", dialled(), given)
	s.SetPeer("plain", PeerConfig{Contact: &Contact{Key: "configured", Endpoints: literals(1)}})
	equal(s, "the key", dialled().Key, "configured")
	equal(s, "the data", dialled().Data, any("combined"))
	equal(s, "the contact to give again", s.ContactOf("tagged"), given)
	s.SetPeer("tagged", PeerConfig{Contact: &Contact{Key: "own", Endpoints: literals(1)}})
	equal(s, "its own comes first", dialled().Key, "own")
	s.RemovePeer("tagged")
	equal(s, "without its own", dialled().Key, "configured")
	s.RemovePeer("plain")
	equal(s, "with none left", dialled(), given)
	equal(s, "connections", len(s.lines("connect")), 5)
}

func TestFollowerTakesTheLowerOfItsTwoLimits(t *testing.T) {
	for _, limits := range []struct{ terms, leader, pool, want int }{{2, 0, 0, 2}, {2, 3, 0, 2}, {3, 2, 1, 2}, {3, 0, 1, 1}, {0, 4, 0, 4}} {
		s, given := newScene(t, perPeer(limits.pool)), following(limits.terms)
		s.SetPeer("group", PeerConfig{Max: limits.leader})
		for range 6 {
			s.askOnTerms(given)
		}
		s.run(sec)
		equal(s, "connections", len(s.lines("connect")), limits.want)
	}
}

func TestLeadersPauseReachesItsFollowers(t *testing.T) {
	for _, leader := range []string{"plain", "group"} {
		s, given := newScene(t), following(1)
		s.SetPeer(leader, PeerConfig{Paused: true})
		s.askOnTerms(given).failsWith(ErrPaused)
		s.Resume(leader)
		held, waiting := s.askOnTerms(given).granted(), s.askOnTerms(given)
		s.Clear(leader, true, false)
		s.settle()
		waiting.failsWith(ErrPaused)
		held.release()
		s.expect("close", "10ms close tagged#1 cleared")
		s.Resume(leader)
		s.askOnTerms(given).granted()
	}
}

func TestResumingALeaderEndsAFollowersPauseOnFailure(t *testing.T) {
	s, given := newScene(t), following(0)
	s.SetPeer("plain", PeerConfig{PauseOnFailure: true})
	s.host("tagged").addrs = []outcome{refusing}
	s.askOnTerms(given).failsWith(errRefused)
	s.host("tagged").addrs = []outcome{healthy}
	s.askOnTerms(given).failsWith(ErrPaused)
	s.Resume("plain")
	s.askOnTerms(given).granted()
}

func TestLeadersMinimumWarmsTheFollowerInstead(t *testing.T) {
	s, given := newScene(t), following(0)
	s.SetPeer("plain", PeerConfig{Min: 2})
	s.run(sec)
	s.start()
	s.askOnTerms(given).granted().release()
	s.run(sec)
	s.expect("connect close", "0s close plain#1 cleared", "0s close plain#2 cleared", "0s connect tagged#3", "0s connect tagged#4")

	s.start()
	s.CloseIdle("group")
	s.run(sec)
	s.askOnTerms(given).granted()
	s.expect("connect close", "0s close tagged#3 cleared", "0s close tagged#4 cleared", "1s connect tagged#5", "1s connect tagged#6")
}

func TestCloseIdleSparesLeasesAndOtherPeers(t *testing.T) {
	s, given := newScene(t), following(0)
	held := s.askOnTerms(given).granted()
	s.askOnTerms(given).granted().release()
	s.use("other")
	s.start()
	s.CloseIdle("group")
	held.release()
	s.expect("close", "0s close tagged#2 cleared")
}

func TestForgottenFollowerLeavesNothingBehind(t *testing.T) {
	s := newScene(t, func(c *Config) { c.ContactCache = 0 })
	s.askOnTerms(following(0)).granted().discard()
	s.run(time.Hour)
	equal(s, "peers", len(s.peers.byName), 0)
	equal(s, "leaders", len(s.peers.groups), 0)
}

func TestASharedConnectionThatNobodyNeededCloses(t *testing.T) {
	for least, want := range map[int]int{0: 1, 2: 0} {
		s, given := newScene(t), following(0)
		s.SetPeer("plain", PeerConfig{Min: least})
		s.host("tagged").maxLeases = 10
		first, second := s.askOnTerms(given), s.askOnTerms(given)
		first.granted().release()
		second.granted().release()
		s.start()
		s.run(time.Hour)
		equal(s, "closes", len(s.lines("close")), want)
		equal(s, "open", s.peers.byName["tagged"].count.established, 2-want)
	}
}
