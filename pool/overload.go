package pool

import "time"

// explainTimeout says in f whether w, which is still queued, timed out because
// more was asked of the pool than its limits allow.
func (pl *Pool) explainTimeout(w *Waiter, f *Failure) {
	p := w.peer
	switch f.Stage {
	case StageSlot, StagePunchedHold:
		f.Overloaded = p.displacedAt == 0
	case StageBackoff:
	default:
		queued := p.gate != nil && p.displacedAt == 0 && f.Stage == pl.concrete(p.stage)
		allLeased := f.Stage == StagePeerLimit && p.established > 0
		othersServed := p.late.len > 0 && p.lastLeased > w.arrived
		f.Overloaded = queued || allLeased || othersServed || p.dialledLate(w.arrived+f.Waited/2)
	}
	if !f.Overloaded {
		return
	}
	pl.totals.OverloadTimeouts++
	pl.overloadedUntil = pl.now + overloadMemory
	if c := pl.oldestLease(); c != nil && c.peer != p && !c.peer.anonymous && 2*c.peer.established > pl.cfg.MaxConnections {
		f.Hog = c.peer.name
	}
}

// dialledLate reports whether the pool's limits kept p from dialling until after the given time.
func (p *peer) dialledLate(after time.Duration) bool {
	c := p.dials.first()
	return c != nil && p.displaced+p.failures == 0 && c.try.admitted > after && c.try.blockedBy.isCapacity()
}

func (s Stage) isCapacity() bool { return s >= StageSlot && s <= StagePermit }

func (pl *Pool) oldestLease() *Conn {
	if pl.longLeases.len > 0 {
		return pl.longLeases.first()
	}
	return pl.recentLeases.first()
}
