package pool

import (
	"cmp"
	"time"

	"github.com/berth/berth/pool/internal/list"
	"github.com/berth/berth/pool/internal/sample"
)

// history is how one peer's dials and leases have gone lately.
type history struct {
	// dialTook is how long its last good dial took.
	dialTook   time.Duration
	lastLeased time.Duration
	// longestLease is the longest of its recent leases. It fades with each shorter one.
	longestLease time.Duration
	// evictedAt is when the last connection that it lost to eviction went idle.
	evictedAt time.Duration
	// Until these times, its callers have lately cancelled, and one has hung up on a query that runs on.
	leavingUntil, hungUpUntil time.Duration
	// longLeases counts its connections in its class's leases.long.
	longLeases int32
	// comesBack says that its callers return just after a release; see awaitComeback.
	comesBack bool
}

func (h *history) noteDial(took time.Duration)      { h.dialTook = took }
func (h *history) noteLease(now time.Duration)      { h.lastLeased = max(now, 1) }
func (h *history) noteEviction(since time.Duration) { h.evictedAt = since }
func (h *history) noteNoComeback()                  { h.comesBack = false }
func (h *history) comebackTime() time.Duration      { return max(h.dialTook/comebackPart, minComeback) }

func (h *history) noteLeaving(until time.Duration) { h.leavingUntil = max(h.leavingUntil, until) }
func (h *history) noteHangUp(until time.Duration)  { h.hungUpUntil = max(h.hungUpUntil, until) }

func (h *history) noteRelease(held time.Duration) {
	h.longestLease = max(min(held, maxHope), h.longestLease-h.longestLease/8)
}

func (h *history) noteWait(now time.Duration) {
	h.comesBack = h.comesBack || h.evictedAt != 0 && now-h.evictedAt <= h.comebackTime()
}

// leaseLog knows how long a class's leases last, and which have gone on for too long to count on.
type leaseLog struct {
	peers *peers
	// firstTimes has only each peer's first, which busy peers cannot crowd out.
	times, firstTimes sample.Window
	// These hold the leased connections, by the start of their latest lease.
	recent, long list.List[Conn]
}

// begin runs for each new lease on c. timed says that its length is worth learning.
func (l *leaseLog) begin(c *Conn, now time.Duration, timed bool) {
	l.unlist(c)
	c.leasedAt, c.timed = now, timed
	if c.state != stateClosing {
		l.recent.Push(&c.inLeases, c)
	}
	c.countUse()
}

// end runs when c's last lease ends, or c closes under it.
func (l *leaseLog) end(c *Conn, now time.Duration) {
	if c.timed {
		c.timed = false
		l.learn(c.peer, now-c.leasedAt)
	}
	l.unlist(c)
	c.countUse()
}

func (l *leaseLog) learn(p *peer, took time.Duration) {
	l.times.Add(took)
	if p.history.longestLease == 0 {
		l.firstTimes.Add(took)
	}
}

func (l *leaseLog) unlist(c *Conn) {
	if c.inLeases.In(&l.long) {
		c.peer.history.longLeases--
		l.peers.mark(c.peer)
	}
	c.inLeases.Unlink()
}

func (l *leaseLog) moveTo(other *leaseLog, c *Conn) {
	if c.inLeases.In(&l.long) {
		other.long.Push(&c.inLeases, c)
	} else if c.inLeases.Listed() {
		other.recent.Push(&c.inLeases, c)
	}
}

// nextLong returns when the oldest recent lease becomes a long one, or 0.
func (l *leaseLog) nextLong(now time.Duration) time.Duration {
	c := l.recent.First()
	switch {
	case c == nil:
		return 0
	case now < c.leasedAt+minLongLease:
		return c.leasedAt + minLongLease
	}
	return c.leasedAt + l.longAfter()
}

// longAfter returns the age at which a lease is a long one.
func (l *leaseLog) longAfter() time.Duration {
	return max(2*l.times.Percentile(needPercentile), minLongLease)
}

// findLong has no timer: it runs before each decision that depends on it.
func (l *leaseLog) findLong(now time.Duration) {
	for at := l.nextLong(now); at != 0 && at <= now; at = l.nextLong(now) {
		c := l.recent.First()
		l.long.Push(&c.inLeases, c)
		c.peer.history.longLeases++
		c.countUse()
		l.peers.mark(c.peer)
	}
}

// oldest returns the connection whose latest lease began first, or nil.
func (l *leaseLog) oldest() *Conn { return cmp.Or(l.long.First(), l.recent.First()) }

// leaseNeed estimates the time that w needs once it has a connection.
func leaseNeed(w *Waiter) time.Duration {
	own, _ := w.needs(nil)
	// While a timeout costs a slot for seconds, only a waiter with most of its time left is worth the risk.
	if budget := w.place.Budget(); w.peer.class.dials.clock.Now < w.peer.history.hungUpUntil {
		return max(own, min(budget-budget/waryPart, never/2))
	}
	return own
}

// canFinish reports whether w has time to pass g and the later gates, and to use its lease.
func (w *Waiter) canFinish(g *gate, now time.Duration) bool {
	if w.place.Sure(now) {
		return true
	}
	need, _ := w.needs(g)
	return w.place.Due-now >= need
}

// needs estimates that time. g is nil for a connection that is ready. usual goes by the
// class's percentiles. own takes, for each step, the time of w's peer where that is longer.
//
// Times longer than w's budget are ignored: they came from other kinds of request.
func (w *Waiter) needs(g *gate) (own, usual time.Duration) {
	p, k, budget := w.peer, w.peer.class, w.place.Budget()
	ofMost := func(times *sample.Window) time.Duration { return times.PercentileBelow(needPercentile, budget) }
	step := func(times *sample.Window, ofPeer time.Duration) {
		if ofPeer >= budget {
			ofPeer = 0
		}
		most := ofMost(times)
		own, usual = own+max(most, ofPeer), usual+most
	}
	// A peer that has had no lease yet is judged by others that had none.
	step(&k.leases.times, cmp.Or(p.history.longestLease, ofMost(&k.leases.firstTimes)))
	if w.Dedicated {
		own = 0 // its deadline is for the dial alone
	}
	if g != nil && g != k.dials {
		step(&g.permits.Times, 0)
	}
	if g != nil && p.source.isPunch() {
		step(&k.dials.permits.Times, ofMost(&k.punchTimes))
	} else if g != nil {
		step(&k.dials.permits.Times, p.history.dialTook)
	}
	return own + own/needMargin + wakeSlack, usual + usual/needMargin + wakeSlack
}
