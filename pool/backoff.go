package pool

import "time"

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

const (
	maxBackoff = 30 * time.Second
	// minRest separates one series of tries from the next, when no failed
	// checkout would put an end to them.
	minRest = time.Second
	// maxDoublings keeps shifted durations far from overflow.
	maxDoublings = 20
)

// retryState follows a series: a peer's tries since its last success. Times
// are zero when they are not set.
type retryState struct {
	failures, displaced, portWaits int
	giveUpAt                       time.Duration
	// restUntil holds back all dials, warmAfter only warm-ups.
	restUntil, warmAfter time.Duration
	refuseUntil          time.Duration
	// displacedAt is set from when a stalled try loses its place until the peer is
	// asked for again. askAgainAt is when a later waiter will have earned a fresh try.
	displacedAt, askAgainAt time.Duration
	wantsFreshTry           bool
	lastErr                 error
	failedKey               string
	// failed is the last contact that cost the series a try, with failedErr.
	failed    *Contact
	failedErr error
	// outOfTries says that the tries ran out but waiters stay for a leased connection.
	// hopeUntil is when that is next reviewed.
	outOfTries bool
	hopeUntil  time.Duration
	// failedIn is the stage in which the tries ran out, and blamed says that it was
	// by the peer's fault.
	failedIn Stage
	blamed   bool
	// ruledOut holds the addresses that the series is not to try again.
	ruledOut []contactAddr
}

func (pl *Pool) triesLeft(p *peer) int {
	if p.dedicated {
		return 1 - p.failures
	}
	return 1 + pl.cfg.ConnectRetries - p.failures
}

// tryDeadline gives a try its share of the time that the series has left.
func (pl *Pool) tryDeadline(p *peer, began time.Duration) time.Duration {
	left := pl.cfg.ConnectTimeout
	if p.giveUpAt != 0 {
		left = p.giveUpAt - began
	}
	return max(began+left/time.Duration(max(pl.triesLeft(p), 1)), pl.now+1)
}

// startClock dates the series from its first try. It waits for the first
// setback, so that a healthy peer needs no timer and is not charged for queueing.
func (pl *Pool) startClock(p *peer, began time.Duration) {
	if p.giveUpAt == 0 {
		p.giveUpAt = max(began+pl.cfg.ConnectTimeout, 1)
	}
}

// failTry handles a failed try of p. c is nil if it never had a socket.
func (pl *Pool) failTry(p *peer, c *Conn, stage Stage, began time.Duration, err error, fault Fault) {
	p.lastErr = err
	pl.startClock(p, began)
	if c != nil {
		pl.totals.DialFailures++
		p.failedKey = c.contact.Key
		if fault == FaultPeer || fault == FaultPermanent {
			pl.demotePending(c)
		}
	} else if p.contact != nil {
		p.failedKey = p.contact.Key
	}
	switch {
	case fault == FaultDescriptors && p.settings.Min > 0 && p.waiters.len == 0:
		// A warm-up sheds nothing, or it would close and redial for ever.
		pl.closeFailed(c, err)
		p.warmAfter = pl.now + minRest
	case fault == FaultDescriptors:
		pl.closeFailed(c, err)
		pl.exhaust(err)
	case fault == FaultPorts && !p.dedicated:
		pl.closeFailed(c, err)
		p.restUntil = pl.now + localBackoff(p.portWaits)
		p.portWaits++
	case p.dedicated && p.fromCache && c != nil && p.failed == nil && fault == FaultPeer:
		// Its one try is not lost to addresses that the name may have left.
		p.failed = c.contact
		pl.closeFailed(c, err)
		p.distrustContact()
	default:
		pl.spendTry(p, c, stage, fault == FaultPermanent)
	}
	pl.armPeer(p)
}

func (pl *Pool) closeFailed(c *Conn, err error) {
	if c != nil {
		pl.close(c, ReasonFailed, err)
	}
}

func (pl *Pool) spendTry(p *peer, c *Conn, stage Stage, permanent bool) {
	// Tries that set out together often fail for one passing reason, so however many
	// they are, they leave the last retry.
	if c == nil || c.try.isRetry || p.failures == 0 || pl.triesLeft(p) > 1 {
		p.failures++
	}
	if c != nil {
		p.failed, p.failedErr = c.contact, p.lastErr
	} else if stage == StageLookup {
		p.failed, p.failedErr = p.contact, p.lastErr
	}
	othersInFlight := p.dials.len > 1 || p.dials.len == 1 && c == nil
	if permanent || pl.triesLeft(p) <= 0 && !othersInFlight {
		pl.giveUp(p, c, stage, permanent)
		return
	}
	pl.closeFailed(c, p.lastErr)
	pl.cancelJob(p)
	p.nextSource()
	if backoff := pl.backoff(p.failures); backoff > 0 {
		p.restUntil = pl.now + backoff
	}
}

func (pl *Pool) backoff(failures int) time.Duration {
	ceiling := max(pl.cfg.RetryBackoff, maxBackoff)
	doubled := min(pl.cfg.RetryBackoff, maxBackoff) << min(max(failures-1, 0), maxDoublings)
	return pl.jitter(min(max(doubled, pl.cfg.RetryBackoff), ceiling))
}

// jitter returns between half and all of d.
func (pl *Pool) jitter(d time.Duration) time.Duration {
	return d - time.Duration(pl.rng.Int64N(int64(d/2)+1))
}

// giveUp ends p's series. last is the try that ended it, if there is one.
func (pl *Pool) giveUp(p *peer, last *Conn, stage Stage, permanent bool) {
	cause, rest := p.lastErr, max(minRest, pl.backoff(p.failures+1))
	peersFault := p.failures > 0 || p.displaced > 0
	pause := peersFault && p.settings.PauseOnFailure && !p.paused
	if pause {
		pl.reportCleared(p, true, false)
	}
	pl.closeFailed(last, cause)
	pl.cancelJob(p)
	if pl.detail >= DetailLifecycle {
		pl.report(Event{Type: EventPeerUnreachable, Peer: p.name, Err: cause})
	}
	if pause {
		p.paused = true
		pl.retireConns(p, false)
		pl.failAdoptions(p, ErrPaused)
	}
	pl.endSeries(p)
	p.restUntil = 0
	if p.settings.Min > 0 && !p.paused {
		p.warmAfter = pl.now + rest
	}
	if pl.expectsReturn(p) {
		p.nextSource()
	}
	p.outOfTries, p.failedIn, p.blamed = true, stage, peersFault
	if !permanent {
		p.restUntil = pl.now + rest
	}
	pl.reviewHope(p)
}

func (pl *Pool) endSeries(p *peer) {
	p.failures, p.displaced, p.portWaits, p.giveUpAt, p.resolveTook = 0, 0, 0, 0, 0
	p.failed, p.failedErr, p.ruledOut, p.displacedAt = nil, nil, nil, 0
	pl.armPeer(p)
}

// resetRetries forgets all of p's failures.
func (pl *Pool) resetRetries(p *peer) {
	p.retryState = retryState{}
	pl.mark(p)
	pl.timers.Remove(&p.timer)
}

func (pl *Pool) armPeer(p *peer) {
	pl.mark(p)
	pl.arm(&p.timer, p.giveUpAt, p.restUntil, p.warmAfter, p.refuseUntil, p.hopeUntil, p.askAgainAt)
}

func (p *peer) expire(pl *Pool) {
	if pl.reached(p.hopeUntil) {
		if p.hopeUntil = 0; p.outOfTries {
			pl.reviewHope(p)
		}
	}
	if pl.reached(p.restUntil) {
		p.restUntil, p.outOfTries, p.hopeUntil = 0, false, 0
	}
	if pl.reached(p.askAgainAt) {
		p.askAgainAt = 0
	}
	if pl.reached(p.warmAfter) {
		p.warmAfter = 0
	}
	if pl.reached(p.refuseUntil) {
		p.refuseUntil = 0
	}
	if pl.reached(p.giveUpAt) {
		pl.runOutOfTime(p)
	}
	pl.armPeer(p)
}

func (pl *Pool) runOutOfTime(p *peer) {
	last := p.dials.first()
	stage := pl.tryStage(p, last)
	if last != nil || p.job != nil || p.lastErr == nil {
		p.lastErr = &tryTimeout{stage, pl.cfg.ConnectTimeout}
	}
	for c := range p.dials.all() {
		if c.id != 0 {
			pl.totals.DialFailures++
		}
		pl.demotePending(c)
		if c != last {
			pl.close(c, ReasonFailed, p.lastErr)
		}
	}
	pl.giveUp(p, last, stage, false)
}
