package pool

// turnIsOver reports whether c has served its own peer long enough for a
// release to go to another peer that needs a slot.
func (pl *Pool) turnIsOver(c *Conn) bool {
	others := pl.queued()
	if c.peer.queue == &pl.dialQueue {
		others--
	}
	if others == 0 || c.peer.settings.Pinned {
		return false
	}
	turn := pl.cfg.FairWait
	if pl.cfg.Balanced {
		turn = max(turn, c.cost)
	}
	return pl.now-c.readyAt >= turn
}

// yield offers the slot of c, which is idle although its own peer has waiters,
// to the first of the other peers. The eviction rules have the last word.
func (pl *Pool) yield(c *Conn) {
	pl.evictingFor = ReasonYielded
	pl.admitQueued(c.peer)
	pl.evictingFor = ReasonEvicted
	pl.advanceMarked()
}

// yieldShared stops new leases on c, which under steady load would never be
// idle, so that it closes when its present ones end.
func (pl *Pool) yieldShared(c *Conn) {
	since := pl.now
	if w := pl.adoptions.first(); w != nil {
		since = w.arrived
	} else if head := pl.dialQueue.first(c.peer); head != nil {
		since = head.queuedAt
	}
	if pl.now-since > pl.cfg.FairWait && pl.yielding < pl.queued() && pl.mayDrain(c) {
		pl.condemn(c, ReasonYielded, nil)
		pl.yielding++
	}
}

// mayDrain reports whether closing c would help the queue, and the tiers allow it.
func (pl *Pool) mayDrain(c *Conn) bool {
	return pl.dials < pl.cfg.MaxConnectingTotal && !pl.exhausted() &&
		(!c.punched || pl.cfg.Balanced || pl.direct == 0)
}
