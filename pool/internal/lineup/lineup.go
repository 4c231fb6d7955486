// Package lineup decides which of one peer's waiters gets its next connection.
//
// While all have time, they go in order of arrival. A waiter is timely while it can
// still finish by when it is due. After that it is late, and is served only if no timely
// one is left. Otherwise an overloaded pool would serve only requests that are about to fail.
package lineup

import (
	"time"

	"github.com/berth/berth/pool/internal/list"
)

const (
	// A waiter is timely for the first 1/SurePart of its time whatever the estimate says,
	// so that a wrong estimate still lets requests through to correct it.
	SurePart = 10
	// Times due that differ by under 1/closePart of a waiter's time count as equal. Callers
	// with one timeout, who arrive slightly out of order, then keep their order of arrival.
	closePart = 16
	// StrainTime is how long urgent waiters get every other turn after one was found late.
	StrainTime = time.Second
	// These bound the work of one call.
	maxFoundLate = 64
	maxCounted   = 64
)

// A Place is one waiter's. Set its exported fields before it joins, and leave them until it has left.
type Place[W any] struct {
	Waiter       *W
	Arrived, Due time.Duration
	node         list.Node[Place[W]]
	// heapIndex is its index in the lineup's hurried, from 1, or else 0.
	heapIndex int32
}

// Budget is all the time that the waiter had when it arrived.
func (p *Place[W]) Budget() time.Duration { return p.Due - p.Arrived }

// Sure reports whether the waiter is timely whatever it needs.
func (p *Place[W]) Sure(now time.Duration) bool { return now-p.Arrived <= p.Budget()/SurePart }

// hasTimeFor reports whether so many leases, one after another, would end before p is due.
func (p *Place[W]) hasTimeFor(leases, now time.Duration, need func(*W) time.Duration) bool {
	return p.Sure(now) || p.Due-now >= leases*need(p.Waiter)
}

// dueNear reports whether other is due little later than p, or earlier.
func (p *Place[W]) dueNear(other *Place[W]) bool { return other.Due-p.Due <= p.Budget()/closePart }

// Lineup holds one peer's waiters. Its zero value is empty.
type Lineup[W any] struct {
	// timely is in order of arrival, and late in the order in which they were found late.
	timely, late list.List[Place[W]]
	latestDue    *Place[W]
	// hurried holds the timely waiters that are due well before one ahead of them.
	// With one timeout for all it stays nil.
	hurried       hurried[W]
	strainedUntil time.Duration
	// urgentTurn says that the last turn went by time due, not by arrival.
	urgentTurn bool
}

func (l *Lineup[W]) Timely() int             { return l.timely.Len() }
func (l *Lineup[W]) Late() int               { return l.late.Len() }
func (l *Lineup[W]) IsLate(p *Place[W]) bool { return p.node.In(&l.late) }

// Newest returns the timely waiter that joined last, or nil.
func (l *Lineup[W]) Newest() *Place[W] { return l.timely.Last() }

// LatestDue returns the timely waiter that is due last, as far as that can be known
// without a scan, or nil.
func (l *Lineup[W]) LatestDue() *Place[W] { return l.latestDue }

// MostUrgent returns the timely waiter that is due first, or nil.
func (l *Lineup[W]) MostUrgent() *Place[W] {
	first := l.timely.First()
	if len(l.hurried) > 0 && l.hurried[0].due < first.Due {
		return l.hurried[0].place
	}
	return first
}

func (l *Lineup[W]) Join(p *Place[W]) {
	l.timely.Push(&p.node, p)
	switch {
	case l.latestDue == nil || p.Due >= l.latestDue.Due:
		l.latestDue = p
	case !p.dueNear(l.latestDue):
		l.hurried.add(p)
	}
}

func (l *Lineup[W]) Leave(p *Place[W]) {
	p.node.Unlink()
	l.hurried.remove(p)
	if l.latestDue == p {
		if l.latestDue = l.timely.Last(); l.latestDue == nil {
			l.hurried = nil
		}
	}
}

// FindLate finds waiters that can no longer finish. need estimates how long a waiter's
// lease takes. No timer does this, since it matters only when there is something to give.
func (l *Lineup[W]) FindLate(now time.Duration, need func(*W) time.Duration) {
	for n := 0; n < maxFoundLate && l.timely.Len() > 0; n++ {
		p := l.MostUrgent()
		if p.hasTimeFor(1, now, need) {
			if p = l.timely.First(); p.hasTimeFor(1, now, need) {
				return
			}
		}
		l.Leave(p)
		l.late.Push(&p.node, p)
		l.strainedUntil = now + StrainTime
	}
}

// Next returns the waiter whose turn it is, or nil. That waiter must then leave.
func (l *Lineup[W]) Next(now time.Duration, need func(*W) time.Duration) *Place[W] {
	l.FindLate(now, need)
	switch first := l.timely.First(); {
	case first == nil:
		// The last to be found late has most time left.
		if p := l.late.First(); p != nil && p.dueNear(l.late.Last()) {
			return p
		}
		return l.late.Last()
	case !first.hasTimeFor(1, now, need): // FindLate has not got through them all
		return l.latestDue
	case now < l.strainedUntil, l.hurried != nil && !l.MostUrgent().hasTimeFor(2, now, need):
		// Arrival alone would starve short deadlines, and urgency alone long ones.
		if l.urgentTurn = !l.urgentTurn; l.urgentTurn {
			return l.MostUrgent()
		}
		return first
	default:
		l.urgentTurn = false
		return first
	}
}

// Ahead counts the waiters that will be served before p, as far as enough. One that is
// too far back to count cheaply is taken for the last.
func (l *Lineup[W]) Ahead(p *Place[W], enough int) (ahead int) {
	last := l.Timely() + l.Late() - 1
	if l.IsLate(p) {
		return min(l.Timely(), last)
	}
	for p = p.node.Prev(); p != nil && ahead < enough; p = p.node.Prev() {
		if ahead++; ahead == maxCounted {
			return last
		}
	}
	return ahead
}
