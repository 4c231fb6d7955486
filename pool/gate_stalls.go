package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/lineup"
	"github.com/berth/berth/pool/internal/permits"
	"github.com/berth/berth/pool/internal/queue"
	"github.com/berth/berth/pool/internal/sample"
	"github.com/berth/berth/pool/internal/share"
)

// work is a dial or a job, as its gate sees it.
type work struct {
	gate *gate
	peer *peer
	// Exactly one of these is set.
	conn *Conn
	job  *Job

	permit permits.Permit[work]
	// timer is for when it stalls, and then for when it stops being protected.
	timer timer
}

func (w *work) takePermit(g *gate, p *peer) {
	w.gate, w.peer, w.timer.Value = g, p, w
	g.permits.Take(&w.permit, w)
	if g.class != nil {
		g.class.all.permits.Add(&g.class.usage.permits, 1, share.Jam{})
	}
}

// start runs when w, which has its permit, really begins.
func (w *work) start() {
	w.permit.Started = w.gate.clock.Now
	w.watch()
}

func (w *work) end() {
	w.gate.permits.GiveBack(&w.permit)
	w.gate.clock.Stop(&w.timer)
	if k := w.gate.class; k != nil {
		k.all.permits.Add(&k.usage.permits, -1, share.Jam{})
		k.wake()
	}
}

func (w *work) succeeded() { w.gate.permits.Succeeded(w.gate.clock.Now - w.permit.Started) }

func (w *work) punching() bool   { return w.conn != nil && w.conn.punched }
func (w *work) pinnedDial() bool { return w.conn != nil && w.peer.settings.Pinned }

// stallTime returns the age at which p's work at g is stalled, by what is known now.
func (g *gate) stallTime(p *peer) time.Duration {
	if g.class != nil {
		return max(g.permits.Times.StallTime(), 2*p.history.dialTook)
	}
	return g.permits.Times.StallTime()
}

func (w *work) stallsAt() time.Duration {
	at := w.permit.Started + w.gate.stallTime(w.peer)
	if w.punching() {
		at = max(at, w.permit.Started+sample.FirstStall) // it waits for the other end, so dials say little about it
	}
	if w.conn != nil {
		at = max(at, w.conn.try.movingUntil)
	}
	return at
}

// watch runs when w starts, or proves not to be stalled after all.
func (w *work) watch() {
	w.gate.permits.Unstall(&w.permit)
	w.gate.clock.Arm(&w.timer, w.stallsAt())
	w.gate.peers.mark(w.peer)
}

func (w *work) expire(pl *Pool) {
	if !pl.clock.Reached(w.stallsAt()) {
		w.watch()
		return
	}
	w.stall()
	pl.peers.mark(w.peer)
	if c := w.conn; c != nil && c.inDialHandshake() {
		pl.inbound.suspectStandoff(c)
		pl.look(c) // the driver answers before the pool acts on the stall
	}
}

func (w *work) stall() {
	g := w.gate
	if g.class != nil {
		g.class.noteStall()
	}
	if until := g.permits.Stall(&w.permit, g.clock.Now, g.usable(), w.pinnedDial() || w.punching()); until != 0 {
		g.clock.Arm(&w.timer, until)
	}
}

// noteOrphan runs for a peer's oldest work at its gate.
func (w *work) noteOrphan() {
	w.gate.permits.SetOrphan(&w.permit, w.peer.waiters.Len() == 0 && !w.pinnedDial())
	if k := w.gate.class; k != nil && w.permit.Stalled() {
		k.noteStall()
	}
}

// refresh catches up with what time alone changes: leases turn long, and the stall time
// may have grown past the age of the next victims.
func (g *gate) refresh() {
	if g.class != nil {
		g.class.leases.findLong(g.clock.Now)
	}
	for w := g.permits.OldestDisplaceable(); w != nil && !g.clock.Reached(w.stallsAt()); w = g.permits.OldestDisplaceable() {
		w.watch()
	}
	for w := g.permits.OldestOrphan(); w != nil && !g.clock.Reached(w.stallsAt()); w = g.permits.OldestOrphan() {
		w.watch()
	}
}

// stalledVictim returns the work that gives way next at g, or nil. Only a
// contender may displace work that somebody waits for.
func (g *gate) stalledVictim(contender bool) *work {
	if w := g.permits.OldestOrphan(); w != nil || !contender || g.permits.Stalled() == 0 {
		return w
	}
	if w := g.permits.Victim(g.usable()); w != nil && g.clock.Now >= g.displacesAt() {
		return w
	}
	return nil
}

// displacesAt returns when g's oldest displaceable work gives way. While some recent work
// took that long and succeeded, it may merely be slow, and a passing burst is no reason
// to throw it away: a contender must first have waited a little.
func (g *gate) displacesAt() time.Duration {
	oldest := g.permits.OldestDisplaceable()
	if oldest == nil || g.contenders() == 0 {
		return 0
	}
	slowest := g.permits.Times.Percentile(100)
	at := oldest.permit.Started + slowest + slowest/2
	for r := range share.NumRules {
		if q := g.open(r); q != nil && q.Contenders() > 0 {
			at = min(at, g.patienceEnds(q.Senior()), g.patienceEnds(q.Head(queue.ByDensity, false)))
		}
	}
	return at
}

func (g *gate) patienceEnds(p *peer) time.Duration {
	wait := g.permits.Times.StallTime()
	if urgent := p.lineup.MostUrgent(); urgent != nil {
		wait = min(wait, urgent.Budget()/lineup.SurePart)
	}
	return p.place.Since + wait
}

// displace ends stalled work to make room for another peer's. It is reported as a lost try, but spends no retry.
func (pl *Pool) displace(w *work) {
	if w.peer.waiters.Len() == 0 {
		pl.endWork(w, ReasonAbandoned)
		return
	}
	w.gate.permits.Displaced()
	w.peer.series.noteDisplaced(pl.clock.Now)
	pl.endWork(w, ReasonDisplaced)
}

// endWork cuts w short. ReasonDisplaced counts as a lost try of its peer.
func (pl *Pool) endWork(w *work, reason Reason) {
	if reason == ReasonDisplaced {
		w.peer.series.lose(w.began(), &pl.cfg)
	}
	if w.job != nil {
		pl.addresses.abortJob(w.job)
	} else {
		pl.close(w.conn, reason, nil)
	}
}

// began includes the time that went on resolving before w.
func (w *work) began() time.Duration {
	if w.job != nil {
		return w.job.began
	}
	return w.conn.try.began
}

func (p *peer) newestWork() *work {
	if p.job != nil {
		return &p.job.work
	}
	if c := p.dials.Last(); c != nil {
		return &c.try.work
	}
	return nil
}
