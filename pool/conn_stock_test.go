package pool

import (
	"testing"
	"time"
)

// stock leases a connection to peer until the pool leaves it with the driver. The
// rig then says, when it is recalled, that it lent it ten times.
func (s *scene) stock(peer string) *Conn {
	s.t.Helper()
	for range 2 * hotLeases {
		c := s.lease(peer)
		if s.Stock(c.Conn) {
			c.Conn.Data.(*socket).stockedAt = s.clock.Now
			return c.Conn
		}
		c.release()
	}
	s.t.Fatalf("%s never gets hot", peer)
	return nil
}

func TestOnlyAHotPeerIsStocked(t *testing.T) {
	s := newScene(t)
	for range 2 * hotLeases {
		c := s.lease("a")
		equal(s, "stocked", s.Stock(c.Conn), false)
		c.release()
		s.run(stockTime + 1)
	}
	s.stock("a")
}

func TestStockComesBackInTimeToExpire(t *testing.T) {
	s := newScene(t, idleTimeout(sec))
	s.stock("a")
	s.start()
	s.run(time.Hour)
	s.expect("recall close", "20ms recall a#1", "1s close a#1 idle_timeout")
	equal(s, "checkouts", s.Stats().Checkouts, hotLeases+10)
}

func TestStockIsEvictedInItsTrueOrder(t *testing.T) {
	s := newScene(t, slots(3))
	s.use("b", "old")
	s.run(ms)
	s.stock("a")
	s.run(ms)
	s.use("b")
	s.start()
	s.ask("c")
	s.ask("d")
	s.expect("recall close", "0s close old#2 evicted", "0s recall a#3", "0s close a#3 evicted")
}

func TestStockIsRecalledBeforeItIsRetired(t *testing.T) {
	for want, retire := range map[string]func(*scene, *Conn){
		"hung_up":     func(s *scene, c *Conn) { s.Spoil(c, ReasonHungUp, nil) },
		"cleared":     func(s *scene, _ *Conn) { s.Clear("a", false, false) },
		"interrupted": func(s *scene, _ *Conn) { s.Clear("a", false, true) },
		"pool_closed": func(s *scene, _ *Conn) { s.Drain() },
	} {
		s := newScene(t)
		c := s.stock("a")
		s.start()
		retire(s, c)
		s.expect("recall close", "0s recall a#1", "0s close a#1 "+want)
	}
}
