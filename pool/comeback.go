package pool

import "time"

// A caller in a loop releases and then checks out again. In between its connection
// is idle, and a full pool would evict it every time. A peer that has lost a
// connection in this way is expected back: its idle connection is kept from eviction
// for a moment. That ends the first time that no checkout comes.

func (p *peer) comebackTime() time.Duration { return max(p.dialTook/comebackPart, minComeback) }

// noteComeback runs when a checkout of p has to wait.
func (pl *Pool) noteComeback(p *peer) {
	if p.evictedAt != 0 && pl.now-p.evictedAt <= p.comebackTime() {
		p.comesBack = true
	}
}

// awaitComeback treats c, which is idle, as if its next waiter had come already.
func (pl *Pool) awaitComeback(c *Conn) {
	if pl.yield(c, 1); c.inTier.list == &pl.idleDirect {
		pl.awaited.push(&c.inAwaited, c)
		pl.armAge(c)
	}
}

// comebackEnds returns when c stops being awaited, or 0.
func (c *Conn) comebackEnds() time.Duration {
	if c.inAwaited.list == nil {
		return 0
	}
	return c.idleSince + c.peer.comebackTime()
}

func (pl *Pool) stopAwaiting(c *Conn) {
	c.inAwaited.unlink()
	c.peer.comesBack, pl.unsettled = false, true
}
