package pool

import "testing"

func (s *scene) askNew(peer string) *call {
	contact := s.host(peer).contact()
	contact.Joins = true
	return s.submit(Waiter{Peer: peer, Dedicated: true, Contact: contact})
}

func (s *scene) leaseAgain(c *Conn) (again *call, ok bool) {
	again = &call{s: s, waiter: Waiter{Peer: c.Peer()}}
	again.waiter.Data = func(a Action) { again.Action = a }
	ok = s.LeaseAgain(c, &again.waiter)
	s.settle()
	return again, ok
}

func TestNewConnectionIsDialledBesideAnIdleOneAndJoinsItsPeer(t *testing.T) {
	s := newScene(t)
	s.use("a")
	s.start()
	s.askNew("a").granted().release()
	s.use("a")
	s.expect("connect grant close", "0s connect a#2", "10ms grant a#2", "10ms grant a#2")
	equal(s, "peers", s.peers.all.Len(), 1)
}

func TestNewConnectionHasOneTryThatEndsWithItsCheckout(t *testing.T) {
	s := newScene(t)
	s.host("broken").handshake.err = errRefused
	s.askNew("broken").failsWith(errRefused)
	s.host("silent").addrs[0] = silent
	s.start()
	s.Cancel(&s.askNew("silent").waiter, errCancelled)
	s.run(sec)
	s.expect("connect close", "0s connect silent#2", "0s close silent#2 abandoned")
	equal(s, "peers", s.peers.all.Len(), 0)
}

func TestNewConnectionKeepsToItsPeersLimitAndPause(t *testing.T) {
	s := newScene(t, perPeer(1))
	first, second := s.askNew("a"), s.askNew("a")
	first.granted()
	second.failsWith(ErrOverloaded)
	s.Clear("b", true, false)
	s.start()
	s.askNew("a").failsWith(ErrOverloaded)
	s.askNew("b").failsWith(ErrPaused)
	s.expect("connect")
}

func TestNewConnectionsDialSparesAPunchedOne(t *testing.T) {
	s := newScene(t, slots(2))
	s.adoptPunched("p")
	s.start()
	first := s.askNew("a")
	s.askNew("b")
	first.granted().release()
	s.expect("close", "10ms close a#2 evicted")
}

func TestLeaseAgainHoldsThatVeryConnection(t *testing.T) {
	s := newScene(t, slots(2))
	s.host("a").maxLeases = 2
	older, newer := s.askNew("a").granted(), s.askNew("a").granted()
	older.release()
	newer.release()
	s.start()
	s.leaseAgain(older.Conn)
	s.leaseAgain(older.Conn)
	exclusive := s.lease("b")
	exclusive.release()
	for why, c := range map[string]*Conn{"full": older.Conn, "evicted": newer.Conn, "not shared": exclusive.Conn} {
		_, ok := s.leaseAgain(c)
		equal(s, "leased although "+why, ok, false)
	}
	s.expect("grant close", "0s grant a#1", "0s grant a#1", "0s close a#2 evicted", "10ms grant b#3")
}

func TestNewConnectionCannotJoinWithoutItsPeersHandshake(t *testing.T) {
	s := newScene(t)
	secured := s.host("a").contact()
	secured.Hooks = HookHandshake
	s.submit(Waiter{Peer: "a", Contact: secured}).granted()
	s.askNew("a").failsWith(errJoinLacksHook)
}
