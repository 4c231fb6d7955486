package pool

import "time"

// simStock is a connection's state while the simulated driver lends it by itself.
type simStock struct {
	since, idleSince time.Duration
	leases           int
}

// maybeStock offers the pool to keep c, whose lease has just ended.
func (s *sim) maybeStock(c *simConn, release func()) bool {
	if !s.chance(s.stocking) {
		return false
	}
	// Few random runs have a peer that gets hot unaided.
	c.peer.heat.quickLeases = hotLeases
	// The simulation needs every event, and so would never have anything stocked.
	s.pl.report.detail = DetailLifecycle
	agreed := s.pl.Stock(c.Conn)
	if s.pl.report.detail = DetailCheckouts; !agreed {
		return false
	}
	s.tracef("stock %d", c.id)
	stock := &simStock{since: s.now}
	c.stock, c.usedUnseen = stock, true
	var giveBack func()
	giveBack = func() {
		if c.stock != stock {
			release()
			return
		}
		stock.idleSince = max(s.now, 1)
		s.after(s.upTo(stockTime), func() {
			if c.stock == stock && c.stocking == stocked {
				stock.idleSince = 0
				stock.leases++
				c.timesUsed++
				s.leases++
				s.after(s.upTo(oneOf(s, stockTime, s.hold)), giveBack)
			}
		})
	}
	giveBack()
	return true
}

func (s *sim) recall(c *simConn) {
	stock := c.stock
	if stock == nil {
		s.failf("connection %d is recalled, but is not stocked", c.id)
	}
	c.stock, c.floor = nil, s.pl.victims.all.Floor()
	s.pl.Recalled(c.Conn, stock.leases, stock.idleSince)
}

// recallAll is what a driver does before it changes settings.
func (s *sim) recallAll() {
	s.pl.RecallAll()
	s.settle()
}

func (s *sim) checkStock() {
	unreported, mayDial := 0, false
	if k := s.pl.classes.queues.waiting.First(); k != nil {
		g := k.dials
		mayDial = g.main().Contenders() > 0 && g.hasPermit() && !k.full() && !k.atMax() && !s.pl.exhaustion.active() && !s.pl.heldBack(g.main().Senior())
	}
	for _, c := range s.conns {
		if c.stock == nil {
			continue
		}
		unreported += c.stock.leases
		olderVictim := s.anyConn(func(v *simConn) bool { return v.idleDirect() && v.idleSince < c.stock.since })
		switch {
		case c.owner.waiting > 0:
			s.failf("connection %d is stocked while its peer has a waiter", c.id)
		case c.barred || s.closed || c.phase != established:
			s.failf("connection %d is stocked, but is spoilt or cleared", c.id)
		case c.peer.isPaused() || c.peer.class.own.MinInterval > 0:
			s.failf("connection %d is stocked, but its peer is paused or has a min_interval", c.id)
		case s.now > c.stock.since+stockTime:
			s.failf("connection %d has been stocked since %v", c.id, c.stock.since)
		case s.pl.slots.open == s.cfg.MaxConnections && mayDial && !olderVictim:
			s.failf("connection %d is stocked while its slot may be wanted", c.id)
		}
	}
	if counted := int(s.pl.report.totals.Checkouts); counted+unreported != s.leases {
		s.failf("counters: %d checkouts and %d unreported, of %d", counted, unreported, s.leases)
	}
}
