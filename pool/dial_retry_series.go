package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/clock"
)

// A series is a peer's tries since its last success. It is zero for a healthy peer.
type series struct {
	// failures spend the peer's retries. Tries that were lost to a stall, and waits for
	// a local port, do not.
	failures, lost, portWaits int
	giveUpAt                  time.Duration
	// restUntil holds back all dials, and warmAfter only those for the peer's minimum.
	restUntil, warmAfter time.Duration
	// refuseUntil is when fail_fast ends.
	refuseUntil time.Duration
	// displacedAt is set from when a stalled try loses its permit until the peer is
	// asked for again. askAgainAt is when a later waiter will have earned a fresh try.
	displacedAt, askAgainAt time.Duration
	wantsFreshTry           bool

	lastErr   error
	lastErrAt time.Duration
	failedKey string
	// failed is the last contact that cost the series a try, with failedErr.
	failed    *Contact
	failedErr error

	// outOfTries says that the tries have run out, in stage failedIn, but that the waiters
	// stay for a leased connection. hopeUntil is when that is next reviewed. blamed says
	// that it was the peer's fault.
	outOfTries, blamed bool
	failedIn           Stage
	hopeUntil          time.Duration
}

func (s *series) nextTimer() time.Duration {
	return clock.Earliest(s.giveUpAt, s.restUntil, s.warmAfter, s.refuseUntil, s.hopeUntil, s.askAgainAt)
}

// startClock dates the series from its first try. It waits for the first
// setback, so that a healthy peer needs no timer and is not charged for queueing.
func (s *series) startClock(began time.Duration, cfg *Config) {
	if s.giveUpAt == 0 {
		s.giveUpAt = max(began+cfg.ConnectTimeout, 1)
	}
}

// lose counts a try that was cut short.
func (s *series) lose(began time.Duration, cfg *Config) {
	s.lost++
	s.startClock(began, cfg)
}

func (s *series) noteError(err error, at time.Duration) { s.lastErr, s.lastErrAt = err, at }

func (s *series) noteDisplaced(at time.Duration) { s.displacedAt = at }
func (s *series) noteDial()                      { s.wantsFreshTry, s.displacedAt = false, 0 }
func (s *series) noteJob(dials int)              { s.wantsFreshTry = s.wantsFreshTry && dials > 0 }
func (s *series) delayWarmUp(now time.Duration)  { s.warmAfter = now + minRest }
func (s *series) endRest()                       { s.outOfTries, s.restUntil, s.hopeUntil = false, 0, 0 }

// tryAgain lets a peer that is out of tries dial again, because a connection that
// its waiters hoped for will not come back.
func (s *series) tryAgain() {
	if s.outOfTries {
		s.endRest()
	}
}

// loseDemand runs when no waiter is left. It reports whether the peer still rests,
// which a dedicated one has no reason to.
func (s *series) loseDemand(dedicated bool) (resting bool) {
	if dedicated {
		s.restUntil = 0
	}
	s.outOfTries = s.outOfTries && s.restUntil != 0
	return s.restUntil != 0
}

// endSeries makes p's next try the first of a new series. Its rests and its last error stay.
func (p *peer) endSeries() {
	s := &p.series
	s.failures, s.lost, s.portWaits, s.giveUpAt, s.displacedAt = 0, 0, 0, 0, 0
	s.failed, s.failedErr, p.ruledOut, p.resolveTook = nil, nil, nil, 0
}

// resetSeries forgets all of p's failures.
func (ps *peers) resetSeries(p *peer) {
	ps.mark(p)
	p.series, p.ruledOut = series{}, nil
}

func (p *peer) triesLeft() int {
	if p.dedicated {
		return 1 - p.series.failures
	}
	return 1 + p.class.cfg.ConnectRetries - p.series.failures
}

// tryDeadline gives a try its share of the time that the series has left.
func (p *peer) tryDeadline(began, now time.Duration) time.Duration {
	left := p.class.cfg.ConnectTimeout
	if p.series.giveUpAt != 0 {
		left = p.series.giveUpAt - began
	}
	return max(began+left/time.Duration(max(p.triesLeft(), 1)), now+1)
}

// hopeEnds returns when none of p's leased connections is expected back any more.
func (p *peer) hopeEnds() time.Duration {
	return p.history.lastLeased + min(max(2*p.history.longestLease, minHope), maxHope)
}

// expectsReturn reports whether one of p's connections is likely to be free soon.
func (p *peer) expectsReturn(now time.Duration) bool {
	return p.count.reusable > 0 && p.hopeEnds() > now
}

func (p *peer) failsFast(w *Waiter, now time.Duration) bool {
	return p.series.refuseUntil != 0 && p.class.cfg.FailFast > 0 && !w.Adoption &&
		(w.Contact == nil || p.keyToDial(w.Contact) == p.series.failedKey) && !p.expectsReturn(now)
}
