package pool

import (
	"github.com/berth/berth/pool/internal/queue"
	"github.com/berth/berth/pool/internal/share"
)

// In a busy pool nearly every checkout joins a line for connections that are all leased, and nearly
// every release shortens it. Neither changes what the peer lacks, so neither needs it advanced.

// noteWaiters runs when p has gained or lost a waiter.
func (pl *Pool) noteWaiters(p *peer) {
	if !p.waitsSteadily() {
		pl.peers.mark(p)
		return
	}
	stage, others := p.stages.stage, pl.admission.queued()
	p.class.report.countBehind(&p.stages, p.waiters.Len())
	pl.inbound.countWaiters(p, stage)
	if p.gate != nil {
		p.gate.main().Rank(&p.place, p.lineup.Timely(), p.held(), p.lineup.LatestDue().Due-p.headStart, false)
		others--
		// When a stalled dial gives way depends on the waiters' deadlines.
		pl.unsettled = pl.unsettled || pl.classes.queues.stalled.Len() > 0 || !pl.poolIsSpent()
	}
	pl.unsettled = pl.unsettled || others > 0 || pl.inbound.arrivals > 0 || pl.classes.slots.Shared()
}

// waitsSteadily reports whether p waits only for a release or a slot, and would with one waiter more or fewer.
func (p *peer) waitsSteadily() bool {
	retrying := p.timer.Queued() || p.series.displacedAt != 0
	if p.marked || p.waiters.Len() < 2 || p.dials.Len() > 0 || p.job != nil || retrying || p.available() != nil {
		return false
	}
	if p.gate == nil {
		return p.stages.stage == StagePeerLimit
	}
	return p.stages.stage == stageQueued && p.lane == share.None && p.place.In(queue.Slotted) && p.lineup.Timely() >= 2
}
