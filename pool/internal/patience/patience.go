// Package patience learns how long callers really stay.
//
// Many callers have no deadline, or a long one, and simply leave. Under overload, order of
// arrival then serves each just before it goes, and no request finishes. So once leases are being
// cut short, a waiter is ordered as if it were due when callers like it have been leaving.
package patience

import (
	"slices"
	"time"

	"github.com/berth/berth/pool/internal/sample"
)

const (
	// Learning starts once cuts outnumber the leases that finished by this many. Until then,
	// callers that leave cost nothing, and their order does not matter.
	manyCuts = 8
	// An estimate takes at least minSamples callers who stayed longer than the waiter has so far.
	minSamples = 4
	// A waiter that outlives its estimate by 1/gracePart is of a more patient kind.
	gracePart = 4
	// minMemory is the least time for which a caller's leaving is remembered.
	minMemory = time.Second
)

// Memory returns for how long it says something that a caller left at that age.
func Memory(age time.Duration) time.Duration { return max(minMemory, 2*age) }

// A Learner holds what is known of one set of callers. Its zero value knows nothing.
type Learner struct {
	// ages are those at which callers have left. They count only before forgetAt.
	ages     sample.Window
	forgetAt time.Duration
	// cuts is by how many the cuts outnumber the finished leases that waited at least half
	// of cutWait, which is how long the latest cut had waited. Quicker ones prove nothing.
	cuts    int
	cutWait time.Duration
}

// Cut notes a caller that left at the given age and so wasted a lease, or a dial of its own.
func (l *Learner) Cut(now, age, waited time.Duration) {
	l.cuts, l.cutWait = min(l.cuts+1, manyCuts), waited
	if !l.Knows(now) && l.cuts == manyCuts {
		l.ages, l.forgetAt = sample.Window{}, now+1
	}
	l.Left(now, age)
}

// Left notes a caller that left at the given age while it was still waiting.
func (l *Learner) Left(now, age time.Duration) {
	if l.Knows(now) {
		l.ages.Add(age)
		l.forgetAt = max(l.forgetAt, now+Memory(age))
	}
}

// Finished notes a lease that its caller saw through.
func (l *Learner) Finished(waited time.Duration) {
	if l.cuts > 0 && 2*waited >= l.cutWait {
		l.cuts--
	}
}

func (l *Learner) Knows(now time.Duration) bool { return now < l.forgetAt }

// Due returns when a waiter will probably leave, and when to ask again if it has not.
// With no estimate that is well short of its deadline, both are the deadline.
func (l *Learner) Due(now, arrived, deadline time.Duration) (due, review time.Duration) {
	if !l.Knows(now) {
		return deadline, deadline
	}
	ages := l.ages.Sorted()
	younger, _ := slices.BinarySearch(ages, now-arrived+1)
	if older := ages[younger:]; len(older) >= minSamples {
		if age := older[len(older)/2]; age+age/gracePart < deadline-arrived {
			return arrived + age, arrived + age + age/gracePart
		}
	}
	return deadline, deadline
}
