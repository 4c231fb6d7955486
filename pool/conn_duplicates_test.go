package pool

import "testing"

// crossDials leaves "a" with a dialled connection and then a preferred accepted one.
func crossDials(s *scene, maxLeases int) (spare *call) {
	s.host("a").maxLeases = maxLeases
	spare = s.lease("a")
	s.host("a").handshake = silent
	s.arrive("a")
	s.Established(s.conns.all.Last(), Link{Peer: "a", Preferred: true, MaxLeases: maxLeases})
	s.start()
	return spare
}

func TestSpareIsTheLastChoiceAndClosesOnceItIsQuiet(t *testing.T) {
	s := newScene(t)
	crossDials(s, 1).release()
	s.run(500 * ms)
	s.lease("a")
	s.use("a")
	s.run(sec)
	s.expect("grant close connect", "500ms grant a#2", "500ms grant a#1", "1.25s close a#1 duplicate")
}

func TestSpareAboveThePeersLimitDrainsThoughCheckoutsWait(t *testing.T) {
	s := newScene(t, perPeer(1))
	spare := crossDials(s, 1)
	s.askMany("a", 2)
	spare.release()
	s.run(sec)
	s.expect("grant close", "0s grant a#2", "750ms close a#1 duplicate")
}

func TestSharedSpareStaysWhileItCarriesTraffic(t *testing.T) {
	s := newScene(t)
	spare := crossDials(s, 8)
	s.lease("a")
	spare.release()
	for range 4 {
		s.run(500 * ms)
		s.Traffic(spare.Conn)
	}
	s.run(sec)
	s.expect("grant close", "0s grant a#2", "2.75s close a#1 duplicate")
}

func TestSpareServesAgainWhenThePreferredConnectionIsLost(t *testing.T) {
	s := newScene(t, perPeer(1))
	crossDials(s, 1).release()
	preferred := s.lease("a")
	s.ask("a")
	preferred.discard()
	s.expect("grant connect", "0s grant a#2", "0s grant a#1")
}

func TestMaxPerPeerStillBoundsAcceptedConnections(t *testing.T) {
	s := newScene(t, perPeer(1))
	s.use("a")
	s.arrive("a", "a")
	s.expect("close", "10ms close a#3 over_limit")
}

// comeBack leaves "a" with a preferred connection, and a later one that it has dialled.
func comeBack(s *scene) (old *Conn) {
	s.host("a").handshake = silent
	for _, preferred := range []bool{true, false} {
		s.run(5 * sec)
		s.arrive("a")
		s.Established(s.conns.all.Last(), Link{Peer: "a", Preferred: preferred, Watched: true})
	}
	s.start()
	return s.conns.all.First()
}

func TestReturningPeerIsNotServedByItsOldPreferredConnection(t *testing.T) {
	s := newScene(t)
	comeBack(s)
	s.use("a")
	s.run(2 * sec)
	s.expect("grant goodbye", "0s grant a#2", "2s goodbye a#1")
}

func TestPreferredConnectionThatIsHeardFromIsPreferredAgain(t *testing.T) {
	s := newScene(t)
	s.Heard(comeBack(s))
	s.settle()
	s.use("a")
	s.run(2 * sec)
	s.expect("grant goodbye", "0s grant a#1", "750ms goodbye a#2")
}
