package pool

import "time"

const (
	// goodbyeQuiet is how long a goodbye waits for more, once the other end has had
	// its half-close. It is twice the round trip to the far side of the world.
	goodbyeQuiet = time.Second
	// longestGoodbye ends one with a peer that ignores the half-close and keeps sending.
	longestGoodbye = 5 * time.Second
	// flushWait is how long a new connection waits for a victim that is flushing. It
	// outlasts a flush that stalls and a goodbye that gets no answer.
	flushWait = 3 * time.Second
	// longestFlushWait bounds that wait, which grows while earlier victims are still flushing.
	longestFlushWait = 15 * time.Second
)

// An ending is what decides how a connection closes, and how far that has come.
//
// A goodbye is the first part of the closing state. The connection is half-closed
// and gets no checkout, but its data is still delivered.
type ending struct {
	watched, hungUp bool
	// cut says that what the connection holds, in either direction, may be dropped.
	cut       bool
	inGoodbye bool
	// goodbyeEnds is 0 until the half-close has been flushed.
	goodbyeEnds   time.Duration
	flushingSince time.Duration
}

func (e *ending) noteReason(reason Reason) {
	switch reason {
	case ReasonHungUp:
		e.hungUp = true
	case ReasonIOError, ReasonSocketClosed, ReasonDiscarded, ReasonInterrupted:
		e.cut = true
	}
}

// closeSockets runs when c has entered the closing state from the given one.
func (pl *Pool) closeSockets(c *Conn, from state, reason Reason) {
	c.noteReason(reason)
	c.cut = c.cut || !from.established() || c.leases > 0 && !c.reclaimed
	c.readable = c.readable || from == stateReadable
	if c.cut || !c.watched || c.leases > 0 || c.hungUp && !c.readable {
		pl.do(Action{Op: OpClose, Conn: c, Gentle: !c.cut})
		return
	}
	c.inGoodbye = true
	pl.do(Action{Op: OpGoodbye, Conn: c})
	pl.Flushing(c)
	pl.continueGoodbye(c)
}

// continueGoodbye runs after each change to a connection that is in its goodbye.
func (pl *Pool) continueGoodbye(c *Conn) {
	pl.timers.Remove(&c.timer)
	overdue := pl.reached(c.goodbyeEnds)
	switch {
	case c.leases > 0:
	case c.cut:
		pl.endGoodbye(c)
	case c.inList.list != nil: // it waits for room in the application's channel
	case c.readable && (c.hungUp || !overdue):
		pl.readable.push(&c.inList, c)
	case c.hungUp, overdue:
		pl.endGoodbye(c)
	case c.goodbyeEnds != 0:
		pl.arm(&c.timer, pl.now+goodbyeQuiet, c.goodbyeEnds)
	}
}

func (pl *Pool) endGoodbye(c *Conn) {
	c.inGoodbye = false
	c.inList.unlink()
	pl.timers.Remove(&c.timer)
	pl.do(Action{Op: OpClose, Conn: c, Gentle: !c.cut && c.leases == 0})
}

// Flushing says that c, which is closing, waits for its data to arrive. Whoever
// is to get its slot then waits longer before it evicts another connection.
func (pl *Pool) Flushing(c *Conn) {
	next := c.slotFor
	if c.state != stateClosing || c.inTier.list != nil || next == nil || next.state != stateReserving {
		return
	}
	c.flushingSince = pl.now
	pl.slowVictims.push(&c.inTier, c)
	// Each wait is as long as all those before it, so evictions grow ever rarer.
	wait := pl.now - pl.slowVictims.first().flushingSince
	pl.arm(&next.timer, pl.now+min(max(wait, flushWait), longestFlushWait))
}

// Flushed answers [OpGoodbye]. arrived says that the other end has acknowledged
// all that was written; otherwise it has stopped making progress.
func (pl *Pool) Flushed(c *Conn, arrived bool) {
	if !c.inGoodbye {
		return
	}
	c.goodbyeEnds = max(pl.now, 1)
	if arrived {
		c.goodbyeEnds += longestGoodbye
	}
	pl.continueGoodbye(c)
}

// takeOverPromise returns who gets a slot that has just come free: the first connection
// that still waits for a flushing victim, which then owes it nothing.
func (pl *Pool) takeOverPromise() *Conn {
	if pl.owed == 0 || pl.open >= pl.cfg.MaxConnections {
		return nil
	}
	for victim := range pl.slowVictims.all() {
		if next := victim.slotFor; next.state == stateReserving && !next.try.replacesInbound {
			victim.slotFor = nil
			victim.inTier.unlink()
			return next
		}
	}
	return nil
}
