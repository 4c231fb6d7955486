package pool

import "time"

// Some work has no bound of its own, such as failing a million waiters. The pool
// does maxEffort steps of it and then asks for the time again, so that deadlines
// are not held up.
type bulkWork struct {
	// effort counts the steps since the time last moved.
	effort       int
	massFailures []massFailure
}

// A massFailure fails the waiters that a peer had at one moment.
type massFailure struct {
	peer *peer
	at   time.Duration
	// stage is StageNone if each waiter's own is to be reported.
	stage Stage
	cause error
}

// failWaiters fails all of p's waiters. While some are left over, p does not dial.
func (pl *Pool) failWaiters(p *peer, stage Stage, cause error) {
	if m := (massFailure{p, pl.now, stage, cause}); !pl.failSome(m) {
		p.massFailures++
		pl.mark(p)
		pl.massFailures = append(pl.massFailures, m)
	}
}

func (pl *Pool) failSome(m massFailure) (done bool) {
	for w := m.peer.waiters.first(); w != nil && w.arrived <= m.at; w = m.peer.waiters.first() {
		// A closed pool has no other deadline to keep.
		if pl.effort++; pl.effort > maxEffort && !pl.closed {
			return false
		}
		stage := m.stage
		if stage == StageNone {
			stage = pl.stageOf(w)
		}
		pl.answerFailure(w, m.peer, stage, m.cause)
		pl.dismiss(w)
	}
	return true
}

func (pl *Pool) resumeMassFailure() {
	if m := pl.massFailures[0]; pl.failSome(m) {
		m.peer.massFailures--
		pl.mark(m.peer)
		pl.massFailures[0], pl.massFailures = massFailure{}, pl.massFailures[1:]
	}
}
