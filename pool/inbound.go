package pool

import "time"

const (
	minRedelivery = time.Millisecond
	maxRedelivery = 50 * time.Millisecond
)

type inbound struct {
	// arrivals counts the sockets that listeners have to accept, and acceptors the
	// connections that wait for a victim's slot to accept one in.
	arrivals, acceptors int
	// inboundConns includes acceptors. Of those, replacing have a victim that it counts too.
	inboundConns, replacing int
	idleInbound             list[Conn]

	readable        list[Conn]
	redelivery      timer
	redeliveryDelay time.Duration
}

// SetArrival says whether a listener has a socket to accept. Each [OpAccept]
// resets it to false.
func (pl *Pool) SetArrival(pending bool) {
	if pending {
		pl.SetArrivals(1)
	} else {
		pl.SetArrivals(0)
	}
}

// SetArrivals is SetArrival with a count, from which each [OpAccept] takes one.
// The victims for that many then close side by side, as a goodbye takes a round trip.
func (pl *Pool) SetArrivals(n int) { pl.arrivals, pl.unsettled = n, true }

func (pl *Pool) countAcceptor(t *try, change int) {
	pl.acceptors += change
	if t.replacesInbound {
		pl.replacing += change
	}
}

// admitAccept finds a slot for an arrival. Only idle direct connections give
// way to one, and at max_inbound only inbound ones.
func (pl *Pool) admitAccept() bool {
	inbound := pl.inboundConns - pl.replacing
	if pl.arrivals <= pl.acceptors || pl.closed || pl.exhausted() ||
		pl.open > pl.cfg.MaxConnections || inbound > pl.cfg.MaxInbound {
		return false
	}
	var victim *Conn
	atLimit := inbound == pl.cfg.MaxInbound
	if atLimit || pl.open == pl.cfg.MaxConnections {
		if victim = pl.idleDirect.first(); atLimit {
			victim = pl.idleInbound.first()
		}
		if victim == nil {
			return false
		}
	}
	c := pl.newConn(&pl.unidentified, originAccepted, false)
	pl.countDirect(c)
	pl.inboundConns++
	c.try.replacesInbound = atLimit
	pl.countAcceptor(c.try, 1)
	if victim == nil {
		pl.takeSlots(c, 1)
		pl.begin(c)
		return true
	}
	pl.promiseSlot(victim, c)
	pl.evict(victim, ReasonEvicted)
	pl.awaitSlots(c)
	return true
}

func (pl *Pool) accept(c *Conn) {
	pl.countAcceptor(c.try, -1)
	pl.arrivals = max(pl.arrivals-1, 0)
	pl.setState(c, stateConnecting)
	c.try.deadline = pl.now + inboundHandshake
	pl.armTry(c)
	pl.do(Action{Op: OpAccept, Conn: c})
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
