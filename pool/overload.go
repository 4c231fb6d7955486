package pool

// explainTimeout says in f whether w, which is still queued, timed out because
// more was asked of the pool than its limits allow.
func (pl *Pool) explainTimeout(w *Waiter, f *Failure) {
	p := w.peer
	switch f.Stage {
	case StageSlot, StagePunchedHold:
		f.Overloaded = p.displacedAt == 0
	case StagePeerLimit:
		f.Overloaded = p.established > 0
	case StageBackoff:
	default:
		queued := p.gate != nil && p.displacedAt == 0 && f.Stage == pl.concrete(p.stage)
		// With leases going to others, or a dial that came too late, the peer is not to blame.
		f.Overloaded = queued || p.late.len > 0 && p.lastLeased > w.arrived ||
			p.dials.len > 0 && p.displaced+p.failures == 0 && p.dials.first().try.admitted-w.arrived > f.Waited/2 &&
				p.dials.first().try.blockedBy.isCapacity()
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

func (s Stage) isCapacity() bool { return s >= StageSlot && s <= StagePermit }

func (pl *Pool) oldestLease() *Conn {
	if pl.longLeases.len > 0 {
		return pl.longLeases.first()
	}
	return pl.recentLeases.first()
}
