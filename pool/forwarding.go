package pool

import "time"

// A node that passes a request on holds two slots for it, and so does the next node.
// If its own new requests take the slots first, every node ends up waiting for
// another. So forwarded checkouts dial first, and the rest leave room for them.
//
// The pool is not told which checkouts those are. It guesses that the first one after
// each delivery is, if it comes while a delivered lease is still held.

// deferredTurns bounds how long a peer gives way, so that it never starves. A request
// that is passed on through full nodes takes about as long.
const deferredTurns = 4

type forwarding struct {
	// delivered counts the delivered leases that are held. unclaimed of them have had no checkout.
	delivered, unclaimed int
	// forwardingUntil is when the last forwarded checkout that had to wait is forgotten.
	forwardingUntil time.Duration
}

func (pl *Pool) countDelivered(c *Conn, delivered bool) {
	switch {
	case delivered == c.delivered:
	case delivered:
		pl.delivered++
		pl.unclaimed++
	default:
		pl.delivered--
		pl.unclaimed = min(pl.unclaimed, pl.delivered)
	}
	c.delivered = delivered
}

// claimDelivery reports whether a new checkout is taken to be forwarded.
func (pl *Pool) claimDelivery() bool {
	if pl.unclaimed == 0 {
		return false
	}
	pl.unclaimed--
	return true
}

// noteForwarding runs when a forwarded checkout has to wait.
func (pl *Pool) noteForwarding() { pl.forwardingUntil = pl.now + max(pl.fullTurn(), overloadMemory) }

// forwards reports whether p's newest waiter is forwarded, and no dial is under way for it.
func (p *peer) forwards() bool {
	return p.waiters.len > 0 && p.waiters.last().forwarded && p.dials.len == 0
}

// heldBack reports whether p, which is queued to dial, must leave the room to
// forwarded checkouts and to arrivals. While a pool that is three quarters full
// has either, it keeps its own dials and checkouts under half of the slots.
func (pl *Pool) heldBack(p *peer) bool {
	if !pl.leavesRoom() || p.inList.list == &pl.dialling.queue.urgent || pl.deferenceEnds(p) == 0 {
		return false
	}
	own := pl.dialling.running + pl.inState[stateLeased] - pl.delivered
	return own > 0 && 2*(own+1) >= pl.cfg.MaxConnections
}

func (pl *Pool) leavesRoom() bool {
	inDemand := pl.isForwarding() || pl.inboundHandshakes > 0 && 2*pl.inboundHandshakes >= pl.cfg.MaxInbound
	return inDemand && 4*pl.open >= 3*pl.cfg.MaxConnections
}

// deferenceEnds returns when p, which is queued, stops giving way, or 0 if it has.
func (pl *Pool) deferenceEnds(p *peer) time.Duration {
	longest := pl.fullTurn() / 2 // enough to learn whether arrivals bring requests to pass on
	if pl.isForwarding() {
		longest = deferredTurns * pl.fullTurn()
	}
	if at := p.queuedAt + longest; at > pl.now {
		return at
	}
	return 0
}

// forwardsFirst reports whether the urgent peers at g go ahead out of turn.
func (pl *Pool) forwardsFirst(g *gate) bool {
	if !pl.isForwarding() || g.queue.urgent.len == 0 {
		return false
	}
	next := g.queue.slotless.first()
	return next == nil || pl.deferenceEnds(next) != 0
}

// acceptsFirst reports whether arrivals go ahead out of turn. Each holds a slot at
// its sender while it waits.
func (pl *Pool) acceptsFirst() bool {
	return pl.isForwarding() && 2*pl.inboundConns < pl.cfg.MaxConnections
}

func (pl *Pool) isForwarding() bool { return pl.now < pl.forwardingUntil }

// holdBackEnds returns when waiting alone may free a peer that is held back, or never.
func (pl *Pool) holdBackEnds() time.Duration {
	if !pl.leavesRoom() {
		return never
	}
	q := &pl.dialling.queue
	at := never
	for _, p := range [...]*peer{q.slotless.first(), q.slotted.first(), q.displaced.first(), q.late.last(), firstOf(q.contenders)} {
		if p != nil && pl.heldBack(p) {
			at = min(at, pl.deferenceEnds(p))
		}
	}
	if at != never && pl.isForwarding() {
		at = min(at, pl.forwardingUntil)
	}
	return at
}
