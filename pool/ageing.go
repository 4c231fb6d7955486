package pool

import "time"

// lifetimeJitter is the largest part of max_lifetime that a connection loses,
// so that connections opened together do not close together.
const lifetimeJitter = 0.2

func (pl *Pool) startAgeing(c *Conn) {
	c.lifeShare = 1 - lifetimeJitter*pl.rng.Float32()
	c.lastKeepAlive = pl.now
	pl.armAge(c)
}

func (pl *Pool) lifetimeEnds(c *Conn) time.Duration {
	if pl.cfg.MaxLifetime == 0 || c.punched || c.dedicated() || c.closeReason != ReasonNone {
		return 0
	}
	return c.readyAt + max(time.Duration(float64(pl.cfg.MaxLifetime)*float64(c.lifeShare)), 1)
}

func (pl *Pool) idleEnds(c *Conn) time.Duration {
	p, timeout := c.peer, pl.cfg.IdleTimeout
	if c.punched || p.settings.Pinned || p.established <= p.settings.Min {
		timeout = 0
	}
	if timeout = earliest(timeout, c.idleTimeout); c.state != stateIdle || timeout > never-c.idleSince-1 {
		return 0
	}
	return c.idleSince + timeout
}

// keepAliveDue is for punched datagram sockets, which have no keep-alive in the kernel.
func (pl *Pool) keepAliveDue(c *Conn) time.Duration {
	if pl.cfg.KeepAlive == 0 || !c.dialled() || !c.contact.Punched || !c.contact.Datagram {
		return 0
	}
	return c.lastKeepAlive + pl.cfg.KeepAlive
}

func (pl *Pool) armAge(c *Conn) {
	pl.arm(&c.timer, pl.lifetimeEnds(c), pl.idleEnds(c), c.comebackEnds(), pl.spareEnds(c), pl.keepAliveDue(c), c.protectedUntil, c.nextLook)
}

// armAgeIfSooner leaves an earlier timer alone, to be put right when it fires.
// That keeps the deadline queue out of a warm checkout and release.
func (pl *Pool) armAgeIfSooner(c *Conn) {
	at := earliest(pl.idleEnds(c), pl.spareEnds(c))
	if current, armed := c.timer.Deadline(); at != never && (!armed || at < current) {
		pl.timers.Set(&c.timer, at)
	}
}

func (pl *Pool) age(c *Conn) {
	if pl.reached(c.comebackEnds()) {
		pl.stopAwaiting(c)
	}
	if pl.reached(pl.keepAliveDue(c)) {
		c.lastKeepAlive = pl.now
		pl.do(Action{Op: OpKeepAlive, Conn: c})
	}
	pl.reviewUse(c)
	switch {
	case pl.reached(pl.spareEnds(c)):
		pl.closeIfUnused(c, ReasonDuplicate)
	case pl.reached(pl.idleEnds(c)):
		pl.closeIfUnused(c, ReasonIdleTimeout)
	case !pl.reached(pl.lifetimeEnds(c)):
	case c.state == stateReadable:
		pl.condemn(c, ReasonMaxLifetime, nil)
	default:
		pl.Spoil(c, ReasonMaxLifetime, nil)
	}
	if c.state.established() && c.reclaimFor == ReasonNone {
		pl.armAge(c)
	}
}
