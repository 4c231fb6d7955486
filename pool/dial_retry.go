package pool

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/berth/berth/pool/internal/incidents"
	"github.com/berth/berth/pool/internal/sample"
)

// Fault says whose fault a failure is.
type Fault uint8

const (
	// FaultPeer spends one of the peer's tries.
	FaultPeer Fault = iota
	// FaultPermanent spends them all.
	FaultPermanent
	// FaultDescriptors says that this process has no descriptor left.
	FaultDescriptors
	// FaultPorts says that this host has no local address or port left.
	FaultPorts
)

// A failure is how a try ended.
type failure struct {
	stage Stage
	began time.Duration
	err   error
	fault Fault
}

func (pl *Pool) noteFailedTry(p *peer, stage Stage, err error) {
	p.series.noteError(err, pl.clock.Now)
	if p.asker == nil { // what fails inside a Dial is that try's incident
		pl.report.incident(p, Incident{Kind: incidents.Try, Stage: stage, Err: err})
	}
}

// failTry handles a failed try of p. c is nil if it never had a socket.
func (pl *Pool) failTry(p *peer, c *Conn, f failure) {
	pl.peers.mark(p)
	s, now := &p.series, pl.clock.Now
	pl.noteFailedTry(p, f.stage, f.err)
	s.startClock(f.began, &pl.cfg)
	if c != nil {
		pl.report.dialFailed()
		s.failedKey = c.contact.Key
		if f.fault == FaultPeer || f.fault == FaultPermanent {
			pl.addresses.blamePending(c)
			p.slowStart.Failed(now, c.try.nth)
		}
	} else if p.source.contact != nil {
		s.failedKey = p.source.contact.Key
	}
	outOfDescriptors := f.fault == FaultDescriptors
	switch {
	case outOfDescriptors && p.settings.Min > 0 && p.waiters.Len() == 0:
		s.delayWarmUp(now) // to shed a connection for a warm-up would close and redial for ever
	case outOfDescriptors:
		defer pl.exhaust(f.err)
	case f.fault == FaultPorts && !p.dedicated:
		s.restUntil = now + localBackoff(s.portWaits)
		s.portWaits++
	case p.dedicated && p.source.fromCache && c != nil && s.failed == nil && f.fault == FaultPeer:
		// A dedicated dial has no retry, but this one went to cached addresses, which may be
		// out of date. Look the name up again, and do not count the try.
		s.failed = c.contact
		p.distrustContact()
	default:
		pl.spendTry(p, c, f)
	}
	if c != nil {
		pl.close(c, ReasonFailed, f.err)
	}
}

func (pl *Pool) spendTry(p *peer, c *Conn, f failure) {
	s := &p.series
	// Dials that started together often fail for the same passing reason. They may use up
	// every retry but the last, which is kept for a dial that starts after the first failure.
	if c == nil || c.try.isRetry || s.failures == 0 || p.triesLeft() > 1 {
		s.failures++
	}
	if c != nil {
		s.failed, s.failedErr = c.contact, f.err
	} else if f.stage == StageLookup {
		s.failed, s.failedErr = p.source.contact, f.err
	}
	othersInFlight := p.dials.Len() > 1 || p.dials.Len() == 1 && c == nil
	if permanent := f.fault == FaultPermanent; permanent || p.triesLeft() <= 0 && !othersInFlight {
		pl.giveUp(p, c, f.stage, permanent)
		return
	}
	pl.addresses.cancelJob(p)
	p.nextSource()
	if rest := backoff(&pl.cfg, pl.rng, s.failures); rest > 0 {
		s.restUntil = pl.clock.Now + rest
	}
}

func backoff(cfg *Config, rng *rand.Rand, failures int) time.Duration {
	doubled := min(cfg.RetryBackoff, maxBackoff) << min(max(failures-1, 0), maxDoublings)
	return jitter(rng, max(min(doubled, maxBackoff), cfg.RetryBackoff))
}

func localBackoff(waits int) time.Duration {
	return min(minLocalBackoff<<min(waits, maxDoublings), maxLocalBackoff)
}

// giveUp ends p's series. last is the try that ended it, if there is one.
func (pl *Pool) giveUp(p *peer, last *Conn, stage Stage, permanent bool) {
	s, now := &p.series, pl.clock.Now
	rest := max(minRest, backoff(&pl.cfg, pl.rng, s.failures+1))
	blamed := s.failures > 0 || s.lost > 0
	pause := blamed && p.settings.PauseOnFailure && !p.paused
	if pause {
		pl.report.lifecycle(Event{Type: EventPeerCleared, Peer: p.name, Paused: true})
	}
	if last != nil {
		pl.close(last, ReasonFailed, s.lastErr)
	}
	pl.addresses.cancelJob(p)
	pl.report.lifecycle(Event{Type: EventPeerUnreachable, Peer: p.name, Err: s.lastErr})
	if pause {
		p.paused = true
		pl.retireAll(p, false)
		pl.failAdoptions(p, ErrPaused)
		pl.eachFollower(p.name, func(*peer) {})
	}
	p.endSeries()
	if p.settings.Min > 0 && !p.paused {
		s.warmAfter = now + rest
	}
	if p.expectsReturn(now) {
		p.nextSource()
	}
	s.outOfTries, s.failedIn, s.blamed, s.restUntil = true, stage, blamed, now+rest
	if permanent {
		s.restUntil = 0
	}
	pl.reviewHope(p)
}

// reviewHope fails the waiters of p, which is out of tries, unless they do better to wait
// for its leased connections: a server at its own limit refuses new connections but serves
// the old. A lease may last for ever, so they wait only while p's leases keep turning over.
func (pl *Pool) reviewHope(p *peer) {
	s := &p.series
	if p.expectsReturn(pl.clock.Now) {
		s.hopeUntil = p.hopeEnds()
		return
	}
	s.endRest()
	pl.failWaiters(p, s.failedIn, s.lastErr)
	if !s.blamed {
		return
	}
	p.doubtContact()
	if pl.cfg.FailFast > 0 && !p.dedicated {
		s.refuseUntil = pl.clock.Now + pl.cfg.FailFast
	}
}

// expire runs at the series' nextTimer.
func (p *peer) expire(pl *Pool) {
	pl.peers.mark(p)
	s := &p.series
	if pl.clock.Reached(s.hopeUntil) {
		if s.hopeUntil = 0; s.outOfTries {
			pl.reviewHope(p)
		}
	}
	if pl.clock.Reached(s.restUntil) {
		s.endRest()
	}
	for _, at := range [...]*time.Duration{&s.askAgainAt, &s.warmAfter, &s.refuseUntil} {
		if pl.clock.Reached(*at) {
			*at = 0
		}
	}
	if pl.clock.Reached(s.giveUpAt) {
		pl.runOutOfTime(p)
	}
}

func (pl *Pool) runOutOfTime(p *peer) {
	s, last, stage := &p.series, p.dials.First(), pl.concrete(p.stages.stage, p.class)
	if last != nil {
		stage = last.stage()
	}
	if last != nil || p.job != nil || s.lastErr == nil {
		pl.noteFailedTry(p, stage, &tryTimeout{stage, pl.cfg.ConnectTimeout})
	}
	for c := range p.dials.All() {
		if c.id != 0 {
			pl.report.dialFailed()
		}
		pl.addresses.blamePending(c)
		if c != last {
			pl.close(c, ReasonFailed, s.lastErr)
		}
	}
	pl.giveUp(p, last, stage, false)
}

// retryForLaterWaiter gives p a fresh start when somebody has asked for it since its work
// was displaced, or began and stalled. Each lost try makes the pause before that longer,
// so that a dead but popular peer takes little.
func (pl *Pool) retryForLaterWaiter(p *peer) {
	s := &p.series
	s.askAgainAt = 0
	switch last, w := p.waiters.Last(), p.newestWork(); {
	case last == nil:
		s.wantsFreshTry = false
	case s.displacedAt != 0:
		if last.arrived() <= s.displacedAt {
			break
		}
		pause := cmp.Or(p.gate, p.class.dials).stallTime(p) << min(s.lost, stallDoublings)
		if at := s.displacedAt + pause; pl.clock.Reached(at) {
			s.displacedAt = 0
		} else {
			s.askAgainAt = at
		}
	case w != nil && w.permit.Stalled() && !w.punching() && !s.wantsFreshTry && last.arrived() > w.permit.Started:
		// The fresh try runs beside the stalled one, or in its place if the peer may have no more.
		beside := w.conn != nil && !p.atDialLimit() && !p.atLimit()
		pause := w.gate.stallTime(p) << min(s.lost, stallDoublings)
		if !beside && (w.job != nil || p.dials.Len() == 1) {
			// It would replace the peer's only try. This pause doubles with no low ceiling,
			// so that even a very slow peer connects in the end.
			pause = min(max(w.gate.stallTime(p), sample.FirstStall), maxBackoff) << min(s.lost, maxDoublings)
		}
		if at := w.permit.Started + pause; !pl.clock.Reached(at) {
			s.askAgainAt = at
		} else if s.wantsFreshTry = true; !beside {
			pl.endWork(w, ReasonDisplaced)
		}
	}
}

// exhaustion pauses every new socket while the process has no descriptors.
type exhaustion struct {
	// err is set during a pause. pauses counts them since the last socket connected.
	err    error
	pauses int
	timer  timer
}

func (e *exhaustion) active() bool { return e.err != nil }
func (e *exhaustion) recovered()   { e.pauses = 0 }
func (e *exhaustion) expire(pl *Pool) {
	e.err, pl.unsettled = nil, true
}

// exhaust starts a pause, and sheds one connection for each.
func (pl *Pool) exhaust(err error) {
	e := &pl.exhaustion
	if e.active() {
		return
	}
	pl.clock.Arm(&e.timer, pl.clock.Now+localBackoff(e.pauses))
	e.err, e.pauses = err, e.pauses+1
	pl.shed(claim{kind: claimExtra}, ReasonShed)
}
