package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/pool/internal/sample"
	"github.com/berth/berth/pool/internal/victims"
)

type evictionModel struct {
	// uses orders releases that share a time.
	uses int
	// reclaiming says that the pool has asked about a victim in this step, so that it chose before it could know.
	reclaiming bool
	// sacrificedAt is when punched_grace last gave up a connection.
	sacrificedAt time.Duration
}

func (s *sim) touch(c *simConn) {
	s.uses++
	c.lastUse = s.uses
}

func byLastUse(a, b *simConn) int { return cmp.Compare(a.lastUse, b.lastUse) }

func (c *simConn) evictable() bool {
	if c.followUp.inARow > 0 && int(c.leases) > c.held {
		return false // it was protected, until a lease that the simulation has yet to hear of
	}
	return c.vacant() && !c.pinned() && c.protectedUntil == 0 && c.unseen.reclaimFor == ReasonNone || c.reclaimed && c.phase != closing ||
		c.stalledGreeting()
}

func (c *simConn) idleDirect() bool  { return c.evictable() && !c.link.Punched }
func (c *simConn) idleInbound() bool { return c.idleDirect() && c.accepted() }
func (c *simConn) busyDirect() bool {
	return c.pause == nil && !c.link.Punched && !c.pinned() && (!c.dedicated || c.joining() || c.parked > 0)
}
func (c *simConn) waitedFor() bool { return c.dedicated || c.owner.waiting > 0 }
func (c *simConn) rank() victims.Score {
	return c.floor + victims.Worth(c.timesUsed, c.cost, c.favored)
}

// stalled goes by the pool's own finding, as the stall time is learnt.
func (c *simConn) stalled() bool { return c.try != nil && c.try.work.permit.Stalled() && !c.pinned() }

func (c *simConn) orphan() bool {
	return c.stalled() && !c.waitedFor() && c.peer.dials.First() == c.Conn
}

func (s *sim) anyConn(matches func(*simConn) bool) bool { return slices.ContainsFunc(s.conns, matches) }

func (s *sim) leastRecent(v *simConn, among func(*simConn) bool) bool {
	return among(v) && !s.anyConn(func(c *simConn) bool { return among(c) && s.goesBefore(c, v) })
}

// firstInPolicy reports whether a scan of every connection would choose v.
func (s *sim) firstInPolicy(v *simConn) bool {
	switch {
	case s.cfg.Balanced:
		return v.evictable() && !s.anyConn(func(c *simConn) bool { return c.evictable() && s.ordered(c, v) && c.rank() < v.rank() })
	case v.link.Punched:
		return s.leastRecent(v, (*simConn).evictable) && !s.anyConn((*simConn).idleDirect) && !s.anyConn((*simConn).orphan)
	}
	return s.leastRecent(v, (*simConn).idleDirect)
}

func (s *sim) firstInClass(v *simConn) bool {
	return v.evictable() && (s.cfg.Balanced || v.link.Punched ||
		s.leastRecent(v, func(c *simConn) bool {
			return c.idleDirect() && c.peer.class == v.peer.class && c.class == c.peer.class || c == v
		}))
}

func (s *sim) checkClose(v *simConn, reason Reason) {
	if v.reclaimed {
		return // it was checked when the pool asked
	}
	var right bool
	switch reason {
	case ReasonEvicted:
		right = s.rightToEvict(v)
	case ReasonYielded:
		drained := v.slotFor == nil && v.link.MaxLeases > 1
		right = drained || s.rightToEvict(v)
	case ReasonShed:
		right = s.leastRecent(v, (*simConn).idleDirect)
	case ReasonOverLimit:
		right = v.link.MaxLeases > 1 && v.held == 0 || s.overOwnLimit(v) || v.peer.class.own.Max > 0 && v.evictable() ||
			s.before.open > s.cfg.MaxConnections && s.firstInPolicy(v) ||
			max(s.before.inbound, s.pl.inbound.conns) > s.cfg.MaxInbound && s.leastRecent(v, (*simConn).idleInbound)
	case ReasonAbandoned, ReasonDisplaced:
		right = reason == ReasonAbandoned && v.slotFor == nil || s.rightToTakeTry(v, reason) || s.rightToEndHandshake(v)
	case ReasonDuplicate:
		right = v.idle() && !v.preferred && s.now-v.idleSince >= duplicateQuiet &&
			s.anyConn(func(c *simConn) bool { return c.owner == v.owner && c.preferred })
	case ReasonIdleTimeout:
		right = v.idle() && !v.pinned() && !v.link.Punched && s.now-v.idleSince >= s.cfg.IdleTimeout
	case ReasonMaxLifetime:
		right = v.held == 0 && !v.link.Punched
	default:
		right = v.held == 0 || reason == ReasonSocketClosed || reason == ReasonInterrupted || s.closed
	}
	if !right {
		s.failf("wrong victim: %d of %s closed as %v: %+v", v.id, v.Peer(), reason, *v)
	}
}

func (s *sim) overOwnLimit(v *simConn) bool {
	n := 0
	for c := range v.peer.conns.All() {
		if sc, _ := c.Data.(*simConn); sc == nil || sc.phase != closing {
			n++
		}
	}
	limit := s.limitOf(v.owner)
	return v.held == 0 && limit > 0 && n > limit
}

func (s *sim) rightToEvict(v *simConn) bool {
	switch {
	case v.slotFor == nil && v.flush != nil: // a quicker close has served its heir, earlier in this step
		return v.evictable()
	case v.slotFor == nil, v.accepted() && v.timesUsed == 0 && s.now-v.readyAt < firstChance:
		return false
	case s.reclaiming:
		return v.evictable()
	case !v.slotFor.accepted() && v.slotFor.try.replaces && v.slotFor.state == stateReserving:
		return v.peer.class == v.slotFor.peer.class && s.firstInClass(v)
	case v.slotFor.accepted() && v.link.Punched:
		return v.evictable() && !s.anyConn(func(c *simConn) bool { return c.accepted() && c.busyDirect() && c.slotFor != v.slotFor })
	case v.slotFor.accepted():
		return s.leastRecent(v, (*simConn).idleDirect) || s.leastRecent(v, (*simConn).idleInbound)
	case v.slotFor.state != stateReserving: // a running try's further socket
		return s.leastRecent(v, (*simConn).idleDirect)
	case len(s.waiters) == 0 || !s.firstInPolicy(v):
		return false
	case s.cfg.Balanced:
		return !s.ordered(v, v) || s.pl.victims.all.Floor() >= v.rank()
	case !v.link.Punched:
		return true
	}
	if !s.anyConn(func(c *simConn) bool { return c.busyDirect() && c.slotFor != v.slotFor }) {
		return true
	}
	since := s.now - s.sacrificedAt
	s.sacrificedAt = s.now
	return s.cfg.PunchedGrace > 0 && since >= s.cfg.PunchedGrace
}

// rightToEndHandshake allows a stalled inbound handshake to go, and a dial that shuts arrivals out.
func (s *sim) rightToEndHandshake(v *simConn) bool {
	if v.phase != handshaking {
		return false
	}
	if v.accepted() {
		return s.now-v.startedAt >= firstChance
	}
	return v.slotFor != nil && v.slotFor.accepted() && s.now-v.startedAt >= standoff/2 && !s.anyConn((*simConn).idleDirect)
}

func (s *sim) rightToTakeTry(v *simConn, reason Reason) bool {
	if !v.dialled() || v.phase >= established || s.now-v.startedAt < sample.MinStall || v.waitedFor() != (reason == ReasonDisplaced) ||
		v.waitedFor() && v.link.Punched {
		return false
	}
	if v.slotFor == nil && slices.ContainsFunc(s.waiters, func(w *simWaiter) bool { return w.peer == v.owner && w.arrived > v.startedAt }) {
		return true // it makes way for a fresh try of its own peer
	}
	forPermit := s.pl.classes.permits.Busy() >= s.cfg.MaxConnectingTotal
	if s.classed > 0 {
		return !v.pinned() // each class has its own order and its own limits
	}
	return !v.pinned() && !(v.waitedFor() && s.anyConn((*simConn).orphan)) && (forPermit || !s.anyConn((*simConn).idleDirect))
}
