package pool

import "time"

// Some connections are used in ways that leases do not show. A shared one carries the other
// end's streams, the holder of a parked lease may want it back at any moment, and an inbound
// handshake may be slow but moving. The driver reports the traffic on these, and is asked once
// more before one of them is closed.
type unseenUse struct {
	nextLook time.Duration
	// reclaimFor is why it closes if an OpReclaim finds it unused.
	reclaimFor Reason
	// reclaimed says that one has, so that its leases can no longer be used.
	reclaimed bool
	// unreadSeen says that unread input has spared a parked lease, which it may do once.
	unreadSeen bool
	// hasSession says that it may carry traffic with no lease, though it is not shared.
	hasSession bool
	// chatty is Link.Chatty.
	chatty bool
	// served says that an accepted connection has answered its other end.
	served bool
	// A stream is traffic with no lease, and no gap above streamGap. These are its first and latest.
	streamBegan, streamSeen time.Duration
}

// A Use is what the driver finds when it answers an [OpReclaim].
type Use uint8

const (
	// Unused also says that the driver has made sure that no parked lease will be used again.
	Unused Use = iota
	// InUse is traffic, or a holder that has taken its parked lease back.
	InUse
	// UnreadInput is data that waits for the holder of a parked lease.
	UnreadInput
	// KernelTraffic is traffic that only the kernel has seen, as on an adopted socket.
	KernelTraffic
)

func (u *unseenUse) prepare(link Link) { u.hasSession, u.chatty = link.HasSession, link.Chatty }

func (c *Conn) reclaiming() bool { return c.unseen.reclaimFor != ReasonNone }

// quietFor returns how far back to look for traffic on c: to its last known use, within recentTraffic.
func (c *Conn) quietFor(now time.Duration) time.Duration { return min(now-c.idleSince, recentTraffic) }

// Park says that the holder of a lease on c is not using it. While that is so of
// all its leases, c may be evicted, after an [OpReclaim]. l is the lease's Lease.
// Call Unpark before Release.
func (pl *Pool) Park(c *Conn, l *Lease) {
	pl.stock.recall(c)
	pl.leaks.untrack(c, l)
	c.timed, c.unseen.unreadSeen, c.idleSince = false, false, pl.clock.Now
	if wait := pl.inbound.clients.park(c, pl.clock.Now); wait > 0 {
		pl.victims.protect(c, pl.clock.Now+wait) // its next request may be on its way
	}
	pl.countParked(c, 1)
}

// Unpark undoes one Park.
func (pl *Pool) Unpark(c *Conn, l *Lease) {
	pl.leaks.trackAgain(c, l)
	c.endProtection()
	pl.inbound.clients.unpark(c)
	pl.countParked(c, -1)
}

func (pl *Pool) countParked(c *Conn, change int32) {
	c.parked += change
	if pl.victims.countDirect(c); c.state == stateLeased {
		pl.refreshVictim(c)
	}
}

// look asks the driver whether c has had traffic.
func (pl *Pool) look(c *Conn) {
	c.unseen.nextLook = 0
	pl.out.add(Action{Op: OpLook, Conn: c, Within: c.quietFor(pl.clock.Now)})
}

// Traffic says that bytes have passed on c, which is shared or has a parked lease.
// That counts as a use. For a dial in its handshake, it says that bytes have been
// received, so that it is not stalled. Report no more until the [OpLook] that follows.
func (pl *Pool) Traffic(c *Conn) {
	if now := pl.clock.Now; c.inDialHandshake() {
		c.idleSince = now
		c.try.noteAnswer(now)
	} else if c.state.established() {
		period := trafficPeriod
		if c.state == stateIdle {
			// A young stream is looked at sooner, so that one exchange does not seem to be a long one.
			period = min(max(c.streamAge(now), minTrafficPeriod), period)
		}
		c.unseen.nextLook = now + period
		pl.noteUse(c)
	}
}

// Served says that c, which is shared, has answered its other end. That ends a newcomer's
// protection, as the first lease does for a connection that is delivered.
func (pl *Pool) Served(c *Conn) {
	if c.accepted() && c.state == stateIdle && c.uses == 0 && !c.unseen.served && !c.reclaiming() {
		c.unseen.served = true
		c.endProtection()
		pl.refreshVictim(c)
	}
}

// streamAge returns how long the stream has run, if there is traffic now.
func (c *Conn) streamAge(now time.Duration) time.Duration {
	u := &c.unseen
	if leasedSince := c.idleSince != u.streamSeen; leasedSince || now-u.streamSeen > streamGap {
		return 0
	}
	return now - u.streamBegan
}

// noteStream protects an idle connection for twice as long as its stream has run. So a
// transfer is not cut, while a ping or the tail of a call holds up no eviction.
func (pl *Pool) noteStream(c *Conn) {
	now := pl.clock.Now
	age := c.streamAge(now)
	c.unseen.streamBegan, c.unseen.streamSeen = now-age, now
	if until := now + min(2*age, recentTraffic); until > max(now, c.protectedUntil) && !c.unseen.chatty {
		pl.victims.protect(c, until)
	}
}

func (pl *Pool) noteUse(c *Conn) {
	if c.state == stateIdle {
		pl.noteStream(c)
	}
	if c.vacant() {
		if c.idleSince = pl.clock.Now; c.parked > 0 {
			pl.victims.protect(c, pl.clock.Now+recentTraffic) // the rest of a request may be on its way
		}
		if !c.reclaiming() {
			pl.refreshVictim(c)
		}
	}
	c.armAge(pl.clock)
}

// closeIfUnused closes c, but asks the driver first if it may be in use for all that the pool knows.
func (pl *Pool) closeIfUnused(c *Conn, reason Reason) {
	now := pl.clock.Now
	if c.parked == 0 && c.try == nil && (!c.shared && !c.unseen.hasSession || c.idleSince == now) {
		pl.close(c, reason, nil)
		return
	}
	pl.victims.remove(c)
	c.unseen.reclaimFor = reason
	pl.out.add(Action{Op: OpReclaim, Conn: c, Within: c.quietFor(now), Unread: c.parked > 0 && !c.unseen.unreadSeen})
}

// Reclaimed answers [OpReclaim]. A connection that proves to be in use is spared, and
// the pool looks for another victim.
func (pl *Pool) Reclaimed(c *Conn, use Use) {
	u := &c.unseen
	reason := u.reclaimFor
	u.reclaimFor, u.unreadSeen, pl.unsettled = ReasonNone, u.unreadSeen || use == UnreadInput, true
	switch {
	case reason == ReasonNone, c.state >= stateClosing:
		return
	case use == Unused:
		u.reclaimed = true
		pl.inbound.clients.evicted(c, pl.clock.Now)
		pl.close(c, reason, nil)
		return
	case c.try != nil:
		pl.protectHandshake(c)
	case use == KernelTraffic && c.state == stateIdle:
		// Nobody knows when this stream began, so watch it for long enough to see its next bytes.
		pl.victims.protect(c, pl.clock.Now+min(2*c.quietFor(pl.clock.Now), streamGap))
		fallthrough
	default:
		pl.noteUse(c)
	}
	pl.replaceVictim(c)
}
