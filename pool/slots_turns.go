package pool

import (
	"github.com/berth/berth/pool/internal/permits"
	"github.com/berth/berth/pool/internal/queue"
	"github.com/berth/berth/pool/internal/share"
	"github.com/berth/berth/pool/internal/turns"
)

// Each release of a contested slot asks whether its peer has had its turn, by the rules of
// package turns. If so, the slot is yielded.

// classTurns counts a class's slots that can change hands: those of direct connections and
// dials, but for pinned and dedicated ones and those under long leases.
type classTurns struct {
	slots turns.Slots
	// draining counts shared connections that take no more leases, to make room for other peers.
	draining int
}

// count keeps p's part of the counts true.
func (t *classTurns) count(p *peer) {
	n := int32(p.held())
	if n > 0 && (p.anonymous || p.settings.Pinned || p.conns.First().punched) {
		n = 0
	}
	t.set(p, n)
}

func (t *classTurns) set(p *peer, n int32) {
	t.slots.Change(int(p.movable), int(n))
	p.movable = n
}

func (t *classTurns) moveTo(other *classTurns, c *Conn) {
	if c.draining() {
		t.draining--
		other.draining++
	}
}

// contested reports whether anybody but c's own peer wants a slot, and c's could be had.
func (pl *Pool) contested(c *Conn) bool {
	p, g := c.peer, c.peer.class.dials
	others := pl.admission.adoptions.Len() + pl.admission.inner.otherSlot.Len() + pl.inbound.waiting()
	for r := range share.NumRules {
		if q := g.open(r); q != nil {
			if others += q.Contenders() + q.Count(queue.Displaced); p.gate == g && p.lane == r && !p.place.In(queue.Late) {
				others--
			}
		}
	}
	return (others > 0 || pl.starvedClass(p.class) != nil) && !p.settings.Pinned
}

// starvedClass returns another class than k that has room by the rules, but finds no slot.
// That takes a pool with fewer slots than classes, or one that was full before the class was known.
func (pl *Pool) starvedClass(k *class) *class {
	if pl.slots.free() > 0 {
		return nil
	}
	for other := range pl.classes.queues.waiting.All() {
		if other != k {
			return other
		}
	}
	return nil
}

// handOver passes c, which has been released, to its peer's next waiter, unless its slot is due elsewhere.
func (pl *Pool) handOver(c *Conn) {
	if over := pl.slots.overCap() || c.peer.class.overMax(); over || pl.contested(c) {
		pl.refreshQueue(c.peer.class)
		if pl.place(c); over {
			_ = pl.shrinkOne() || pl.shrinkClass(c.peer.class)
		} else {
			c.peer.lineup.FindLate(pl.clock.Now, leaseNeed)
			pl.yield(c, c.peer.lineup.Timely())
		}
		if c.state != stateIdle {
			return
		}
		if pl.serve(c, nil); c.leases == 0 {
			return // to place it again would count as another use
		}
	}
	pl.serveAndPlace(c)
}

// refreshQueue makes k's queue current, for a decision that cannot wait for Next.
func (pl *Pool) refreshQueue(k *class) {
	k.dials.refresh()
	pl.advanceMarked()
}

// yield offers the slot of c, which has just been placed as idle, to an adoption, an
// arrival or a peer with a better claim. waiting is how many waiters c's own peer has.
// Whoever is admitted evicts by the usual rules, so the victim may be another connection.
func (pl *Pool) yield(c *Conn, waiting int) {
	if pl.admission.turnOf(c, waiting).YieldsToSlotless() && (pl.admitSecondSocket(ReasonYielded) || pl.admitAdoption(ReasonYielded) || pl.acceptInTurn(c.peer.class)) {
		return
	}
	if rival := pl.rival(pl.admission.turnOf(c, waiting)); rival != nil && !pl.exhaustion.active() {
		pl.admit(rival, ReasonYielded)
	}
}

// A turn is the claim of a peer to keep the slot of one of its connections.
type turn struct {
	turns.Turn
	peer *peer
}

// turnOf returns the turn of c, for which that many of its peer's callers wait.
func (a *admission) turnOf(c *Conn, waiting int) turn {
	k, now := c.peer.class, a.clock.Now
	t := turns.Turn{
		Demand: turns.Demand{Held: c.peer.held(), Waiting: waiting}, Slots: k.turns.slots,
		Age: now - c.readyAt, Shortest: k.cfg.FairWait, Full: k.fullTurn(), Blocked: now - a.blockedSince,
	}
	if k.cfg.Balanced {
		t.Shortest = max(t.Shortest, c.cost)
	}
	return turn{t, c.peer}
}

// rival returns a queued peer that has a better claim than t, or nil.
func (pl *Pool) rival(t turn) *peer {
	if !t.MayYield() {
		return nil
	}
	k := t.peer.class
	if other := pl.starvedClass(k); other != nil {
		if q := t.rivalAt(other.dials); q != nil {
			return q
		}
	}
	return t.rivalAt(k.dials)
}

// rivalAt looks at the first peer of either order, in each open lane.
func (t turn) rivalAt(g *gate) *peer {
	// A displaced peer gets a slot that is in use only while so few tries run that its
	// own would not be displaced again.
	retries := g.hasSparePermits() && (t.Waiting == 0 || g.permits.Running() < max(g.usable()/permits.StalledPart, 1))
	for _, r := range g.lanesInTurn() {
		if lane := g.open(r); lane != nil {
			for _, o := range lane.Orders() {
				if q := g.first(lane, o, retries); q != nil && q != t.peer && t.yieldsTo(q) {
					return q
				}
			}
		}
	}
	return nil
}

func (t turn) yieldsTo(q *peer) bool {
	slotlessWait := t.peer.class.dials.main().Count(queue.Slotless) > 0
	return t.YieldsTo(turns.Demand{Held: q.atWork(), Waiting: q.lineup.Timely()}, slotlessWait)
}
