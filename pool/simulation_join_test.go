package pool

func (s *sim) askToJoin(w *Waiter, p *simPeer) {
	contact := *s.contactFor(p)
	contact.Joins = true
	w.Dedicated, w.Contact = true, &contact
}

func (c *simConn) joining() bool { return c.dedicated && c.contact != nil && c.contact.Joins }

// useOwnConnection does what the holder of an earlier lease on c may do at any time.
func (s *sim) useOwnConnection(c *simConn) {
	if c.timesUsed == 0 || c.dedicated {
		return
	}
	switch on := s.chance(50); s.pick(3) {
	case 0:
		s.tracef("lease %d again", c.id)
		w := &simWaiter{Waiter: &Waiter{Peer: c.Peer()}, peer: c.owner, arrived: s.now, deadline: never, again: true}
		if w.Data = w; s.pl.LeaseAgain(c.Conn, w.Waiter) {
			s.waiters = append(s.waiters, w)
		}
	case 1:
		if c.closeReason == ReasonMaxLifetime {
			return // it would still close for that, which no punched one does
		}
		s.tracef("%d is punched: %t", c.id, on)
		s.changeStanding(c, &c.link.Punched, on)
		s.pl.SetPunched(c.Conn, on)
	default:
		s.tracef("%d is favored: %t", c.id, on)
		s.changeStanding(c, &c.favored, on)
		s.pl.SetFavored(c.Conn, on)
	}
}

func (s *sim) changeStanding(c *simConn, flag *bool, to bool) {
	if c.phase == established && *flag != to {
		*flag, c.floor, c.usedUnseen = to, s.pl.victims.all.Floor(), true
	}
}

// goesBefore reports whether c must be evicted before v, if both are candidates of one kind.
func (s *sim) goesBefore(c, v *simConn) bool {
	if !c.link.Punched && !v.link.Punched && c.favored != v.favored {
		return v.favored
	}
	return s.ordered(c, v) && c.lastUse < v.lastUse
}
