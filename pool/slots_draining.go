package pool

import "time"

// Under steady load a shared connection is never idle. To give up its slot it must drain:
// take no more leases, and close after the last. Its peer has no use of it meanwhile, and
// with a stream among its leases that could be for ever. So while its slot is contested it
// is first watched, and is asked to drain only when all the leases that it had at one
// moment have ended soon after. If the claim on its slot goes away, or the drain takes too
// long after all, it serves its peer again.

// A drain is the state of a shared connection whose slot is contested.
type drain struct {
	conn *Conn
	// since is when the present watch, or the drain itself, began.
	since time.Duration
	// The leases numbered below firstNew are older than the watch. old counts those that go on.
	firstNew, old int
	timer         timer
}

// releaseShared follows the end of l, a lease on c, while others go on.
func (pl *Pool) releaseShared(c *Conn, l *Lease) {
	overCap := pl.slots.overCap() && !c.peer.settings.Pinned && pl.conns.reusable > pl.cfg.MaxConnections
	switch {
	case c.closeReason != ReasonNone:
	case overCap || c.overPeerLimit() || c.peer.class.overMax() && !c.peer.settings.Pinned:
		pl.condemn(c, ReasonOverLimit, nil)
	case !pl.contested(c):
		c.drain = nil
	case c.leasesTurnedOver(l, pl.clock.Now) && pl.shouldDrain(c):
		pl.beginDrain(c)
	}
	pl.serveAndPlace(c)
}

// leasesTurnedOver notes the end of l. It reports whether that was the last of the leases
// from before the watch, and came soon enough. The next watch then begins.
func (c *Conn) leasesTurnedOver(l *Lease, now time.Duration) (soon bool) {
	d := c.drain
	if d == nil {
		d = &drain{conn: c}
		d.timer.Value, c.drain = d, d
	} else {
		if l == nil || l.number < d.firstNew {
			d.old--
		}
		if d.old > 0 {
			return false
		}
		soon = now-d.since <= c.peer.class.leases.longAfter()
	}
	d.since, d.firstNew, d.old = now, c.uses, int(c.leases)
	return soon
}

// shouldDrain reports whether somebody has a better claim to c's slot, and could use it.
func (pl *Pool) shouldDrain(c *Conn) bool {
	k := c.peer.class
	return pl.slotClaimed(c) && k.turns.draining < max(pl.admission.queued(), k.dials.queued()) &&
		k.dials.hasPermit() && !pl.exhaustion.active() && (!c.punched || pl.cfg.Balanced || pl.victims.direct == 0)
}

// slotClaimed reports whether somebody has waited fair_wait with a better claim than c's peer has.
func (pl *Pool) slotClaimed(c *Conn) bool {
	pl.refreshQueue(c.peer.class)
	t, since := pl.admission.turnOf(c, c.peer.lineup.Timely()+int(c.leases)), pl.clock.Now
	if w := pl.admission.adoptions.First(); w != nil && t.YieldsToSlotless() {
		since = w.arrived()
	} else if rival := pl.rival(t); rival != nil {
		since = rival.place.Since
	}
	return pl.clock.Now-since > pl.cfg.FairWait
}

func (c *Conn) draining() bool { return c.closeReason == ReasonYielded && c.state.established() }

func (pl *Pool) beginDrain(c *Conn) {
	pl.condemn(c, ReasonYielded, nil)
	c.peer.class.turns.draining++
	pl.clock.Arm(&c.drain.timer, pl.clock.Now+drainCheckPeriod)
}

// endDrain runs when c closes, is condemned for good, or serves its peer again.
func (cs *connections) endDrain(c *Conn) {
	if c.draining() {
		c.peer.class.turns.draining--
		cs.clock.Stop(&c.drain.timer)
	}
	c.drain = nil
}

// expire checks that the drain is still worth it.
func (d *drain) expire(pl *Pool) {
	c, now := d.conn, pl.clock.Now
	wanted := now-d.since < c.peer.class.leases.longAfter() && pl.contested(c) && pl.slotClaimed(c)
	switch {
	case !c.draining(): // refreshing the queue has closed it
	case wanted:
		pl.clock.Arm(&d.timer, now+drainCheckPeriod)
	default:
		pl.conns.endDrain(c)
		c.closeReason = ReasonNone
		pl.conns.countReusable(c, 1)
		c.count()
		pl.peers.mark(c.peer)
		c.armAge(pl.clock)
		pl.serveAndPlace(c)
	}
}
