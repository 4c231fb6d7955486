package pool

import "time"

// An accepted connection is protected for a while, first in its handshake and then
// until its first lease. After that it takes its turn among the idle connections,
// so silent arrivals hold their slots only while nobody needs them.

// firstChance is how long a newcomer may stay silent. It is twice the round trip
// to the far side of the world.
const firstChance = time.Second

type newcomers struct {
	// inboundHandshakes counts the inbound handshakes. Of those, tolerated have stalled but are
	// left to run until their deadline.
	inboundHandshakes, tolerated int
	// inboundHandshakeTimes are those of the inbound handshakes that succeeded.
	inboundHandshakeTimes window
}

// beginHandshake runs when c, which was dialled or accepted, has its socket.
func (pl *Pool) beginHandshake(c *Conn) {
	if c.accepted() {
		pl.inboundHandshakes++
		pl.protectHandshake(c)
	} else {
		pl.awaitAnswer(c)
	}
}

func (pl *Pool) protectHandshake(c *Conn) {
	c.protectedUntil = pl.now + max(firstChance, pl.inboundHandshakeTimes.stallTime())
	pl.arm(&c.timer, c.try.deadline, c.protectedUntil)
}

// handshakeStalled runs when an inbound handshake has taken longer than good ones do.
// A quarter are left to run, or a pool whose peers are all slow could never learn it.
func (pl *Pool) handshakeStalled(c *Conn) {
	c.protectedUntil = 0
	pl.arm(&c.timer, c.try.deadline)
	if share := min(pl.cfg.MaxInbound, pl.direct); pl.tolerated < (share+2)/4 {
		c.try.tolerated = true
		pl.tolerated++
		return
	}
	pl.addVictim(c)
	pl.unsettled = true
}

// endHandshake gives back what c, whose try was t, held for its handshake.
func (pl *Pool) endHandshake(c *Conn, t *try) {
	t.inHandshakes.unlink()
	if !c.accepted() || c.state != stateHandshaking {
		return
	}
	c.removeVictim()
	pl.inboundHandshakes--
	if t.tolerated {
		pl.tolerated--
	}
}

// welcome runs when c, which was accepted, has been established.
func (pl *Pool) welcome(c *Conn, t *try) {
	if took := pl.now - t.connected; took > 0 { // else there was no handshake
		pl.inboundHandshakeTimes.add(took)
	}
	c.protectedUntil = pl.now + firstChance
}

// handToServer gives a dedicated inbound connection its only lease. It keeps its
// chance, in case the server parks it before the client has spoken.
func (pl *Pool) handToServer(c *Conn) {
	chance := c.protectedUntil
	pl.condemn(c, ReasonDiscarded, nil)
	pl.lease(OpDeliver, c, nil)
	c.protectedUntil = chance
}
