package pool

import "testing"

// heatAndHold returns a lease whose release would make its peer hot.
func (s *scene) heatAndHold(lease func() *call) *call {
	s.t.Helper()
	for range hotLeases - 1 {
		c := lease()
		equal(s, "stocked early", s.Stock(c.Conn), false)
		c.release()
	}
	return lease()
}

func TestWhatKeepsAHotPeersConnectionFromTheStock(t *testing.T) {
	for name, change := range map[string]func(*scene){
		"nothing":              func(*scene) {},
		"its pause":            func(s *scene) { s.SetPeer("tagged", PeerConfig{Paused: true}) },
		"its leader's pause":   func(s *scene) { s.SetPeer("plain", PeerConfig{Paused: true}) },
		"its group's pause":    func(s *scene) { s.SetPeer("group", PeerConfig{Paused: true}) },
		"a short idle timeout": func(s *scene) { s.reconfigure(idleTimeout(stockTime / 2)) },
		"leak_after":           func(s *scene) { s.reconfigure(func(c *Config) { c.LeakAfter = sec }) },
		"a lease that is still tracked": func(s *scene) {
			s.reconfigure(func(c *Config) { c.LeakAfter = sec })
			s.reconfigure(func(c *Config) { c.LeakAfter = 0 })
		},
		"another peer's wait for a slot": func(s *scene) { s.ask("other") },
	} {
		t.Run(name, func(t *testing.T) {
			s, given := newScene(t, slots(1)), following(0)
			c := s.heatAndHold(func() *call { return s.askOnTerms(given).granted() })
			change(s)
			equal(s, "stocked", s.Stock(c.Conn), name == "nothing")
		})
	}
}

// At max_inbound an arrival chooses its victim although the pool is not full.
func TestAcceptedConnectionIsNotStocked(t *testing.T) {
	s := newScene(t)
	s.arrive("a")
	s.run(ms)
	c := s.heatAndHold(func() *call { return s.lease("a") })
	equal(s, "accepted", c.Conn.accepted(), true)
	equal(s, "stocked", s.Stock(c.Conn), false)
}

// keepStocked stocks peer's connection again as soon as it has been recalled.
func (s *scene) keepStocked(peer string, until func() bool) {
	for range 1000 {
		if until() {
			return
		}
		if p := s.peers.byName[peer]; p != nil && p.idle.Len() > 0 {
			s.stock(peer)
		}
		s.run(ms)
	}
	s.t.Fatal("a second has passed")
}

func TestStockGivesASlotToATrysNextAddress(t *testing.T) {
	s := newScene(t, slots(2))
	s.use("hot")
	s.host("a").addrs = []outcome{silent, healthy}
	a := s.ask("a")
	s.keepStocked("hot", func() bool { return !a.waiter.Waiting() })
	a.granted()
}

func TestStockGivesASlotToAPunch(t *testing.T) {
	s := newScene(t, slots(2))
	s.use("hot")
	s.host("a").punched, s.host("a").addrs = true, []outcome{silent}
	s.stock("hot")
	s.ask("a")
	s.keepStocked("hot", func() bool { return s.Stats().EvictedDirect == 1 })
}

func TestStockIsShedWhenDescriptorsRunOut(t *testing.T) {
	s := newScene(t)
	s.stock("hot")
	s.host("a").addrs[0] = outcome{err: errLocal, fault: FaultDescriptors}
	s.start()
	s.ask("a")
	s.run(stockTime - 1)
	s.expect("recall", "0s recall hot#1")
	equal(s, "shed", s.Stats().ClosesByReason["shed"], 1)
}

func TestStockThatFillsAClassDoesNotBarAnotherPeersIdleConnection(t *testing.T) {
	s := newScene(t, slots(20))
	s.DeclareClass("other")
	hot := names("hot", 18)
	s.use(append(hot, "cold")...)
	for _, peer := range hot {
		s.stock(peer)
	}
	equal(s, "the class looks full", s.Available("cold") == nil, true)
	s.Recall("cold")
	s.settle()
	equal(s, "a connection is ready", s.Available("cold") != nil, true)
}

func TestANewRuleRecallsTheStockThatItConcerns(t *testing.T) {
	for name, change := range map[string]func(*scene, *Conn){
		"a short idle timeout": func(s *scene, c *Conn) { s.SetIdleTimeout(c, ms) },
		"another class":        func(s *scene, c *Conn) { s.moveToClass(c.peer, s.classNamed("slow")) },
		"a contact's terms": func(s *scene, c *Conn) {
			given := s.host("hot").contact()
			given.Terms = &Terms{Max: 1}
			s.supply(c.peer, given)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			c := s.stock("hot")
			s.start()
			change(s, c)
			s.expect("recall", "0s recall hot#1")
		})
	}
}
