// Package permits bounds one sort of work in flight, such as dials, and decides which
// stalled work gives up its permit when others need one.
package permits

import (
	"time"

	"github.com/berth/berth/pool/internal/sample"
	"github.com/berth/berth/timerheap"
)

const (
	// Stalled work keeps its permits while it holds at most 1/StalledPart of them. A few
	// far peers then connect among many near ones.
	StalledPart = 4
	// Stalled work in 1/protectedPart of the permits is protected for minProtection, or for
	// protectedStalls stall times if that is longer. If all peers turn slow, it finds that out.
	protectedPart, protectedStalls = 8, 4
	minProtection                  = 5 * time.Second
	// 1/sparePart of the permits are kept from work that will probably be wasted, so
	// that a new peer need not wait for it.
	sparePart = 4
)

// A Permit is what one piece of work holds while it runs.
type Permit[W any] struct {
	Started          time.Duration
	stalled          bool
	rank, orphanRank timerheap.Entry[time.Duration, *W]
	rankedIn         *timerheap.Queue[time.Duration, *W]
}

func (p *Permit[W]) Stalled() bool { return p.stalled }

// Set holds the permits for work of type W.
//
// Some methods take usable: how many permits could really be used now. Stalled work gets
// a fraction of that, not of the limit, or it could take all that is left of a pool
// that long leases have almost filled.
type Set[W any] struct {
	// Times are those of the work that succeeded.
	Times   sample.Window
	running int
	// These hold stalled work, oldest first. It is in at most one of displaceable and
	// protected, and in orphans as well if nobody waits for it.
	displaceable, protected, orphans *timerheap.Queue[time.Duration, *W]
	// These say that work has been displaced at all, and since the last success.
	displacedEver, displacedLast bool
}

func New[W any]() Set[W] {
	byAge := timerheap.New[time.Duration, *W]
	return Set[W]{displaceable: byAge(), protected: byAge(), orphans: byAge()}
}

func (s *Set[W]) Running() int { return s.running }

// Stalled counts the stalled work that may have to give way, now or later.
func (s *Set[W]) Stalled() int { return s.displaceable.Len() + s.protected.Len() }

// HasSpare reports whether work that will probably be wasted can be afforded.
func (s *Set[W]) HasSpare(limit int) bool { return (limit-s.running)*sparePart > limit }

// OldestDisplaceable and OldestOrphan return nil if there is none.
func (s *Set[W]) OldestDisplaceable() *W { return s.displaceable.FirstValue() }
func (s *Set[W]) OldestOrphan() *W       { return s.orphans.FirstValue() }

// Protects reports whether p is stalled, but protected.
func (s *Set[W]) Protects(p *Permit[W]) bool { return p.rankedIn == s.protected }

func (s *Set[W]) Take(p *Permit[W], work *W) {
	p.rank.Value, p.orphanRank.Value = work, work
	s.running++
}

func (s *Set[W]) GiveBack(p *Permit[W]) {
	s.running--
	s.Unstall(p)
}

// Succeeded learns from work that has ended well.
func (s *Set[W]) Succeeded(took time.Duration) {
	s.Times.Add(took)
	s.displacedLast = false
}

// Displaced notes that work which somebody waited for has had to give way.
func (s *Set[W]) Displaced() { s.displacedEver, s.displacedLast = true, true }

// Stall marks p as stalled. Exempt work never gives way while somebody waits for it.
// If p is protected, Stall returns until when; call it again then.
func (s *Set[W]) Stall(p *Permit[W], now time.Duration, usable int, exempt bool) (protectedUntil time.Duration) {
	p.stalled = true
	p.rankIn(nil)
	until := p.Started + max(minProtection, protectedStalls*s.Times.StallTime())
	switch {
	case exempt:
	case now < until && s.protected.Len() < s.protectedShare(usable):
		p.rankIn(s.protected)
		return until
	default:
		p.rankIn(s.displaceable)
	}
	return 0
}

func (s *Set[W]) Unstall(p *Permit[W]) {
	p.stalled = false
	p.rankIn(nil)
	s.orphans.Remove(&p.orphanRank)
}

// SetOrphan says whether nobody waits for p's work. Stalled orphans give way first.
func (s *Set[W]) SetOrphan(p *Permit[W], orphan bool) {
	if !orphan || !p.stalled {
		s.orphans.Remove(&p.orphanRank)
	} else if !p.orphanRank.Queued() {
		s.orphans.Set(&p.orphanRank, p.Started)
	}
}

func (p *Permit[W]) rankIn(q *timerheap.Queue[time.Duration, *W]) {
	if p.rankedIn != nil {
		p.rankedIn.Remove(&p.rank)
	}
	if p.rankedIn = q; q != nil {
		q.Set(&p.rank, p.Started)
	}
}

// protectedShare rounds up, so with few permits it protects far more than its part.
// Do that only once work is being displaced. With a single permit, protecting it blocks
// all other work, so do that only if work was displaced since the last success.
func (s *Set[W]) protectedShare(usable int) int {
	if usable < protectedPart && !s.displacedEver || usable <= 1 && !s.displacedLast {
		return 0
	}
	return (usable + protectedPart - 1) / protectedPart
}

// Victim returns the stalled work that gives way even though somebody waits for it, or nil.
func (s *Set[W]) Victim(usable int) *W {
	switch {
	case s.Stalled() <= usable/StalledPart:
		return nil
	case s.displaceable.Len() > 0:
		return s.displaceable.FirstValue()
	case s.protected.Len() > s.protectedShare(usable):
		return s.protected.FirstValue()
	}
	return nil
}
