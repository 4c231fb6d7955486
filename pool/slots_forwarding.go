package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/queue"
)

// A node that passes a request on holds two slots for it, and so does the next node.
// If its own new requests take the slots first, every node ends up waiting for
// another. So forwarded checkouts dial first, and the rest leave room for them.
//
// The pool is not told which checkouts those are. It guesses that the first one after
// each delivery is, if it comes while a delivered lease is still held.
type forwarding struct {
	// delivered counts the delivered leases that are held. unclaimed of them have had no checkout.
	delivered, unclaimed int
	// until is when the last forwarded checkout that had to wait is forgotten.
	until time.Duration
}

func (f *forwarding) active(now time.Duration) bool { return now < f.until }

func (f *forwarding) noteWait(now, turn time.Duration) { f.until = now + max(turn, overloadMemory) }

// count says whether c now has a delivered lease.
func (f *forwarding) count(c *Conn, delivered bool) {
	switch {
	case delivered == c.delivered:
	case delivered:
		f.delivered++
		f.unclaimed++
	default:
		f.delivered--
		f.unclaimed = min(f.unclaimed, f.delivered)
	}
	c.delivered = delivered
}

// claimDelivery reports whether a new checkout is taken to be forwarded.
func (f *forwarding) claimDelivery() bool {
	if f.unclaimed == 0 {
		return false
	}
	f.unclaimed--
	return true
}

// deferenceEnds returns when p, which is queued, stops giving way, or 0 if it has.
func (f *forwarding) deferenceEnds(p *peer, now time.Duration) time.Duration {
	longest := p.class.fullTurn() / 2 // enough to learn whether arrivals bring requests to pass on
	if f.active(now) {
		longest = deferredTurns * p.class.fullTurn()
	}
	if at := p.place.Since + longest; at > now {
		return at
	}
	return 0
}

// forwards reports whether p's newest waiter is forwarded, and no dial is under way for it.
func (p *peer) forwards() bool {
	return p.waiters.Len() > 0 && p.waiters.Last().forwarded && p.dials.Len() == 0
}

// heldBack reports whether p, which is queued to dial, must leave the room to forwarded
// checkouts and to arrivals. While a pool that is three quarters full has either, it keeps
// its own dials and checkouts under half of the slots.
func (pl *Pool) heldBack(p *peer) bool {
	if !pl.leavesRoom() || p.place.In(queue.Urgent) || pl.forwarding.deferenceEnds(p, pl.clock.Now) == 0 {
		return false
	}
	own := pl.classes.permits.Busy() + pl.conns.inState[stateLeased] - pl.forwarding.delivered
	return own > 0 && 2*(own+1) >= pl.cfg.MaxConnections
}

func (pl *Pool) leavesRoom() bool {
	inDemand := pl.forwarding.active(pl.clock.Now) || pl.inbound.handshakes > 0 && 2*pl.inbound.handshakes >= pl.cfg.MaxInbound
	return inDemand && 4*pl.slots.open >= 3*pl.cfg.MaxConnections
}

// holdBackEnds returns when waiting alone may free a peer of k that is held back, or never.
func (pl *Pool) holdBackEnds(k *class) time.Duration {
	at := never
	if !pl.leavesRoom() {
		return at
	}
	for r := range k.dials.lanes {
		q := &k.dials.lanes[r].queue
		for _, p := range [...]*peer{
			q.First(queue.Slotless), q.First(queue.Slotted), q.First(queue.Displaced), q.First(queue.Late), q.Head(queue.ByDensity, false),
		} {
			if p != nil && pl.heldBack(p) {
				at = min(at, pl.forwarding.deferenceEnds(p, pl.clock.Now))
			}
		}
	}
	if at != never && pl.forwarding.active(pl.clock.Now) {
		at = min(at, pl.forwarding.until)
	}
	return at
}
