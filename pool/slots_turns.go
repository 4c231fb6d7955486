package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/permits"
	"github.com/berth/berth/pool/internal/queue"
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
	t.movable += int(n - p.movable)
	if p.movable == 1 {
		t.single--
	}
	if p.movable = n; n == 1 {
		t.single++
	}
}

func (t *turns) noteClose(c *Conn) {
	if c.closeReason == ReasonYielded {
		t.draining--
	}
}

// contested reports whether anybody but c's own peer wants a slot, and c's could be had.
func (pl *Pool) contested(c *Conn) bool {
	p, g := c.peer, c.peer.class.dials
	others := g.queue.Contenders() + g.queue.Count(queue.Displaced) + pl.admission.adoptions.Len() + pl.inbound.waiting()
	if p.gate == g && !p.place.In(queue.Late) {
		others--
	}
	return others > 0 && !p.settings.Pinned
}

// handOver passes c, which has been released, to its peer's next waiter, unless its slot is due elsewhere.
func (pl *Pool) handOver(c *Conn) {
	if over := pl.slots.overCap(); over || pl.contested(c) {
		pl.refreshQueue(c.peer.class)
		if pl.place(c); over {
			pl.shrinkOne()
		} else {
			c.peer.lineup.FindLate(pl.clock.Now, leaseNeed)
			pl.yield(c, c.peer.lineup.Timely())
		}
		if c.state != stateIdle {
			return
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
	if pl.turnOf(c, waiting).yieldsToSlotless() && (pl.admitAdoption(ReasonYielded) || pl.acceptInTurn(c.peer.class)) {
		return
	}
	if rival := pl.turnOf(c, waiting).rival(); rival != nil && !pl.exhaustion.active() {
		pl.admit(rival, ReasonYielded)
	}
}

// releaseShared follows the end of one lease on c while others go on. Under steady load c
// would never be idle, so to give up its slot it takes no more leases, and drains.
func (pl *Pool) releaseShared(c *Conn) {
	overCap := pl.slots.overCap() && !c.peer.settings.Pinned && pl.conns.reusable > pl.cfg.MaxConnections
	switch {
	case c.closeReason != ReasonNone:
	case overCap || c.overPeerLimit():
		pl.condemn(c, ReasonOverLimit, nil)
	case pl.contested(c) && pl.shouldDrain(c):
		pl.condemn(c, ReasonYielded, nil)
		c.peer.class.turns.draining++
	}
	pl.serveAndPlace(c)
}

// shouldDrain reports whether somebody has waited fair_wait with a better claim to c's slot,
// and could use it.
func (pl *Pool) shouldDrain(c *Conn) bool {
	k := c.peer.class
	pl.refreshQueue(k)
	if !k.dials.hasPermit() || pl.exhaustion.active() || c.punched && !pl.cfg.Balanced && pl.victims.direct > 0 {
		return false
	}
	t, since := pl.turnOf(c, c.peer.lineup.Timely()+c.leases), pl.clock.Now
	if w := pl.admission.adoptions.First(); w != nil && t.yieldsToSlotless() {
		since = w.arrived()
	} else if rival := t.rival(); rival != nil {
		since = rival.place.Since
	}
	return pl.clock.Now-since > pl.cfg.FairWait && k.turns.draining < pl.queued()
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
	cfg := t.conn.peer.class.cfg
	return t.age >= cfg.FairWait && (!cfg.Balanced || t.age >= t.conn.cost)
}

func (t turn) hadFull() bool { return t.hadShortest() && t.age >= t.conn.peer.class.fullTurn() }

// rival returns the first peer of either order that has a better claim, or nil.
func (t turn) rival() *peer {
	if t.waiting > 0 && !t.hadShortest() {
		return nil
	}
	// A displaced peer gets a slot that is in use only while so few tries run that its
	// own would not be displaced again.
	g := t.conn.peer.class.dials
	retries := g.hasSparePermits() && (t.waiting == 0 || g.permits.Running() < max(g.usable()/permits.StalledPart, 1))
	for _, o := range g.queue.Orders() {
		if q := g.first(o, retries); q != nil && q != t.conn.peer && t.yieldsTo(q) {
			return q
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
		return k.dials.queue.Count(queue.Slotless) > 0 && 2*k.turns.single > k.turns.movable && denser(1)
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
