package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/nextrequest"
)

// protect keeps c from being evicted until the given time, or until its next lease. This
// file has the reasons for that. evict_unseen.go adds parked leases and connections with traffic.
func (v *evictable) protect(c *Conn, until time.Duration) {
	c.protectedUntil = until
	if v.remove(c); c.try != nil {
		c.armTry(v.clock)
	} else {
		c.armAge(v.clock)
	}
}

// endProtection is for a connection that is in use again.
func (c *Conn) endProtection() { c.protectedUntil = 0 }

func (pl *Pool) protectionExpired(c *Conn) {
	if c.endProtection(); c.vacant() {
		if c.peer.history.noteNoComeback(); pl.inbound.waiting() > 0 {
			pl.inbound.clients.waitWasted(c, pl.clock.Now)
		}
		pl.refreshVictim(c)
	}
}

// protectHandshake gives an inbound handshake as long as good ones take, so that silent
// arrivals hold their slots only while nobody needs them.
func (pl *Pool) protectHandshake(c *Conn) {
	pl.victims.protect(c, pl.clock.Now+max(firstChance, pl.inbound.handshakeTimes.StallTime()))
}

// handshakeStalled runs when that time is over.
func (pl *Pool) handshakeStalled(c *Conn) {
	if pl.inbound.tolerate(c.try, min(pl.cfg.MaxInbound, pl.victims.direct)) {
		pl.victims.protect(c, never)
		return
	}
	c.endProtection()
	pl.victims.add(c)
	pl.unsettled = true
}

// protectNewcomer runs when c, whose try was t, has been established. An accepted connection
// gets time to say what it came for. A watched dial may be about to get a request.
func (pl *Pool) protectNewcomer(c *Conn, t *try) {
	switch now := pl.clock.Now; {
	case c.accepted():
		c.followUp.measure(c, now-t.connected)
		pl.victims.protect(c, now+firstChance)
	case c.dialled() && !c.punched:
		c.followUp.measure(c, t.connected-t.started)
		pl.awaitFollowUp(c, true)
	}
}

// followUp is what awaitFollowUp knows of a connection.
type followUp struct {
	roundTrip time.Duration
	// inARow counts how often it has been protected without a pause between exchanges.
	inARow uint8
	// client counts the requests of a server's client, which is protected when it is parked.
	client nextrequest.Client
}

func (f *followUp) measure(c *Conn, roundTrip time.Duration) {
	if c.ending.saysGoodbye {
		f.roundTrip = min(roundTrip, firstChance)
	}
}

// awaitFollowUp runs when c is about to be idle. A request that is on its way when this end
// starts a goodbye cannot be answered. That is likeliest just after an exchange, when the other
// end hands the connection to its next waiter. So a full pool protects c until such a request
// would have arrived: after a round trip if this end spokeLast, and otherwise almost at once.
func (pl *Pool) awaitFollowUp(c *Conn, spokeLast bool) {
	f := &c.followUp
	if !c.ending.saysGoodbye || f.roundTrip < minRoundTrip || pl.slots.free() > 0 && pl.inbound.conns < pl.cfg.MaxInbound {
		return
	}
	if c.leasedAt-c.idleSince > 2*f.roundTrip {
		f.inARow = 0
	}
	if f.inARow == maxFollowUps {
		return
	}
	f.inARow++
	wait := f.roundTrip / 8
	if spokeLast {
		wait += f.roundTrip
	}
	pl.victims.protect(c, pl.clock.Now+wait)
}

// awaitComeback places c, which has been released, as if its next waiter had come already.
// A caller in a loop leaves its connection idle for a moment, and a full pool would evict it
// every time. So once a peer has lost one that way, the next is protected for that moment.
// This ends the first time that no checkout comes.
func (pl *Pool) awaitComeback(c *Conn) {
	pl.refreshQueue(c.peer.class)
	pl.place(c)
	if pl.yield(c, 1); c.victim.inAll.Listed() && !c.punched {
		pl.victims.protect(c, pl.clock.Now+c.peer.history.comebackTime())
	}
}
