package pool

import (
	"cmp"

	"github.com/berth/berth/pool/internal/share"
)

func (pl *Pool) advanceMarked() {
	pl.peers.eachMarked(pl.advance)
	pl.unsettled = true
}

// advance runs after each change to p. It finds what p's next dial lacks, and puts p
// in the one queue for that.
func (pl *Pool) advance(p *peer) {
	if p.reshelve {
		pl.reshelve(p)
	}
	// min_interval can leave waiters beside a shared or pinned connection that has room. Its slot
	// counts as busy already, so they may lease it without queueing at the gate.
	for c := p.available(); c != nil && p.waiters.Len() > 0 && c.counted.busy > 0; c = p.available() {
		if pl.serveAndPlace(c); c == p.available() {
			break
		}
	}
	if p.waiters.Len() == 0 {
		pl.loseDemand(p)
	} else {
		// The waiters cannot use dials that began before a Clear, so end those. They are at the front.
		for c := p.dials.First(); c != nil && c.closeReason == ReasonCleared; c = p.dials.First() {
			pl.close(c, ReasonCleared, nil)
		}
	}
	pl.retryForLaterWaiter(p)

	stage, g := pl.obstacle(p)
	if p.job == nil && stage != StageLookup {
		pl.addresses.endSearch(p)
	}
	switch {
	case g == nil:
		p.dequeue()
	case g == pl.addresses.resolvers && p.nested:
		pl.addresses.startJob(p, g) // skip the queue: the Resolver call that waits for p may hold the last permit
	case g.class != nil && p.asker != nil:
		pl.admission.queueInner(p)
		stage = StageSlot
	case stage != StageNone:
		if pl.admission.enqueue(p, g); p.lane != share.None {
			stage = StagePeerShare
		}
	default:
		p.queueWarmUp()
	}

	pl.report.countStages(p, stage)
	p.class.turns.count(p)
	pl.inbound.countWaiters(p, stage)
	p.class.wake()
	pl.peers.reviewParty(p)
	if c := p.dials.First(); c != nil {
		c.try.work.noteOrphan()
	}
	if p.job != nil {
		p.job.work.noteOrphan()
	}
	if p.settings.Min > 0 && p.idle.Len() > 0 {
		p.idle.First().armAgeIfSooner(pl.clock) // it has no timer if it went idle while p was at its minimum
	}
	pl.admission.retryAdoption(p)
	pl.clock.Arm(&p.timer, p.series.nextTimer(), p.nextLease(pl.clock.Now))
}

// wanted returns how many dials p should have in flight.
func (pl *Pool) wanted(p *peer) int {
	n := p.waiters.Len()
	if p.class.own.MinInterval > 0 {
		n = min(n, 1) // the next could not use its connection yet
	}
	if p.settings.Min == 0 || !pl.peers.keepsWarm(p) || pl.closed || p.series.warmAfter != 0 {
		return n
	}
	return max(n, p.settings.Min-p.count.established)
}

// obstacle says what p's next dial or lease waits for, and the gate if peers compete for
// that. A gate with no stage is for a dial that nobody waits for.
func (pl *Pool) obstacle(p *peer) (Stage, *gate) {
	switch s := &p.series; {
	case p.isRacingInside():
		return StageConnect, nil
	case p.waiters.Len() > 0 && p.nextLease(pl.clock.Now) != 0:
		return StageInterval, nil
	case p.waiters.Len() > 0 && p.available() != nil: // the sharing rules have kept it from that connection
		return stageQueued, p.class.dials
	case pl.wanted(p) <= p.dials.Len() && !s.wantsFreshTry:
		if p.waiters.Len() > p.dials.Len() { // only min_interval makes p want fewer dials than it has waiters
			return StageInterval, nil
		}
		p.lostTurn = false
		return StageNone, nil
	case p.atLimit() || p.source.punchedOut:
		return StagePeerLimit, nil
	case s.restUntil != 0 || s.outOfTries || p.failing > 0:
		return StageBackoff, nil
	case p.job != nil:
		return p.job.stage(), nil
	case p.punching():
		return p.dials.First().stage(), nil
	case p.atDialLimit():
		return StagePermit, nil
	case p.source.contact == nil:
		return StageResolve, pl.addresses.resolvers
	case p.source.isPunch() && p.notePunchedOut():
		return StagePeerLimit, nil
	case p.needsAddresses(pl.clock.Now) && !pl.addresses.find(p):
		if p.lookupUnderWay() {
			return StageLookup, nil
		}
		return StageLookup, pl.addresses.lookups
	case p.waiters.Len() <= p.dials.Len() && !s.wantsFreshTry:
		return StageNone, p.class.dials
	}
	return stageQueued, p.class.dials
}

// atDialLimit allows a peer that has just failed only one try at a time. Tries that were ended
// but have not returned count too, or logins that ignore their context would take every slot.
func (p *peer) atDialLimit() bool {
	return p.dials.Len()+p.lingering >= cmp.Or(p.class.cfg.MaxConnecting, p.slowStart.Dials()) || p.dials.Len() > 0 && p.series.failures > 0
}

func (p *peer) punching() bool {
	c := p.dials.First()
	return c != nil && c.punched
}

// loseDemand drops what p kept only for the sake of its waiters.
func (pl *Pool) loseDemand(p *peer) {
	p.nested, p.offered = false, nil
	if p.asker != nil {
		pl.addresses.leaveTry(p)
	}
	p.stages.forgetDelays()
	if p.job != nil {
		pl.addresses.passOn(p.job, true)
	}
	if p.dedicated {
		pl.abortTries(p, ReasonAbandoned)
	}
	if p.series.loseDemand(p.dedicated) || p.dials.Len() > 0 || p.job != nil || pl.wanted(p) > 0 {
		return
	}
	p.endSeries()
	p.slowStart.Rest(pl.clock.Now)
	if p.source.isPunch() {
		p.dropContact()
	}
}
