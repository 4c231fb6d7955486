package pool

import (
	"math"
	"time"

	"github.com/berth/berth/pool/internal/nextrequest"
)

// crowdedFor is how long slots count as short after the last sign of it. Without that,
// a server would stop ending connections the moment that doing so had worked.
const crowdedFor = time.Second

// clients is what the pool knows of a server's clients: accepted connections whose holder
// parks them between requests.
type clients struct {
	waits nextrequest.Waits
	// crowdedUntil is math.MaxInt64 while arrivals wait.
	crowdedUntil time.Duration
}

func (c *Conn) isClient() bool { return c.accepted() && !c.shared }

// SetRoundTrip tells the pool the network's round trip to c, which was accepted.
func (c *Conn) SetRoundTrip(d time.Duration) { c.followUp.roundTrip = min(d, firstChance) }

// park returns how long c, which has been parked, should be protected, or 0.
func (cl *clients) park(c *Conn, now time.Duration) time.Duration {
	cl.waits.Park(&c.followUp.client)
	return cl.waits.For(&c.followUp.client, c.followUp.roundTrip, now)
}

func (cl *clients) unpark(c *Conn) {
	if c.isClient() {
		c.followUp.client.Resume()
	}
}

// waitWasted runs when the protection of c has run out while an arrival waits.
func (cl *clients) waitWasted(c *Conn, now time.Duration) { cl.waits.Wasted(&c.followUp.client, now) }

func (cl *clients) evicted(c *Conn, now time.Duration) {
	if c.isClient() && c.parked > 0 {
		cl.crowdedUntil = now + crowdedFor
	}
}

func (cl *clients) update(arrivalsWait bool, now time.Duration) time.Duration {
	if arrivalsWait {
		cl.crowdedUntil = math.MaxInt64
	} else {
		cl.crowdedUntil = min(cl.crowdedUntil, now+crowdedFor)
	}
	return cl.crowdedUntil
}

// CrowdedUntil returns until when a server should end its clients' connections after a
// response, because arrivals find no slot or parked clients are being evicted. Ask once
// [Pool.Next] has no more to do.
func (pl *Pool) CrowdedUntil() time.Duration {
	return pl.inbound.clients.update(pl.inbound.waiting() > 0, pl.clock.Now)
}
