package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/list"
	"github.com/berth/berth/pool/internal/queue"
)

// admission holds what waits for a slot besides the dial queue and arrivals, and whose turn it is.
type admission struct {
	// warmUps holds peers that are ready to dial, but only for their minimum.
	warmUps   list.List[peer]
	adoptions list.List[Waiter]
	// blockedSince is when the queues last moved.
	blockedSince time.Duration
	acceptedLast bool
	// timer is for when waiting alone will move the queues.
	timer timer
}

func (a *admission) queueWarmUp(p *peer) {
	if !p.inWarmUps.Listed() {
		p.dequeue()
		a.warmUps.Push(&p.inWarmUps, p)
	}
}

func (a *admission) noteProgress(now time.Duration) { a.blockedSince = now }

// queued counts the peers and adoptions that wait for a slot.
func (pl *Pool) queued() int { return pl.class.dials.queue.Len() + pl.admission.adoptions.Len() }

// noteDemand runs just before one is added to those.
func (pl *Pool) noteDemand() {
	if pl.queued() == 0 {
		pl.admission.noteProgress(pl.clock.Now)
	}
}

// admitOne takes one step that the limits allow, and reports whether it did.
func (pl *Pool) admitOne() bool {
	if pl.closed {
		pl.clock.Stop(&pl.admission.timer)
		pl.inbound.endShutOut(pl.clock)
		return false
	}
	if pl.recallForEviction() || pl.shrinkOne() || pl.admitAt(pl.resolvers) || pl.admitAt(pl.lookups) || pl.admitInTurn() {
		return true
	}
	if p := pl.admission.warmUps.First(); p != nil && pl.hasSpareFor(p) {
		pl.dial(p, nil, ReasonNone)
		return true
	}
	pl.armAdmission()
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
	if pl.admitAdoption(ReasonEvicted) || pl.admitAt(pl.class.dials) {
		a.acceptedLast = false
		return true
	}
	return a.acceptedLast && pl.accept()
}

// acceptInTurn lets an arrival have a yielded slot, but not twice running while peers want one.
func (pl *Pool) acceptInTurn(k *class) bool {
	a := &pl.admission
	a.acceptedLast = !(a.acceptedLast && k.dials.queue.Count(queue.Slotless) > 0) &&
		pl.inbound.staying() < pl.cfg.MaxInbound && pl.accept()
	return a.acceptedLast
}

// admitAt starts the work of one peer that is queued at g, if the limits allow.
func (pl *Pool) admitAt(g *gate) bool {
	q := &g.queue
	if q.Len() == 0 {
		return false
	}
	if pl.mayAdmit(g) {
		for _, o := range q.Orders() {
			if p := g.first(o, g.hasSparePermits()); p != nil && pl.admit(p, ReasonEvicted) {
				return true
			}
		}
		if q.Contenders() == 0 && q.Count(queue.Late) > 0 && g.hasSparePermits() && pl.admit(q.First(queue.Late), ReasonEvicted) {
			return true
		}
	}
	g.armDisplacement()
	return false
}

// mayAdmit rules out, cheaply, that any peer could pass g.
func (pl *Pool) mayAdmit(g *gate) bool {
	if g != pl.resolvers && pl.exhaustion.active() {
		return false
	}
	g.refresh()
	if !g.hasPermit() && g.stalledVictim(true) == nil {
		return false
	}
	return g.class == nil || pl.hasRoom(claim{kind: claimDial, contender: true})
}

// admit lets p through the gate at which it is queued, if there is room for it. A
// connection that it evicts closes for the given reason.
func (pl *Pool) admit(p *peer, reason Reason) bool {
	g := p.gate
	var stalled *work
	if !g.hasPermit() {
		if stalled = g.stalledVictim(p.place.Contends()); stalled == nil || g.permits.Running() > g.limit {
			return false
		}
	}
	if g.class == nil {
		if stalled != nil {
			pl.displace(stalled)
		}
		pl.startJob(p, g)
		return true
	}
	if pl.heldBack(p) {
		return false
	}
	victim, ok := pl.room(claim{kind: claimDial, contender: p.place.Contends(), since: p.place.Since})
	if ok && stalled != nil {
		victim = stalled.conn // it has both a permit and a slot to give
	}
	if ok {
		pl.dial(p, victim, reason)
	}
	return ok
}

// hasSpareFor reports whether a dial of p's would evict and overtake nobody.
func (pl *Pool) hasSpareFor(p *peer) bool {
	return p.class.dials.hasPermit() && pl.queued() == 0 && pl.slots.free() > 0 && !pl.exhaustion.active()
}

// armAdmission sets the timer for the moment when waiting alone will move the queues.
func (pl *Pool) armAdmission() {
	a, k := &pl.admission, pl.class
	if pl.queued() == 0 {
		pl.clock.Stop(&a.timer)
		return
	}
	pl.report.noteLack(pl.lack())
	var forAdoption, forDial, forLongLease time.Duration
	if w := a.adoptions.First(); w != nil {
		forAdoption = pl.graceEnds(w.arrived())
	}
	if p := k.dials.queue.Senior(); p != nil {
		forDial = pl.graceEnds(p.place.Since)
	}
	if k.dials.permits.Stalled() > 0 {
		// Stalled tries give way sooner once fewer slots can change hands.
		k.leases.findLong(pl.clock.Now)
		forLongLease = k.leases.nextLong(pl.clock.Now)
	}
	pl.clock.Arm(&a.timer, forAdoption, forDial, forLongLease, pl.holdBackEnds(k))
}
