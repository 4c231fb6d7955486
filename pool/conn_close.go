package pool

import "time"

// A connection's end has three steps. condemn lets its leases run out. close has the driver
// close it, after a goodbye if it is watched. free gives its slot away, once the driver has
// answered with Closed.

// An ending is what decides how a connection closes, and how far that has come.
//
// A goodbye is the first part of the closing state. The connection is half-closed
// and gets no checkout, but its data is still delivered.
type ending struct {
	saysGoodbye, inGoodbye, hungUp bool
	// cut skips the goodbye and drops unread input. Unsent data may be dropped too, unless
	// flushAnyway says that a holder has only discarded the connection, and no write has failed.
	cut, flushAnyway bool
	// resumable says that the driver may answer its OpClose with ResumeGoodbye.
	resumable bool
	// lingers marks a dial that was ended early, until it has closed or its deadline has passed.
	lingers bool
	// runsOn is how long its server may go on with a query after a hang-up. holdsSlot says
	// that the socket is closed, but its slot stays taken until then.
	holdsSlot bool
	runsOn    time.Duration
	// goodbyeEnds is 0 until the half-close has been flushed.
	goodbyeEnds time.Duration
}

// saysGoodbye leaves out datagrams, which have no half-close, and sessions, whose own goodbye
// a half-close would prevent.
func (link *Link) saysGoodbye() bool { return link.Watched && !link.HasSession && !link.Datagram }

func (e *ending) prepare(link Link) { e.saysGoodbye = link.saysGoodbye() }

func (e *ending) runOnFor(d time.Duration) { e.runsOn = max(d, 0) }
func (e *ending) holdSlot()                { e.holdsSlot = true }

func (e *ending) noteReason(reason Reason) {
	switch reason {
	case ReasonHungUp:
		e.hungUp = true
	case ReasonIOError, ReasonSocketClosed, ReasonDiscarded, ReasonInterrupted:
		e.cut, e.resumable, e.flushAnyway = true, false, e.flushAnyway && reason != ReasonIOError
	}
}

// flushes reports whether c's close waits for what was written to arrive.
func (c *Conn) flushes() bool { return !c.ending.cut || c.ending.flushAnyway && c.leases == 0 }

// Spoil says that c must not be reused. It closes when its leases have ended. For
// [ReasonSocketClosed] it does not wait for them, unless that would close a session under
// its holder. After a hang-up, data that is waiting for delivery is still delivered.
func (pl *Pool) Spoil(c *Conn, reason Reason, err error) {
	switch c.ending.noteReason(reason); {
	case c.ending.inGoodbye && reason == ReasonSocketClosed:
		pl.delivery.endGoodbye(c)
	case c.ending.inGoodbye:
		pl.delivery.continueGoodbye(c)
	case c.state >= stateClosing:
	case c.state == stateIdle, c.state == stateReadable && reason != ReasonHungUp,
		c.state == stateLeased && reason == ReasonSocketClosed && !c.unseen.hasSession:
		pl.close(c, reason, err)
	default:
		pl.condemn(c, reason, err)
	}
}

// Broken reports whether c is to close with no goodbye. End each of its remaining leases with
// [Pool.Discard], since it is the last that decides about the flush.
func (c *Conn) Broken() bool { return c.ending.cut }

// Discard is Spoil for a lease that is about to be released, after which c must not be reused.
// sound says that no write has failed or is running, and midCall that the lease is in a read or write.
func (pl *Pool) Discard(c *Conn, sound, midCall bool) {
	c.ending.flushAnyway = sound
	// A session's holder discards it to report a failure, so that earns the peer no credit.
	if sound && !midCall && !c.unseen.hasSession && c.outcome != cutShort {
		c.outcome = discardedWhole
	}
	pl.Spoil(c, ReasonDiscarded, nil)
}

// condemn marks c to be closed at its next chance. It keeps the first reason, but
// replaces the two that are not final: a drain may be given up, and a hang-up allows one more lease.
func (pl *Pool) condemn(c *Conn, reason Reason, err error) {
	pl.stock.recall(c)
	pl.peers.mark(c.peer)
	if c.state.established() {
		pl.conns.countReusable(c, -1)
		c.peer.series.tryAgain()
	}
	if c.draining() {
		pl.conns.endDrain(c)
		c.closeReason, c.closeErr = reason, err
	} else if c.closeReason == ReasonNone || c.closeReason == ReasonHungUp && reason != ReasonDiscarded {
		c.closeReason, c.closeErr = reason, err
	}
	if c.count(); c.state == stateLeased {
		c.inList.Unlink()
	}
}

// close starts closing c, whatever its state.
func (pl *Pool) close(c *Conn, reason Reason, err error) {
	if c.state >= stateClosing {
		return
	}
	from, p, now, deadline := c.state, c.peer, pl.clock.Now, c.Deadline()
	pl.stock.recall(c)
	pl.peers.mark(p)
	pl.report.closed(c, reason, err)
	if c.try != nil {
		if c.try.work.permit.Stalled() {
			pl.addresses.blamePending(c)
		}
		pl.report.noteLostTry(c)
		pl.endTry(c)
	} else {
		p.class.leases.end(c, now)
		pl.conns.endDrain(c)
		pl.conns.countEstablished(c, -1)
		p.series.tryAgain()
		if p.settings.Min > 0 && c.uses == 0 && now-c.readyAt < minRest && reason.isFault() {
			p.series.delayWarmUp(now) // or warming a peer that accepts and hangs up would spin
		}
	}
	pl.forwarding.count(c, false)
	c.inList.Unlink()
	pl.victims.remove(c)
	pl.clock.Stop(&c.timer)
	pl.setState(c, stateClosing)
	pl.slots.beginClose(c)
	pl.inbound.beginClose(c)
	if from == stateReserving {
		pl.free(c) // it has no socket
		return
	}

	e := &c.ending
	if c.count(); c.dialled() && deadline > now {
		e.lingers = true
		p.lingering++
		pl.clock.Arm(&c.timer, deadline)
	}
	e.noteReason(reason)
	e.resumable = from == stateHandshaking && !e.cut
	e.cut = e.cut || !from.established() || c.leases > 0 && !c.unseen.reclaimed
	c.readable = c.readable || from == stateReadable
	if e.cut || !e.saysGoodbye || c.leases > 0 || e.hungUp && !c.readable {
		pl.out.add(Action{Op: OpClose, Conn: c, Gentle: c.flushes(), Unread: e.resumable})
		return
	}
	e.inGoodbye = true
	pl.out.add(Action{Op: OpGoodbye, Conn: c})
	pl.Flushing(c)
	pl.delivery.continueGoodbye(c)
}

// closeNow is close with no goodbye. It ends one that has begun.
func (pl *Pool) closeNow(c *Conn, reason Reason) {
	if c.ending.saysGoodbye = false; c.ending.inGoodbye {
		pl.delivery.endGoodbye(c)
	}
	c.ending.cut = c.ending.cut || c.state == stateHandshaking
	pl.close(c, reason, nil)
	c.ending.resumable = false
}

// Flushed answers [OpGoodbye]. arrived says that the other end has acknowledged
// all that was written; otherwise it has stopped making progress.
func (pl *Pool) Flushed(c *Conn, arrived bool) {
	if e := &c.ending; e.inGoodbye {
		if e.goodbyeEnds = max(pl.clock.Now, 1); arrived {
			e.goodbyeEnds += longestGoodbye
		}
		pl.delivery.continueGoodbye(c)
	}
}

// continueGoodbye runs after each change to a connection that is in its goodbye.
func (d *delivery) continueGoodbye(c *Conn) {
	d.clock.Stop(&c.timer)
	e := &c.ending
	switch overdue := d.clock.Reached(e.goodbyeEnds); {
	case c.leases > 0:
	case e.cut:
		d.endGoodbye(c)
	case c.inList.Listed(): // it waits for room in the application's channel
	case c.readable && (e.hungUp || !overdue):
		d.ready.Push(&c.inList, c)
	case e.hungUp, overdue:
		d.endGoodbye(c)
	case e.goodbyeEnds != 0:
		d.clock.Arm(&c.timer, d.clock.Now+goodbyeQuiet, e.goodbyeEnds)
	}
}

func (d *delivery) endGoodbye(c *Conn) {
	e, gentle := &c.ending, c.flushes() && c.leases == 0
	e.inGoodbye = false
	e.resumable = gentle && !e.cut && e.saysGoodbye && !e.hungUp && !d.clock.Reached(e.goodbyeEnds)
	c.inList.Unlink()
	d.clock.Stop(&c.timer)
	d.out.add(Action{Op: OpClose, Conn: c, Gentle: gentle, Unread: e.resumable})
}

func (cs *connections) endLingering(c *Conn) {
	if c.ending.lingers {
		c.ending.lingers = false
		c.peer.lingering--
		cs.peers.mark(c.peer)
		cs.clock.Stop(&c.timer)
	}
}

// Closed says that all of c's descriptors are closed.
func (pl *Pool) Closed(c *Conn) {
	if c.state == stateClosing && !c.ending.holdsSlot && (pl.closed || !pl.conns.holdForRunOn(c)) {
		pl.free(c)
	}
}

// free ends c. Its slot goes to whoever evicted it, or else to one who waits for a
// slower victim, or else is free for admitOne to give.
func (pl *Pool) free(c *Conn) {
	p := c.peer
	heir := pl.slots.release(c)
	pl.setState(c, stateClosed)
	pl.conns.endLingering(c)
	pl.clock.Stop(&c.timer)
	c.count()
	pl.victims.countDirect(c)
	p.conns.Remove(&c.inPeer)
	c.inAll.Unlink()
	p.source.allowPunch()
	pl.peers.mark(p)
	pl.inbound.free(c)
	if heir == nil {
		return
	}
	pl.slots.give(heir, 1)
	if heir.state == stateReserving {
		pl.begin(heir)
	} else if !heir.punched {
		pl.raceInSpareSlot(heir)
	}
}
