package pool

import "time"

// When a peer's tries run out while it has connections on lease, its waiters may
// do better to wait for those than to fail: a server at its own limit refuses new
// connections but serves the old. A lease may last for ever, though, so they wait
// only while the peer's leases keep turning over.

const (
	// minHope and maxHope bound how long after the start of a peer's latest lease
	// one of its connections is expected back.
	minHope = 2 * time.Second
	maxHope = 30 * time.Second
)

// turnover is how a peer's leases have gone lately.
type turnover struct {
	lastLeased time.Duration
	// longestLease is the longest of its recent leases. It fades with each shorter one.
	longestLease time.Duration
}

func (t *turnover) noteRelease(held time.Duration) {
	t.longestLease = max(min(held, maxHope), t.longestLease-t.longestLease/8)
}

// hopeEnds returns when no connection is expected back any more.
func (t *turnover) hopeEnds() time.Duration {
	return t.lastLeased + min(max(2*t.longestLease, minHope), maxHope)
}

// expectsReturn reports whether one of p's connections is likely to be free soon.
func (pl *Pool) expectsReturn(p *peer) bool { return p.hasReusable() && p.hopeEnds() > pl.now }

// reviewHope keeps p, which is out of tries, waiting or else fails its waiters.
func (pl *Pool) reviewHope(p *peer) {
	if pl.expectsReturn(p) {
		p.hopeUntil = p.hopeEnds()
		return
	}
	p.outOfTries, p.restUntil, p.hopeUntil = false, 0, 0
	pl.failWaiters(p, p.failedIn, p.lastErr)
	if !p.blamed {
		return
	}
	p.doubtContact()
	if pl.cfg.FailFast > 0 && !p.dedicated {
		p.refuseUntil = pl.now + pl.cfg.FailFast
	}
}

// tryAgain lets a peer that is out of tries dial again, because a connection that
// its waiters hoped for will not come back.
func (pl *Pool) tryAgain(p *peer) {
	if p.outOfTries {
		p.outOfTries, p.restUntil, p.hopeUntil = false, 0, 0
		pl.armPeer(p)
	}
}
