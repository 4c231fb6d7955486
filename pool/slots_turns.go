package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/permits"
	"github.com/berth/berth/pool/internal/queue"
	"github.com/berth/berth/pool/internal/share"
)

// A busy peer's connections are never idle, so eviction alone would starve the others.
// Each release therefore asks whether the slot has had its turn, and should be yielded.

// turns counts a class's slots that can change hands: those of direct connections and
// dials, but for pinned and dedicated ones and those under long leases.
type turns struct {
	// single counts those of them that are their peer's only one.
	movable, single int
	// draining counts shared connections that take no more leases, to make room for other peers.
	draining int
}

// count keeps p's part of the counts true.
func (t *turns) count(p *peer) {
	n := int32(p.held())
	if n > 0 && (p.anonymous || p.settings.Pinned || p.conns.First().punched) {
		n = 0
	}
	t.set(p, n)
}

func (t *turns) set(p *peer, n int32) {
	t.movable += int(n - p.movable)
	if p.movable == 1 {
		t.single--
	}
	if p.movable = n; n == 1 {
		t.single++
	}
}

func (t *turns) moveTo(other *turns, c *Conn) {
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
	if pl.turnOf(c, waiting).yieldsToSlotless() && (pl.admitSecondSocket(ReasonYielded) || pl.admitAdoption(ReasonYielded) || pl.acceptInTurn(c.peer.class)) {
		return
	}
	if rival := pl.rival(pl.turnOf(c, waiting)); rival != nil && !pl.exhaustion.active() {
		pl.admit(rival, ReasonYielded)
	}
}

// A turn is the claim of a connection's own peer to keep its slot.
type turn struct {
	conn *Conn
	// waiting is how many of the peer's callers want it.
	waiting int
	// age is the connection's, and blocked how long the queues have stood still.
	age, blocked time.Duration
}

func (pl *Pool) turnOf(c *Conn, waiting int) turn {
	return turn{c, waiting, pl.clock.Now - c.readyAt, pl.clock.Now - pl.admission.blockedSince}
}

func (t turn) hadShortest() bool {
	cfg := &t.conn.peer.class.cfg
	return t.age >= cfg.FairWait && (!cfg.Balanced || t.age >= t.conn.cost)
}

func (t turn) hadFull() bool { return t.hadShortest() && t.age >= t.conn.peer.class.fullTurn() }

// rival returns a queued peer that has a better claim than t, or nil.
func (pl *Pool) rival(t turn) *peer {
	if t.waiting > 0 && !t.hadShortest() {
		return nil
	}
	k := t.conn.peer.class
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
	retries := g.hasSparePermits() && (t.waiting == 0 || g.permits.Running() < max(g.usable()/permits.StalledPart, 1))
	for _, r := range g.lanesInTurn() {
		if lane := g.open(r); lane != nil {
			for _, o := range lane.Orders() {
				if q := g.first(lane, o, retries); q != nil && q != t.conn.peer && t.yieldsTo(q) {
					return q
				}
			}
		}
	}
	return nil
}

func (t turn) yieldsTo(q *peer) bool {
	k, own, theirs := t.conn.peer.class, t.conn.peer.held(), q.held()
	// denser compares q, with one more slot, to this peer with the given number.
	denser := func(slots int) bool { return q.lineup.Timely()*slots > densityRatio*t.waiting*(theirs+1) }
	switch {
	case theirs == 0 || t.waiting == 0:
		return t.yieldsToSlotless()
	case !t.hadFull():
		return false
	case own == 1:
		// The slot would go to a peer with none. If peers with one slot already hold over
		// half of the movable ones, a peer with many more waiters may have it instead.
		return k.dials.main().Count(queue.Slotless) > 0 && 2*k.turns.single > k.turns.movable && denser(1)
	}
	return own > theirs+1 && denser(own-1)
}

func (t turn) yieldsToSlotless() bool {
	switch k := t.conn.peer.class; {
	case t.waiting == 0:
		return true
	case t.conn.peer.held() <= 1:
		return t.hadFull()
	case 2*k.turns.single < k.turns.movable:
		return t.hadShortest()
	default:
		// Peers with one slot hold half of the movable ones, and normally take turns in
		// those. This one gives way only if the queue has stood still for a whole turn.
		return t.hadFull() && t.blocked >= k.fullTurn()
	}
}
