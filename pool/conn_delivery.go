package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/clock"
	"github.com/berth/berth/pool/internal/list"
)

// delivery holds the watched connections that have data for the application. It also
// sees them through their goodbyes (conn_close.go), which deliver what was on its way.
type delivery struct {
	ready list.List[Conn]
	// timer wakes the driver after delay, to see whether the application has made room.
	timer timer
	delay time.Duration

	clock *clock.Clock[expirer]
	out   *outbox
}

// Readable says that a watched connection has data. While it is leased, this
// counts for the release that follows.
func (pl *Pool) Readable(c *Conn) {
	switch pl.Heard(c); {
	case c.state == stateIdle:
		pl.holdForDelivery(c)
	case c.state == stateLeased:
		c.readable = true
	case c.ending.inGoodbye:
		c.readable = true
		pl.delivery.continueGoodbye(c)
	}
}

func (pl *Pool) holdForDelivery(c *Conn) {
	c.readable = false
	pl.victims.remove(c)
	pl.setState(c, stateReadable)
	if c.count(); c.peer.waiters.Len() > 0 {
		pl.peers.mark(c.peer) // they may have been waiting for their turn at c
	}
	pl.delivery.ready.Push(&c.inList, c)
	pl.unsettled = true // the shares have changed, which may free a peer or an arrival that is held back
}

// Deliver leases up to room connections that have data, with [OpDeliver]. While
// some are left, the next deadline is near, so that the driver asks again.
func (pl *Pool) Deliver(room int) {
	for d := &pl.delivery; room > 0 && d.ready.Len() > 0; room-- {
		c := d.ready.First()
		pl.report.checkoutEvent(EventDelivered, c)
		pl.lease(c, nil, StageNone)
		if c.ending.inGoodbye {
			c.readable = false
			c.inList.Unlink()
		} else {
			pl.serveAndPlace(c)
		}
		d.delay = 0
		pl.clock.Stop(&d.timer)
	}
}

// armRetry runs when the driver is about to sleep, so that data which came
// after its last Deliver is not left waiting.
func (d *delivery) armRetry() {
	if d.ready.Len() > 0 && !d.timer.Queued() {
		d.delay = min(max(2*d.delay, minRedelivery), maxRedelivery)
		d.clock.Arm(&d.timer, d.clock.Now+d.delay)
	}
}
