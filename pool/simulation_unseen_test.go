package pool

// vacant reports whether nobody uses a lease on c, and it has no data to deliver.
func (c *simConn) vacant() bool {
	return c.idle() || c.phase == established && c.held > 0 && c.parked == c.held
}

// stalledGreeting reports whether c is an inbound handshake that may be displaced.
func (c *simConn) stalledGreeting() bool {
	return c.accepted() && c.phase == handshaking && c.try != nil && c.protectedUntil == 0
}

// ordered reports whether releases alone decide the order of a and b. Scenes test the other uses.
func (s *sim) ordered(a, b *simConn) bool {
	byRelease := func(c *simConn) bool {
		return (c.owner == nil || c.owner.terms == nil) && !c.usedUnseen && c.followUp.inARow == 0 && (c.timesUsed > 0 || !c.accepted())
	}
	return s.preferred == 0 && byRelease(a) && byRelease(b)
}

// maybePark parks some leases soon after they begin, and returns what undoes that.
func (s *sim) maybePark(c *simConn, l *Lease) (unpark func()) {
	parked, ended := false, false
	if s.chance(s.parking) {
		s.after(s.upTo(s.hold/4), func() {
			if parked = !ended; parked {
				s.tracef("park %d", c.id)
				c.parked++
				c.usedUnseen = true
				s.pl.Park(c.Conn, l)
			}
		})
	}
	return func() {
		if ended = true; parked {
			c.parked--
			s.pl.Unpark(c.Conn, l)
		}
	}
}

func (s *sim) reclaim(c *simConn) {
	if c.phase == established && !c.vacant() {
		s.failf("connection %d is reclaimed while it is in use", c.id)
	}
	if c.accepted() && c.timesUsed == 0 && s.now-c.startedAt < firstChance && c.unseen.reclaimFor == ReasonEvicted {
		s.failf("connection %d is reclaimed before it has had its chance", c.id)
	}
	s.reclaiming, c.usedUnseen, c.reclaimed = true, true, s.chance(70)
	s.pl.Reclaimed(c.Conn, useOf(c.reclaimed))
}

func (s *sim) look(c *simConn) {
	if c.phase == handshaking {
		if s.chance(30) {
			s.pl.Traffic(c.Conn)
		}
		return
	}
	if !s.calm && (c.link.MaxLeases > 1 || c.parked > 0) && s.chance(50) {
		c.usedUnseen = true
		s.pl.Traffic(c.Conn)
	}
}
