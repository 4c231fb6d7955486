package pool

import (
	"github.com/berth/berth/pool/internal/list"
	"github.com/berth/berth/pool/internal/share"
)

// classQueues says which classes to look at, so that admission scans none. A class that
// its own limits hold back is parked instead.
type classQueues struct {
	// waiting holds the classes with queued peers. They take turns.
	waiting list.List[class]
	// queued counts the peers in the main lanes of those.
	queued int
	// local holds those that may have a step which needs no permit and no slot.
	local list.List[class]
	// warming holds those with warmUps, and stalled those whose dials have stalled.
	warming, stalled list.List[class]
	parking          parking
}

// classLists is one class's part in that.
type classLists struct {
	inOrder, inWaiting, inLocal, inWarming, inStalled, inParking list.Node[class]
	queued                                                       int
	// held says that it has been parked since its queue was last empty.
	held bool
}

// delays reports whether k's limits may be keeping somebody waiting.
func (k *class) delays() bool { return k.lists.held || k.own.MinInterval > 0 || k.overMax() }

// delaying reports whether a slot that turns idle may let somebody through.
func (cs *classes) delaying(freeSlots int) bool {
	q := &cs.queues
	return q.waiting.Len()+q.local.Len()+q.parking.classes.Len() > 0 || q.warming.Len() > 0 && freeSlots > 0
}

// wake runs after any change that may let one of k's peers through.
func (k *class) wake() {
	k.lists.inParking.Unlink()
	q, queued := &k.all.queues, k.dials.queued() > 0
	k.lists.held = k.lists.held && queued
	k.keepIn(&q.waiting, &k.lists.inWaiting, queued)
	k.keepIn(&q.local, &k.lists.inLocal, k.dials.warm() > 0 || k.overMax())
	k.keepIn(&q.warming, &k.lists.inWarming, k.warmUps.Len() > 0)
	k.countQueued()
}

// wakeClasses runs when the Config has changed.
func (pl *Pool) wakeClasses() {
	for k := range pl.classes.inOrder.All() {
		k.wake()
	}
	pl.unsettled = true
}

func (k *class) keepIn(l *list.List[class], n *list.Node[class], belongs bool) {
	if !belongs {
		n.Unlink()
	} else if !n.Listed() {
		l.Push(n, k)
	}
}

func (k *class) countQueued() {
	n := 0
	if k.lists.inWaiting.Listed() {
		n = k.dials.main().Len()
	}
	k.all.queues.queued += n - k.lists.queued
	k.lists.queued = n
}

// holdBack takes k out of the classes that take turns.
func (k *class) holdBack() {
	k.lists.inWaiting.Unlink()
	k.countQueued()
	if cs, clock := k.all, k.dials.clock; k.full() && cs.slots.HeldBack(&k.usage.slots) {
		clock.Arm(&cs.poorestTimer, clock.Now+min(max(poorestLeases*k.leases.times.Percentile(needPercentile), minPoorest), maxPoorest))
	}
	k.park()
}

// heldByOwnLimits reports whether none of k's queued peers could dial even in an empty pool.
func (k *class) heldByOwnLimits() bool {
	atLimit := k.full() || k.atMax() && k.idle.Direct()+k.idle.Punched() == 0 || k.all.permits.Full(&k.usage.permits)
	if k.mustShrink() || atLimit && k.dials.stalledVictim(k.dials.contenders() > 0) == nil {
		return true
	}
	for r := range share.NumRules {
		if k.dials.open(r) != nil {
			return false
		}
	}
	return true
}

// admitDial starts one dial, or serves one peer from its idle connection. It reports
// whether it took a step.
func (pl *Pool) admitDial() bool {
	q := &pl.classes.queues
	for range q.waiting.Len() {
		k := q.waiting.First()
		if pl.admitAt(k.dials) {
			q.waiting.Push(&k.lists.inWaiting, k)
			return true
		}
		k.report.noteLack(pl.lack(k))
		pl.armDialGate(k)
		if k.heldByOwnLimits() {
			first := !k.lists.held
			if k.lists.held = true; first && len(pl.stock.log) > 0 {
				pl.RecallAll() // stock counts as busy, and may be all that holds k back
				return true
			}
			k.holdBack()
		} else if pl.poolIsSpent() {
			break // it keeps its turn
		} else {
			q.waiting.Push(&k.lists.inWaiting, k)
		}
	}
	return pl.stepLocally()
}

// poolIsSpent reports whether no class could dial, whatever its own limits. It spares
// admitDial from asking each of a thousand waiting classes after every input.
func (pl *Pool) poolIsSpent() bool {
	cs := &pl.classes
	if pl.exhaustion.active() || pl.slots.free() < 0 {
		return true
	}
	full := pl.slots.free() == 0 && pl.victims.all.Direct()+pl.victims.all.Punched() == 0
	return (full || cs.permits.Busy() >= cs.permits.Total) && cs.stalledVictim(nil, true) == nil
}

// stepLocally sheds a connection of a class that is over its max, or serves a peer that
// waited beside an idle connection and could not get through its gate.
func (pl *Pool) stepLocally() bool {
	for k := range pl.classes.queues.local.All() {
		if pl.shrinkClass(k) {
			return true
		}
		if p := k.dials.firstWarm(); p != nil && !k.full() {
			if !k.dials.relane(p) {
				pl.serveWarm(p)
			}
			return true
		}
		if k.lists.inLocal.Unlink(); k.dials.warm() > 0 {
			k.park()
		}
	}
	return false
}

// serveWarm gives a queued peer's waiter the idle connection that the rules now allow.
func (pl *Pool) serveWarm(p *peer) {
	p.gate.endTurn(p)
	p.dequeue()
	pl.admission.noteProgress()
	pl.peers.mark(p)
	if c := p.available(); c != nil {
		pl.serveAndPlace(c)
	}
}

// admitWarmUp starts one dial that nobody waits for, if that costs nobody anything.
func (pl *Pool) admitWarmUp() bool {
	for k := range pl.classes.queues.warming.All() {
		if !pl.hasSpare() {
			break
		}
		if p := k.nextWarmUp(); p != nil {
			pl.dial(p, nil, ReasonNone)
			return true
		}
		if k.lists.inWarming.Unlink(); k.warmUps.Len() > 0 {
			k.park()
		}
	}
	return false
}

// hasSpare reports whether a dial would evict and overtake nobody.
func (pl *Pool) hasSpare() bool {
	cs := &pl.classes
	return cs.permits.Busy() < cs.permits.Total && pl.admission.queued() == 0 && pl.slots.free() > 0 && !pl.exhaustion.active()
}

// hasSpare reports whether the same is true within k.
func (k *class) hasSpare() bool {
	return k.dials.hasPermit() && !k.atMax() && !k.full() && k.dials.main().Len() == 0
}

func (p *peer) mayDialUnasked() bool { return p.class.hasSpare() && p.mayTake() }

// nextWarmUp looks past peers that a rule holds back. Each of those has busy slots, so they are few.
func (k *class) nextWarmUp() *peer {
	if k.hasSpare() {
		for p := range k.warmUps.All() {
			if p.mayTake() {
				return p
			}
		}
	}
	return nil
}

func (p *peer) queueWarmUp() {
	if !p.inWarmUps.Listed() {
		p.dequeue()
		p.class.warmUps.Push(&p.inWarmUps, p)
	}
}

// noteStall runs when one of k's dials has stalled.
func (k *class) noteStall() {
	k.keepIn(&k.all.queues.stalled, &k.lists.inStalled, true)
	k.wake()
}

// stalledVictim returns the stalled dial that gives way to one of k's, or nil. It is k's
// own if there is one. k is nil for a claim that no class makes.
func (cs *classes) stalledVictim(k *class, contender bool) *work {
	if k != nil {
		if w := k.dials.stalledVictim(contender); w != nil {
			return w
		}
	}
	for other := range cs.queues.stalled.All() {
		if g := other.dials; g.permits.Stalled() == 0 && g.permits.OldestOrphan() == nil {
			other.lists.inStalled.Unlink()
		} else if other != k {
			if w := g.stalledVictim(contender); w != nil {
				return w
			}
		}
	}
	return nil
}
