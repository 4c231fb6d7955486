package pool

import "time"

// Some connections are used in ways that leases do not show. A shared one carries
// the other end's streams, the holder of a parked lease may want it back at any
// moment, and an inbound handshake may be slow but moving. The driver reports the
// traffic on these, and has the last word before one of them is evicted.

const (
	// trafficPeriod is how often a connection with traffic is looked at. A silent
	// one is not looked at at all.
	trafficPeriod = 250 * time.Millisecond
	// parkedGrace is how long bytes postpone the eviction of a parked lease. It covers
	// a lost segment in the middle of a request from far away.
	parkedGrace = 2 * time.Second
)

// unseenUse is a connection's part in this. Times are zero when they are not set.
type unseenUse struct {
	// protectedUntil keeps the connection from being evicted.
	protectedUntil time.Duration
	nextLook       time.Duration
	// parked counts the leases that their holders are not using.
	parked int32
	// reclaimFor is why it closes if the driver agrees to an OpReclaim.
	reclaimFor Reason
	// reclaimed says that the driver has, so that its leases can no longer be used.
	reclaimed bool
}

// vacant reports whether c is established and nobody is using a lease on it.
func (c *Conn) vacant() bool {
	return c.state == stateIdle || c.state == stateLeased && c.parked > 0 && int(c.parked) == c.leases
}

// Park says that the holder of a lease on c is not using it. While that is so of
// all its leases, c may be evicted, after an [OpReclaim]. l is the lease's Lease.
// Call Unpark before Release.
func (pl *Pool) Park(c *Conn, l *Lease) {
	pl.recall(c)
	pl.untrack(c, l)
	c.parked++
	c.timed = false
	pl.placeParked(c)
}

// Unpark undoes one Park.
func (pl *Pool) Unpark(c *Conn, l *Lease) {
	pl.trackAgain(c, l)
	c.parked--
	c.protectedUntil = 0
	pl.placeParked(c)
}

func (pl *Pool) placeParked(c *Conn) {
	if pl.countDirect(c); c.state == stateLeased {
		pl.refreshVictim(c)
	}
}

// refreshVictim makes c the most recently used of the victims, if it may be one.
func (pl *Pool) refreshVictim(c *Conn) {
	c.removeVictim()
	if c.vacant() {
		pl.addVictim(c)
		pl.unsettled = true
	}
}

// Traffic says that bytes have passed on c, which is shared or has a parked lease.
// That counts as a use. For a dial in its handshake, it says that bytes have been
// received, so that it is not stalled. Report no more until the [OpLook] that follows.
func (pl *Pool) Traffic(c *Conn) {
	if c.inDialHandshake() {
		pl.noteAnswer(c)
	} else if c.state.established() {
		c.nextLook = pl.now + trafficPeriod
		pl.noteUse(c)
	}
}

func (pl *Pool) noteUse(c *Conn) {
	if c.vacant() {
		if c.idleSince = pl.now; c.parked > 0 {
			c.protectedUntil = pl.now + parkedGrace
		}
		if c.reclaimFor == ReasonNone {
			pl.refreshVictim(c)
		}
	}
	pl.armAge(c)
}

// reviewUse runs when an established connection's timer fires.
func (pl *Pool) reviewUse(c *Conn) {
	if pl.reached(c.nextLook) {
		c.nextLook = 0
		pl.do(Action{Op: OpLook, Conn: c})
	}
	if pl.reached(c.protectedUntil) {
		if c.protectedUntil = 0; c.vacant() {
			pl.refreshVictim(c)
		}
	}
}

// needsReclaim reports whether c, a victim, may be in use for all that the pool knows.
func (pl *Pool) needsReclaim(c *Conn) bool {
	if c.parked > 0 {
		return true
	}
	if c.try != nil {
		return pl.cfg.ReportsTraffic && c.accepted()
	}
	return pl.cfg.ReportsTraffic && c.maxLeases > 1 && c.idleSince < pl.now
}

// closeIfUnused closes a victim, after asking the driver if need be.
func (pl *Pool) closeIfUnused(c *Conn, reason Reason) {
	if !pl.needsReclaim(c) {
		pl.close(c, reason, nil)
		return
	}
	c.removeVictim()
	c.reclaimFor = reason
	pl.do(Action{Op: OpReclaim, Conn: c})
}

// Reclaimed answers [OpReclaim]. unused says that c may close, and that the driver
// has made sure that no parked lease on it will be used again. Otherwise the pool
// counts a use, and looks for another victim.
func (pl *Pool) Reclaimed(c *Conn, unused bool) {
	reason := c.reclaimFor
	c.reclaimFor, pl.unsettled = ReasonNone, true
	switch {
	case reason == ReasonNone, c.state >= stateClosing:
		return
	case unused:
		c.reclaimed = true
		pl.close(c, reason, nil)
		return
	case c.try != nil:
		pl.protectHandshake(c)
	default:
		pl.noteUse(c)
	}
	pl.replaceVictim(c)
}

// replaceVictim finds another slot for whoever was promised that of protected.
func (pl *Pool) replaceVictim(protected *Conn) {
	next := protected.slotFor
	protected.slotFor = nil
	if next == nil || next.state > stateConnecting {
		return
	}
	other := pl.idleDirect.first()
	switch {
	case next.try.replacesInbound:
		other = nil
	case pl.cfg.Balanced && next.state == stateReserving && !next.accepted():
		other = firstOf(pl.ranked)
	case other == nil && protected.punched:
		other = pl.idlePunched.first()
	}
	switch {
	case other != nil:
		other.slotFor = next
		pl.evict(other, ReasonEvicted)
	case next.state == stateReserving:
		pl.unreserve(next)
	default:
		next.try.owed--
		pl.owed--
	}
}
