package pool

import "time"

const (
	minRedelivery = time.Millisecond
	maxRedelivery = 50 * time.Millisecond
)

type inbound struct {
	// arrival says that a listener has a socket to accept; acceptor is the
	// connection that waits for a victim's slot to accept it in.
	arrival      bool
	acceptor     *Conn
	inboundConns int
	idleInbound  list[Conn]

	readable        list[Conn]
	redelivery      timer
	redeliveryDelay time.Duration
}

// SetArrival says whether a listener has a socket to accept. Each [OpAccept]
// resets it to false.
func (pl *Pool) SetArrival(pending bool) {
	pl.arrival, pl.unsettled = pending, true
}

// admitAccept finds a slot for an arrival. Only idle direct connections give
// way to one, and at max_inbound only inbound ones.
func (pl *Pool) admitAccept() bool {
	if !pl.arrival || pl.acceptor != nil || pl.closed || pl.exhausted() ||
		pl.open > pl.cfg.MaxConnections || pl.inboundConns > pl.cfg.MaxInbound {
		return false
	}
	var victim *Conn
	if atLimit := pl.inboundConns == pl.cfg.MaxInbound; atLimit || pl.open == pl.cfg.MaxConnections {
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
	pl.acceptor, pl.arrival = c, false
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
	pl.acceptor, pl.arrival = nil, false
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
		if c.closeReason == ReasonNone {
			pl.serve(c, nil)
		}
		pl.place(c)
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
