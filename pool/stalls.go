package pool

import (
	"time"

	"github.com/berth/berth/timerheap"
)

// A stallCheck is a permit as the deadline queue sees it.
type stallCheck permit

func (pm *permit) punching() bool { return pm.conn != nil && pm.conn.punched }

// stallTime returns the age at which p's work at g is stalled, by what is known now.
func (pl *Pool) stallTime(p *peer, g *gate) time.Duration {
	if g == &pl.dialling {
		return max(g.times.stallTime(), 2*p.dialTook)
	}
	return g.times.stallTime()
}

func (pl *Pool) stallsAt(pm *permit) time.Duration {
	at := pm.started + pl.stallTime(pm.peer, pm.gate)
	if pm.punching() {
		// A punch waits for the other end, so dials say little about it.
		at = max(at, pm.started+firstStall)
	}
	if pm.conn != nil {
		at = max(at, pm.conn.try.movingUntil)
	}
	return at
}

// watchForStall runs when pm's work starts, or proves not to be stalled after all.
func (pl *Pool) watchForStall(pm *permit) {
	pm.unstall()
	pl.arm(&pm.stallTimer, pl.stallsAt(pm))
	pl.mark(pm.peer)
}

func (s *stallCheck) expire(pl *Pool) {
	pm := (*permit)(s)
	if !pl.reached(pl.stallsAt(pm)) {
		pl.watchForStall(pm)
		return
	}
	pm.stalled = true
	pl.rankStalled(pm)
	pl.mark(pm.peer)
	if c := pm.conn; c != nil && c.inDialHandshake() {
		// The driver answers before the pool acts on the stall.
		pl.suspectStandoff(c)
		pl.askIfAnswered(c)
	}
}

// rankStalled decides whether others may take a stalled permit's place.
func (pl *Pool) rankStalled(pm *permit) {
	g := pm.gate
	pm.rankIn(nil)
	protectedUntil := pm.started + max(minProtection, protectedStalls*g.times.stallTime())
	switch {
	case pm.peer.settings.Pinned && pm.conn != nil, pm.punching():
	case pl.now < protectedUntil && g.protected.Len() < pl.protectedShare(g):
		pm.rankIn(g.protected)
		pl.arm(&pm.stallTimer, protectedUntil)
	default:
		pm.rankIn(g.displaceable)
	}
}

func (pm *permit) rankIn(q *timerheap.Queue[*permit]) {
	if pm.rankedIn != nil {
		pm.rankedIn.Remove(&pm.rank)
	}
	if pm.rankedIn = q; q != nil {
		q.Set(&pm.rank, pm.started)
	}
}

func (pm *permit) unstall() {
	pm.stalled = false
	pm.rankIn(nil)
	pm.gate.orphans.Remove(&pm.orphanRank)
}

// noteOrphan lists pm, its peer's oldest permit at its gate, as an orphan while it is
// stalled and has no waiter. Orphans are the first to be displaced.
func (pm *permit) noteOrphan() {
	p := pm.peer
	if !pm.stalled || p.waiters.len > 0 || p.settings.Pinned && pm.conn != nil {
		pm.gate.orphans.Remove(&pm.orphanRank)
	} else if _, ranked := pm.orphanRank.Deadline(); !ranked {
		pm.gate.orphans.Set(&pm.orphanRank, pm.started)
	}
}

// recheckStalls marks the next victims as no longer stalled, if the stall time has
// grown past their age.
func (pl *Pool) recheckStalls(g *gate) {
	if g.running == 0 {
		return
	}
	for _, q := range [...]*timerheap.Queue[*permit]{g.displaceable, g.orphans} {
		for pm := firstOf(q); pm != nil && !pl.reached(pl.stallsAt(pm)); pm = firstOf(q) {
			pl.watchForStall(pm)
		}
	}
}

// usablePermits is g's limit, or for dials the slots that can change hands if
// those are fewer. Stalled tries get a fraction of this, and not of the limit, or they
// could take all that is left of a pool that long leases have almost filled.
func (pl *Pool) usablePermits(g *gate) int {
	if g != &pl.dialling {
		return g.limit
	}
	free := max(pl.cfg.MaxConnections-pl.open, 0)
	return min(g.limit, free+g.running+pl.idleDirect.len+pl.recentLeases.len)
}

func (pl *Pool) protectedShare(g *gate) int {
	usable := pl.usablePermits(g)
	// One of a few permits is far more than the share, so it is protected only once tries
	// are being cut short. To protect the only one stops everybody, so that needs more.
	if usable < protectedPart && !g.displacedEver || usable <= 1 && !g.displacedLast {
		return 0
	}
	return (usable + protectedPart - 1) / protectedPart
}

// stalledVictim returns the permit that gives way next at g, or nil. Only a
// contender may take one that has a waiter.
func (pl *Pool) stalledVictim(g *gate, contender bool) *permit {
	if g.running == 0 {
		return nil
	}
	stalled := g.stalledCount()
	switch {
	case g.orphans.Len() > 0:
		return firstOf(g.orphans)
	case !contender || stalled == 0 || stalled <= pl.usablePermits(g)/stalledPart:
		return nil
	case g.displaceable.Len() > 0 && pl.now < g.displacesAt():
		return nil
	case g.displaceable.Len() > 0:
		return firstOf(g.displaceable)
	case g.protected.Len() > pl.protectedShare(g):
		return firstOf(g.protected)
	}
	return nil
}

// displacesAt returns when g's oldest displaceable permit gives way. While some
// recent work took that long and succeeded, it may merely be slow, and a passing
// burst is no reason to throw it away: a contender must first have waited a little.
func (g *gate) displacesAt() time.Duration {
	slowest := g.times.percentile(100, never)
	at := firstOf(g.displaceable).started + slowest + slowest/2
	if g.queue.contenders.Len() == 0 {
		return 0
	}
	for _, p := range [...]*peer{g.queue.anyPeer(), firstOf(g.queue.contenders)} {
		wait := g.times.stallTime()
		if p.timely.len > 0 {
			w := p.mostUrgent()
			wait = min(wait, (w.Deadline-w.arrived)/surePart)
		}
		at = min(at, p.queuedAt+wait)
	}
	return at
}

// displace ends stalled work to make room for another peer's. It costs no retry.
func (pl *Pool) displace(pm *permit) {
	p := pm.peer
	if p.waiters.len == 0 {
		pl.endWork(pm, ReasonAbandoned)
		return
	}
	p.displacedAt, pm.gate.displacedEver, pm.gate.displacedLast = pl.now, true, true
	pl.loseWork(pm)
}

// loseWork ends pm's work, and counts that as a lost try of its peer.
func (pl *Pool) loseWork(pm *permit) {
	p := pm.peer
	p.displaced++
	if pm.job != nil {
		pl.startClock(p, pm.job.began)
	} else {
		pl.startClock(p, pm.conn.try.began)
	}
	pl.armPeer(p)
	pl.endWork(pm, ReasonDisplaced)
}

func (pl *Pool) endWork(pm *permit, reason Reason) {
	if pm.job != nil {
		pl.abortJob(pm.job)
	} else {
		pl.close(pm.conn, reason, nil)
	}
}

// retryForLaterWaiter gives p a fresh start when somebody has asked for it since
// its work was displaced, or began and stalled. Each lost try makes the pause
// before that longer, so that a dead but popular peer takes little.
func (pl *Pool) retryForLaterWaiter(p *peer) {
	var at time.Duration
	switch last, pm := p.waiters.last(), p.newestPermit(); {
	case last == nil:
		p.wantsFreshTry = false
	case p.displacedAt != 0:
		if last.arrived <= p.displacedAt {
			break
		}
		if at = p.displacedAt + pl.stallBackoff(p, pl.nextGate(p)); pl.reached(at) {
			p.displacedAt, at = 0, 0
		}
	case pm != nil && pm.stalled && !pm.punching() && !p.wantsFreshTry && last.arrived > pm.started:
		at = pl.freshTry(pm)
	}
	if at != p.askAgainAt {
		p.askAgainAt = at
		pl.armPeer(p)
	}
}

// freshTry asks for a try beside the stalled pm, or in its place if the peer may have
// no more. If it is too early for that, it returns when to ask again.
func (pl *Pool) freshTry(pm *permit) time.Duration {
	p := pm.peer
	beside := pm.conn != nil && !pl.atDialLimit(p) && !pl.atLimit(p)
	pause := pl.stallBackoff(p, pm.gate)
	if !beside && (pm.job != nil || p.dials.len == 1) {
		// The fresh try would replace the peer's only one. The wait doubles with no low
		// ceiling, so that even a very slow peer connects in the end.
		pause = min(max(pl.stallTime(p, pm.gate), firstStall), maxBackoff) << min(p.displaced, maxDoublings)
	}
	if at := pm.started + pause; !pl.reached(at) {
		return at
	}
	if p.wantsFreshTry = true; !beside {
		pl.loseWork(pm)
	}
	return 0
}

// stallBackoff is how long p waits for a fresh try at g after one that stalled.
func (pl *Pool) stallBackoff(p *peer, g *gate) time.Duration {
	return pl.stallTime(p, g) << min(p.displaced, stallDoublings)
}

func (pl *Pool) nextGate(p *peer) *gate {
	if p.gate != nil {
		return p.gate
	}
	return &pl.dialling
}

func (p *peer) newestPermit() *permit {
	if p.job != nil {
		return &p.job.permit
	}
	if c := p.dials.last(); c != nil {
		return &c.try.permit
	}
	return nil
}

// dropOvertaken ends the stalled try that t was started to stand in for, if t has
// connected promptly: the peer is not slow, so that one is lost.
func (pl *Pool) dropOvertaken(p *peer, t *try) {
	stall := pl.stallTime(p, &pl.dialling)
	if c := p.dials.first(); c != nil && c.try.stalled && t.started-c.try.started >= stall && pl.now-t.started < stall {
		pl.close(c, ReasonAbandoned, nil)
	}
}
