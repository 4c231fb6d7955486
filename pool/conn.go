package pool

import "time"

type state uint8

const (
	// stateReserving has no socket yet: it waits for its victims to close.
	stateReserving state = iota
	stateConnecting
	stateHandshaking
	stateIdle
	stateLeased
	// stateReadable is watched, has data, and waits to be delivered.
	stateReadable
	stateClosing
	stateClosed
	numStates
)

func (s state) established() bool { return s >= stateIdle && s <= stateReadable }

// An origin says where a connection came from.
type origin uint8

const (
	originDialled origin = iota
	// originDedicated is dialled for one checkout, and is never reused.
	originDedicated
	originAccepted
	originAdopted
)

func (c *Conn) dialled() bool   { return c.origin <= originDedicated }
func (c *Conn) dedicated() bool { return c.origin == originDedicated }
func (c *Conn) accepted() bool  { return c.origin == originAccepted }

// Conn is one connection, from the moment it has a claim on a slot.
type Conn struct {
	// Data is the driver's.
	Data any

	peer  *peer
	state state
	// closeReason is why the connection will close once its leases have ended.
	closeReason                       Reason
	origin                            origin
	punched, readable, countsAsDirect bool
	preferred                         bool
	// timed says that the present lease is a sample of how long leases take.
	timed bool
	// stocked says that the driver lends it without asking.
	stocked bool
	// delivered says that its lease came through OpDeliver.
	delivered bool
	// directPart is the part of the pool's direct that counts it too.
	directPart directPart
	// lifeShare is the jittered part of max_lifetime that the connection gets.
	lifeShare float32

	idleTimeout         time.Duration
	leases, maxLeases   int
	uses                int
	idleSince, leasedAt time.Duration

	// inList is in the peer's dials, idle or shared, or the pool's readable.
	inList, inTier, inLeases, inAwaited node[Conn]
	// inInbound is nil unless it was accepted, and ranking until the balanced policy needs it.
	inInbound *node[Conn]
	ranking   *ranking

	id      uint64
	contact *Contact
	try     *try
	slots   int
	// slotFor gets one slot when the connection has closed.
	slotFor  *Conn
	closeErr error
	ending
	unseenUse
	followUps

	readyAt, cost time.Duration
	lastKeepAlive time.Duration
	timer         timer

	leakWatch
	inPeer, inAll node[Conn]
}

// ID returns the connection's number, from 1.
func (c *Conn) ID() uint64 { return c.id }

// Peer returns the peer's name, which is empty for an inbound connection until
// it is established.
func (c *Conn) Peer() string { return c.peer.name }

// Contact returns what was dialled, or nil if the connection was not.
func (c *Conn) Contact() *Contact { return c.contact }

// Deadline returns when the try ends, or 0 if it has.
func (c *Conn) Deadline() time.Duration {
	if c.try == nil {
		return 0
	}
	return c.try.deadline
}

func (pl *Pool) newConn(p *peer, origin origin, punched bool) *Conn {
	c := &Conn{peer: p, origin: origin, punched: punched, try: &try{began: pl.now, admitted: pl.now}}
	if c.timer.Value = c; c.accepted() {
		c.inInbound = new(node[Conn])
	}
	p.conns.push(&c.inPeer, c)
	pl.conns.push(&c.inAll, c)
	pl.inState[stateReserving]++
	pl.mark(p)
	return c
}

func (pl *Pool) setState(c *Conn, s state) {
	pl.inState[c.state]--
	pl.inState[s]++
	c.state = s
	// When a stalled try gives way depends on how many slots can change hands.
	pl.unsettled = pl.unsettled || pl.dialling.stalledCount() > 0
}

func (c *Conn) expire(pl *Pool) {
	switch {
	case c.try != nil && pl.reached(c.protectedUntil):
		pl.handshakeStalled(c)
	case c.try != nil:
		pl.tryExpired(c)
	case c.inGoodbye:
		pl.endGoodbye(c)
	default:
		pl.age(c)
	}
}

// Spoil says that c must not be reused. It closes when its leases have ended,
// or at once for [ReasonSocketClosed]. Data that it holds for delivery outlasts
// a hang-up.
func (pl *Pool) Spoil(c *Conn, reason Reason, err error) {
	switch c.noteReason(reason); {
	case c.inGoodbye && reason == ReasonSocketClosed:
		pl.endGoodbye(c)
	case c.inGoodbye:
		pl.continueGoodbye(c)
	case c.state >= stateClosing:
	case c.state == stateIdle, c.state.established() && reason == ReasonSocketClosed,
		c.state == stateReadable && reason != ReasonHungUp:
		pl.close(c, reason, err)
	default:
		pl.condemn(c, reason, err)
	}
}

// condemn marks c to be closed at its next chance. The first reason stands,
// except that a hang-up, which alone allows one more lease, gives way.
func (pl *Pool) condemn(c *Conn, reason Reason, err error) {
	pl.recall(c)
	pl.mark(c.peer)
	if c.state.established() {
		pl.countReusable(c, -1)
		pl.tryAgain(c.peer)
	}
	if c.closeReason == ReasonNone || c.closeReason == ReasonHungUp && reason != ReasonDiscarded {
		c.closeReason, c.closeErr = reason, err
	}
	if c.state == stateLeased {
		c.inList.unlink()
	}
}

func (pl *Pool) countReusable(c *Conn, change int) {
	if c.closeReason == ReasonNone {
		c.peer.reusable += change
		pl.reusable += change
		c.peer.countDuplicate(c, change)
	}
}

// close starts closing c.
func (pl *Pool) close(c *Conn, reason Reason, err error) {
	if c.state >= stateClosing {
		return
	}
	pl.recall(c)
	pl.mark(c.peer)
	from := c.state
	if c.id != 0 {
		pl.noteClose(c, reason, err)
	}
	if c.try != nil {
		if c.try.stalled {
			pl.demotePending(c)
		}
		pl.noteLostTry(c)
		pl.endTry(c)
	} else {
		pl.loseEstablished(c, reason)
	}
	pl.countDelivered(c, false)
	c.inList.unlink()
	c.removeVictim()
	pl.timers.Remove(&c.timer)
	pl.setState(c, stateClosing)
	pl.closing += c.slots
	if c.accepted() {
		pl.closingInbound++
	}
	if from != stateReserving {
		pl.closeSockets(c, from, reason)
	} else {
		pl.free(c)
	}
}

func (pl *Pool) loseEstablished(c *Conn, reason Reason) {
	p := c.peer
	pl.endLeases(c)
	p.established--
	pl.countReusable(c, -1)
	if c.closeReason == ReasonYielded {
		pl.yielding--
	}
	pl.tryAgain(p)
	// Without a pause, warming a peer that accepts and hangs up would spin.
	if p.settings.Min > 0 && c.uses == 0 && pl.now-c.readyAt < minRest && reason.isFault() {
		p.warmAfter = pl.now + minRest
	}
	pl.armPeer(p)
}

// Closed says that all of c's descriptors are closed.
func (pl *Pool) Closed(c *Conn) {
	if c.state == stateClosing {
		pl.free(c)
	}
}
