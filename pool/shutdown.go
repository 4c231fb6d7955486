package pool

import "slices"

// Drain refuses all checkouts from now on, and closes each connection as soon
// as it has no lease.
func (pl *Pool) Drain() {
	if !pl.closed {
		pl.shutDown(false)
		if pl.detail >= DetailLifecycle {
			pl.report(Event{Type: EventDraining})
		}
	}
}

// Stop is Drain without the wait: it closes leased connections too.
func (pl *Pool) Stop() { pl.shutDown(true) }

// Empty reports whether the pool holds no socket.
func (pl *Pool) Empty() bool { return pl.open == 0 }

func (pl *Pool) shutDown(interrupt bool) {
	pl.closed = true
	peers := slices.Collect(pl.allPeers.all())
	for _, p := range peers {
		pl.failWaiters(p, StageNone, ErrClosed)
		pl.failAdoptions(p, ErrClosed)
		pl.cancelJob(p)
	}
	for _, c := range slices.Collect(pl.conns.all()) {
		c.watched = c.watched && !interrupt
		switch {
		case c.inGoodbye && interrupt:
			pl.endGoodbye(c)
		case c.state == stateLeased && !interrupt:
			pl.condemn(c, ReasonPoolClosed, nil)
		default:
			pl.close(c, ReasonPoolClosed, nil)
		}
	}
	for _, p := range peers {
		pl.resetRetries(p)
	}
}
