package pool

// A lineup is the order in which one peer's waiters are served. Each of them is in
// timely or in late.
type lineup struct {
	// timely is in order of arrival. late holds those that were passed over because
	// they can no longer finish, in the order in which that was found.
	timely, late list[Waiter]
	// latestDue is the timely waiter with the latest deadline, as far as that can be
	// known without a scan. It is nil only if timely is empty.
	latestDue *Waiter
	// hurried holds the timely waiters that are due well before one ahead of them.
	// With one timeout for all it is never needed, and stays nil.
	hurried hurried
}

func (l *lineup) join(w *Waiter) {
	l.timely.push(&w.inLine, w)
	switch {
	case l.latestDue == nil || w.Deadline >= l.latestDue.Deadline:
		l.latestDue = w
	case !w.dueNear(l.latestDue):
		l.hurried.add(w)
	}
}

// dueNear reports whether other is due little later than w, or earlier.
func (w *Waiter) dueNear(other *Waiter) bool {
	return other.Deadline-w.Deadline <= w.budget()/closePart
}

func (l *lineup) leave(w *Waiter) {
	w.inLine.unlink()
	l.hurried.remove(w)
	if l.latestDue == w {
		if l.latestDue = l.timely.last(); l.latestDue == nil {
			l.hurried = nil
		}
	}
}

// mostUrgent returns the timely waiter that is due first.
func (l *lineup) mostUrgent() *Waiter {
	first := l.timely.first()
	if len(l.hurried) > 0 && l.hurried[0].deadline < first.Deadline {
		return l.hurried[0].Waiter
	}
	return first
}

// passOver finds waiters of p that can no longer finish. No timer does that, since
// it matters only when there is a connection or a permit to give.
func (pl *Pool) passOver(p *peer) {
	for n := 0; n < maxPassedOver && p.timely.len > 0; n++ {
		w := p.mostUrgent()
		if pl.canFinish(w, nil) {
			if w = p.timely.first(); pl.canFinish(w, nil) {
				return
			}
		}
		p.leave(w)
		p.late.push(&w.inLine, w)
		p.strainedUntil = pl.now + overloadMemory
	}
}

// nextInLine returns the waiter that gets p's next lease, or nil.
func (pl *Pool) nextInLine(p *peer) *Waiter {
	pl.passOver(p)
	switch first := p.timely.first(); {
	case first == nil:
		// The last to be passed over has most time left.
		if w := p.late.first(); w != nil && w.dueNear(p.late.last()) {
			return w
		}
		return p.late.last()
	case !pl.canFinish(first, nil): // passOver has not got through them all
		return p.latestDue
	case pl.now < p.strainedUntil, p.hurried != nil && pl.lastChance(p.mostUrgent()):
		// Arrival alone would starve short deadlines, and urgency alone long ones.
		if p.urgentTurn = !p.urgentTurn; p.urgentTurn {
			return p.mostUrgent()
		}
		return first
	default:
		p.urgentTurn = false
		return first
	}
}

// worthAdmitting reports whether p has a waiter that could finish by way of g,
// beyond those that its dials will serve.
func (pl *Pool) worthAdmitting(p *peer, g *gate) bool {
	return p.timely.len > 0 && (p.timely.len > p.dials.len || p.wantsFreshTry) &&
		(pl.canFinish(p.latestDue, g) || pl.canFinish(p.timely.last(), g))
}
