package pool

import "time"

const (
	minRedelivery = time.Millisecond
	maxRedelivery = 50 * time.Millisecond
)

// delivery holds the watched connections that have data for the application.
type delivery struct {
	readable        list[Conn]
	redelivery      timer
	redeliveryDelay time.Duration
}

// Readable says that a watched connection has data. While it is leased, this
// counts for the release that follows.
func (pl *Pool) Readable(c *Conn) {
	switch c.state {
	case stateIdle:
		pl.holdForDelivery(c)
	case stateLeased:
		c.readable = true
	case stateClosing:
		if c.inGoodbye {
			c.readable = true
			pl.continueGoodbye(c)
		}
	}
}

func (pl *Pool) holdForDelivery(c *Conn) {
	c.readable = false
	c.removeVictim()
	pl.setState(c, stateReadable)
	pl.readable.push(&c.inList, c)
	pl.unsettled = pl.unsettled || pl.queued() > 0 // a lease less may free one that is held back
}

// Deliver leases up to room connections that have data, with [OpDeliver]. While
// some are left, the next deadline is near, so that the driver asks again.
func (pl *Pool) Deliver(room int) {
	for ; room > 0 && pl.readable.len > 0; room-- {
		c := pl.readable.first()
		if pl.detail >= DetailCheckouts {
			pl.report(c.event(EventDelivered))
		}
		pl.lease(OpDeliver, c, nil)
		switch {
		case c.inGoodbye:
			c.readable = false
			c.inList.unlink()
		case c.closeReason == ReasonNone:
			pl.serve(c, nil)
			pl.place(c)
		default:
			pl.place(c)
		}
		pl.redeliveryDelay = 0
		pl.timers.Remove(&pl.redelivery)
	}
}

// armRedelivery runs when the driver is about to sleep, so that data which came
// after its last Deliver is not left waiting.
func (pl *Pool) armRedelivery() {
	if _, armed := pl.redelivery.Deadline(); pl.readable.len > 0 && !armed {
		pl.redeliveryDelay = min(max(2*pl.redeliveryDelay, minRedelivery), maxRedelivery)
		pl.arm(&pl.redelivery, pl.now+pl.redeliveryDelay)
	}
}
