package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/clock"
)

// SetIdleTimeout replaces c's [Link.IdleTimeout].
func (pl *Pool) SetIdleTimeout(c *Conn, d time.Duration) {
	if c.idleTimeout = max(d, 0); !c.outlastsStock() {
		pl.stock.recall(c)
	}
	if c.state.established() {
		c.armAge(pl.clock)
	}
}

func (c *Conn) lifetimeEnds() time.Duration {
	lifetime := c.peer.class.cfg.MaxLifetime
	if lifetime == 0 || c.punched || c.dedicated() || c.closeReason != ReasonNone {
		return 0
	}
	return c.readyAt + max(time.Duration(float64(lifetime)*(1-lifetimeJitter*float64(c.jitter)/256)), 1)
}

func (c *Conn) idleEnds() time.Duration {
	p, timeout := c.peer, c.peer.class.cfg.IdleTimeout
	if c.punched || c.favored || p.settings.Pinned || p.count.established <= p.settings.Min {
		timeout = 0
	}
	if timeout = clock.Earliest(timeout, c.idleTimeout); c.state != stateIdle || timeout > never-c.idleSince-1 {
		return 0
	}
	return c.idleSince + timeout
}

// keepAliveDue is for punched datagram sockets, which have no keep-alive in the kernel.
func (c *Conn) keepAliveDue() time.Duration {
	period := c.peer.class.cfg.KeepAlive
	if period == 0 || !c.dialled() || !c.contact.Punched || !c.contact.Datagram {
		return 0
	}
	return c.lastKeepAlive + period
}

// armAge sets the timer of an established connection.
func (c *Conn) armAge(clk *clock.Clock[expirer]) {
	clk.Arm(&c.timer, c.lifetimeEnds(), c.idleEnds(), c.duplicateEnds(), c.keepAliveDue(), c.protectedUntil, c.unseen.nextLook)
}

// armAgeIfSooner leaves an earlier timer alone, to be put right when it fires.
// That keeps the btree out of a warm checkout and release.
func (c *Conn) armAgeIfSooner(clk *clock.Clock[expirer]) {
	current, _ := c.timer.Key()
	clk.Arm(&c.timer, current, c.idleEnds(), c.duplicateEnds())
}

// age runs when the timer of an established connection fires.
func (pl *Pool) age(c *Conn) {
	reached := pl.clock.Reached
	if reached(c.keepAliveDue()) {
		c.lastKeepAlive = pl.clock.Now
		pl.out.add(Action{Op: OpKeepAlive, Conn: c})
	}
	if reached(c.unseen.nextLook) {
		pl.look(c)
	}
	if reached(c.protectedUntil) {
		pl.protectionExpired(c)
	}
	switch {
	case reached(c.duplicateEnds()):
		pl.closeIfUnused(c, ReasonDuplicate)
	case reached(c.idleEnds()):
		pl.closeIfUnused(c, ReasonIdleTimeout)
	case !reached(c.lifetimeEnds()):
	case c.state == stateReadable:
		pl.condemn(c, ReasonMaxLifetime, nil)
	default:
		pl.Spoil(c, ReasonMaxLifetime, nil)
	}
	if c.state.established() && !c.reclaiming() {
		c.armAge(pl.clock)
	}
}
