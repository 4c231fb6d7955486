package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/clock"
	"github.com/berth/berth/pool/internal/list"
	"github.com/berth/berth/pool/internal/queue"
	"github.com/berth/berth/pool/internal/share"
)

// admission holds all who wait for a slot, and says whose turn it is. Peers wait at the gates
// of their classes. Adoptions and inner checkouts need no permit, and have queues of their own.
type admission struct {
	classes   *classQueues
	adoptions list.List[Waiter]
	inner     innerQueues
	// blockedSince is when the queues last moved.
	blockedSince time.Duration
	acceptedLast bool
	// timer is for when punched_grace will let an adoption in.
	timer timer
	clock *clock.Clock[expirer]
}

func (a *admission) noteProgress() { a.blockedSince = a.clock.Now }

// stuckSince returns the earlier of when a claim was queued and when the queues last moved,
// since those ahead of it may have waited longer.
func (a *admission) stuckSince(queued time.Duration) time.Duration {
	return min(queued, a.blockedSince)
}

// queued counts the peers and adoptions that wait for any slot that the pool can find.
func (a *admission) queued() int {
	return a.classes.queued + a.adoptions.Len() + a.inner.otherSlot.Len()
}

// noteDemand runs just before one is added to those.
func (a *admission) noteDemand() {
	if a.queued() == 0 {
		a.noteProgress()
	}
}

// admitOne takes one step that the limits allow, and reports whether it did.
func (pl *Pool) admitOne() bool {
	a := &pl.admission
	if pl.closed {
		pl.clock.Stop(&a.timer)
		pl.inbound.endShutOut()
		return pl.shrinkOne()
	}
	if pl.recallForEviction() || pl.shrinkOne() || pl.admitInner() || pl.admitAt(pl.addresses.resolvers) || pl.admitAt(pl.addresses.lookups) || pl.admitInTurn() || pl.admitWarmUp() {
		return true
	}
	var grace time.Duration
	if w := a.adoptions.First(); w != nil {
		grace = pl.victims.graceEnds(a.stuckSince(w.arrived()))
	}
	pl.clock.Arm(&a.timer, grace)
	return false
}

// admitInTurn alternates between accepts and the queues while both want slots,
// so that a flood of either does not starve the other.
func (pl *Pool) admitInTurn() bool {
	a := &pl.admission
	if !a.acceptedLast && pl.accept() {
		a.acceptedLast = true
		return true
	}
	if pl.admitAdoption(ReasonEvicted) || pl.admitDial() {
		a.acceptedLast = false
		return true
	}
	return a.acceptedLast && pl.accept()
}

// acceptInTurn lets an arrival have a yielded slot, but not twice running while peers want one.
func (pl *Pool) acceptInTurn(k *class) bool {
	a := &pl.admission
	a.acceptedLast = !(a.acceptedLast && k.dials.main().Count(queue.Slotless) > 0) && !pl.inbound.full() && pl.accept()
	return a.acceptedLast
}

// admitAt starts the work of one peer that is queued at g, if the limits allow. It reports
// whether it took a step.
func (pl *Pool) admitAt(g *gate) bool {
	if g.queued() == 0 {
		return false
	}
	if pl.mayAdmit(g) {
		for _, r := range g.lanesInTurn() {
			if q := g.open(r); q != nil && pl.admitFrom(g, q) {
				return true
			}
		}
	}
	if g.class == nil {
		g.arm(earliest(pl.clock.Now, g.displacesAt()))
	}
	return false
}

func (pl *Pool) admitFrom(g *gate, q *queue.Queue[peer]) bool {
	for _, o := range q.Orders() {
		if p := g.first(q, o, g.hasSparePermits()); p != nil && pl.admit(p, ReasonEvicted) {
			return true
		}
	}
	if g.contenders() > 0 || !g.hasSparePermits() {
		return false
	}
	p := g.firstLate(q)
	return p != nil && pl.admit(p, ReasonEvicted)
}

// mayAdmit rules out, cheaply, that any peer could start work at g.
func (pl *Pool) mayAdmit(g *gate) bool {
	if g != pl.addresses.resolvers && pl.exhaustion.active() {
		return false
	}
	g.refresh()
	if _, ok := g.permitFor(true); !ok {
		return false
	}
	return g.class == nil || pl.hasRoom(g.class.claim(true, 0))
}

// permitFor reports whether more work may start at g, and returns the stalled work that must
// give way for that. A class at its limit of busy slots can only replace a dial of its own.
func (g *gate) permitFor(contender bool) (stalled *work, ok bool) {
	switch k := g.class; {
	case g.permits.Running() >= g.limit() || k != nil && k.full():
		stalled = g.stalledVictim(contender)
	case !g.hasPermit():
		stalled = k.all.stalledVictim(k, contender)
	default:
		return nil, true
	}
	return stalled, stalled != nil
}

// overLimit reports whether g could start no work even in the place of some other.
func (g *gate) overLimit() bool {
	k := g.class
	return g.permits.Running() > g.limit() ||
		k != nil && (k.all.permits.Busy() > k.all.permits.Total || k.full() && k.usage.slots.Busy() > k.limit())
}

func (k *class) claim(contender bool, since time.Duration) claim {
	return claim{kind: claimDial, class: k, ownOnly: k.atMax(), contender: contender, since: since}
}

// admit lets p through the gate at which it is queued, if there is room for it, and reports
// whether it took a step. A connection that it evicts closes for the given reason.
func (pl *Pool) admit(p *peer, reason Reason) bool {
	g, k := p.gate, p.class
	if g.class != nil && p.available() != nil {
		if k.full() {
			return false
		}
		pl.serveWarm(p)
		return true
	}
	stalled, ok := g.permitFor(p.place.Contends())
	switch {
	case !ok, g.class != nil && pl.heldBack(p):
		return false
	case g.overLimit():
		pl.displace(stalled)
	case g.class == nil:
		if stalled != nil {
			pl.displace(stalled)
		}
		pl.addresses.startJob(p, g)
	default:
		cl := k.claim(p.place.Contends(), p.place.Since)
		victim, ok := pl.room(cl)
		if !ok {
			return false
		}
		if stalled != nil && cl.ownOnly && stalled.peer.class != k {
			pl.displace(stalled) // its slot would not make room in k
		} else if stalled != nil {
			victim = stalled.conn // it has both a permit and a slot to give
		}
		pl.dial(p, victim, reason)
	}
	return true
}

// armDialGate sets the timer for the moment when waiting alone may let one of k's peers dial.
func (pl *Pool) armDialGate(k *class) {
	g, at := k.dials, pl.holdBackEnds(k)
	for r := range share.NumRules {
		if q := g.open(r); q != nil {
			at = earliest(pl.clock.Now, at, pl.victims.graceEnds(pl.admission.stuckSince(q.Senior().place.Since)))
		}
	}
	if k.full() { // a lease that turns long raises its limit
		at = earliest(pl.clock.Now, at, k.leases.nextLong(pl.clock.Now))
	}
	for other := range pl.classes.queues.stalled.All() {
		if other == k || !k.heldByOwnLimits() {
			// Stalled tries give way sooner once fewer slots can change hands.
			other.leases.findLong(pl.clock.Now)
			at = earliest(pl.clock.Now, at, other.leases.nextLong(pl.clock.Now), other.dials.displacesAt())
		}
	}
	g.arm(at)
}

// arm sets g's timer, or stops it if at is not set.
func (g *gate) arm(at time.Duration) { g.clock.Arm(&g.timer, at) }
