package pool

import "time"

const (
	// waitForDial is how long an arrival waits for a dial that would leave a direct
	// connection to evict, before it takes a punched one.
	waitForDial = 250 * time.Millisecond
	// standoff is how long an arrival waits before it takes the slot of a dial that is
	// in its handshake. Jitter may halve it, which still outlasts a distant TLS 1.2 handshake.
	standoff = 3 * time.Second
	// maxStandoffs bounds the doublings of that wait.
	maxStandoffs = 5
)

type inbound struct {
	// arrivals counts the sockets that listeners have to accept, and acceptors the
	// connections that wait for a victim's slot to accept one in.
	arrivals, acceptors int
	// inboundConns includes acceptors. Of those, replacing have a victim that it counts too.
	inboundConns, replacing, closingInbound int
	// These hold the accepted connections that may be evicted, least recently used first.
	idleInbound, idlePunchedInbound list[Conn]

	// shutOutSince is when arrivals last began to find no room, or 0. standoffEnds is
	// set with it.
	shutOutSince, standoffEnds time.Duration
	shutOutTimer               timer
	// dialHandshakes holds the dials that wait for the other end to accept, oldest first.
	dialHandshakes list[Conn]
	// standoffs counts the dials that have given way since one last succeeded.
	standoffs int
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

// admitAccept finds a slot for an arrival, and reports whether there was one.
func (pl *Pool) admitAccept() bool {
	inbound := pl.inboundConns - pl.replacing
	if pl.arrivals <= pl.acceptors || pl.closed || pl.exhausted() ||
		pl.open > pl.cfg.MaxConnections || inbound > pl.cfg.MaxInbound {
		pl.endShutOut()
		return false
	}
	var victim *Conn
	atLimit := inbound == pl.cfg.MaxInbound
	if atLimit || pl.open == pl.cfg.MaxConnections {
		if victim = pl.victimForArrival(atLimit); victim == nil {
			return false
		}
	}
	pl.endShutOut()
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
	if victim.dialled() && victim.try != nil {
		pl.giveWay(victim)
	} else {
		pl.evict(victim, ReasonEvicted)
	}
	pl.awaitSlots(c)
	return true
}

// victimForArrival returns what an arrival may evict now. At max_inbound that must
// be an inbound connection. If there is nothing, it sets the timer for the moment
// when waiting alone will change that.
func (pl *Pool) victimForArrival(atLimit bool) *Conn {
	direct, punched := pl.idleDirect.first(), pl.idlePunched.first()
	if atLimit {
		direct, punched = pl.idleInbound.first(), pl.idlePunchedInbound.first()
	}
	if direct != nil {
		return direct
	}
	if pl.shutOutSince == 0 {
		pl.shutOutSince = max(pl.now, 1)
		pl.standoffEnds = pl.now + pl.jitter(standoff<<pl.standoffs)
	}
	var punchedAt, dialAt time.Duration
	if punched != nil {
		if punchedAt = pl.punchedYieldsAt(atLimit); pl.reached(punchedAt) {
			return punched
		}
	}
	dial := pl.dialHandshakes.first()
	if dial != nil && !atLimit && pl.acceptors+pl.inboundHandshakes == 0 {
		if dialAt = pl.standoffEnds + max(dial.try.connected-pl.shutOutSince, 0); pl.reached(dialAt) {
			return dial
		}
	}
	pl.arm(&pl.shutOutTimer, punchedAt, dialAt)
	return nil
}

// punchedYieldsAt returns when an arrival may evict a punched connection, or 0 if
// waiting will not allow it. It does not while any accepted direct connection
// exists, so a flood of arrivals costs only one punched connection.
func (pl *Pool) punchedYieldsAt(atLimit bool) time.Duration {
	switch {
	case pl.directInbound > 0, pl.closing > pl.owed:
		return 0
	case atLimit, pl.cfg.Balanced, pl.direct == 0:
		return pl.shutOutSince
	case pl.direct == pl.directDials:
		return pl.shutOutSince + waitForDial
	case pl.cfg.PunchedGrace > 0:
		return pl.shutOutSince + pl.cfg.PunchedGrace
	}
	return 0
}

// giveWay ends a standoff: two full nodes whose last slots hold dials to each other.
// The wait is jittered, so that one of them gives way and the other's dial succeeds.
func (pl *Pool) giveWay(dial *Conn) {
	pl.standoffs = min(pl.standoffs+1, maxStandoffs)
	dial.peer.displacedAt = pl.now
	pl.loseWork(&dial.try.permit)
}

func (pl *Pool) endShutOut() {
	if pl.shutOutSince != 0 {
		pl.shutOutSince = 0
		pl.timers.Remove(&pl.shutOutTimer)
	}
}

func (pl *Pool) accept(c *Conn) {
	pl.countAcceptor(c.try, -1)
	pl.arrivals = max(pl.arrivals-1, 0)
	pl.setState(c, stateConnecting)
	c.try.deadline = pl.now + inboundHandshakeTimeout
	pl.armTry(c)
	pl.do(Action{Op: OpAccept, Conn: c})
}

func (pl *Pool) overInbound() bool {
	return pl.inboundConns-pl.acceptors-pl.closingInbound > pl.cfg.MaxInbound
}

// shrinkInbound evicts one connection from a pool whose max_inbound has been lowered.
func (pl *Pool) shrinkInbound() bool {
	if pl.idleInbound.len == 0 || !pl.overInbound() {
		return false
	}
	pl.evict(pl.idleInbound.first(), ReasonOverLimit)
	return true
}
