package pool

import (
	"testing"
	"time"
)

// idleConn leaves an idle connection to peer.
func (s *scene) idleConn(peer string) *Conn {
	lease := s.lease(peer)
	lease.release()
	return lease.Conn
}

func TestFavoredConnectionsGoAfterPlainOnesAndBeforePunched(t *testing.T) {
	s := newScene(t, slots(4))
	s.SetPunched(s.idleConn("punched"), true)
	s.SetFavored(s.idleConn("favored"), true)
	former := s.idleConn("former")
	s.SetFavored(former, true)
	s.use("plain")
	s.SetFavored(former, false)
	s.start()
	for _, peer := range []string{"w", "x", "y"} {
		s.lease(peer)
	}
	s.ask("z")
	s.run(sec)
	s.expect("close", "0s close plain#4 evicted", "10ms close former#3 evicted", "20ms close favored#2 evicted")
}

func TestFavoredConnectionOutranksABusierOneUnderBalanced(t *testing.T) {
	s := newScene(t, slots(2), balanced)
	s.SetFavored(s.idleConn("favored"), true)
	s.use("plain", "plain", "plain")
	s.start()
	s.lease("x")
	s.expect("close", "0s close plain#2 evicted")
}

func TestIdleTimeoutFollowsAChangeOfStanding(t *testing.T) {
	s := newScene(t, func(c *Config) { c.IdleTimeout = sec })
	favored, punched := s.idleConn("favored"), s.idleConn("punched")
	s.SetFavored(favored, true)
	s.SetPunched(punched, true)
	s.start()
	s.run(time.Minute)
	s.SetFavored(favored, false)
	s.SetPunched(punched, false)
	s.run(sec)
	s.expect("close", "1m0s close favored#1 idle_timeout", "1m0s close punched#2 idle_timeout")
}

func TestChatterDelaysNoEviction(t *testing.T) {
	s := newScene(t, slots(1))
	s.host("chatty").maxLeases, s.host("chatty").chatty = 8, true
	chatty := s.idleConn("chatty")
	s.start()
	for range 10 {
		s.run(100 * ms)
		s.Traffic(chatty)
	}
	s.lease("new")
	s.expect("close", "1s close chatty#1 evicted")
}
