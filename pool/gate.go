package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/clock"
	"github.com/berth/berth/pool/internal/permits"
	"github.com/berth/berth/pool/internal/queue"
	"github.com/berth/berth/pool/internal/tasks"
)

// A gate bounds one sort of work in flight, and holds the peers that wait to start some.
// Resolver calls, look-ups and dials each have one, and follow the same rules.
type gate struct {
	limit   int
	queue   queue.Queue[peer]
	permits permits.Set[work]
	// class is nil unless the work is dials. obtainable then counts the slots that are
	// free, evictable or soon to be released.
	class      *class
	obtainable func() int
	// timer is for when stalled work will give way.
	timer timer

	clock *clock.Clock[expirer]
	tasks *tasks.Queue
	peers *peers
}

func (pl *Pool) newGate(k *class) *gate {
	return &gate{
		queue: queue.New[peer](), permits: permits.New[work](), class: k, timer: timer{Value: readmit},
		clock: pl.clock, tasks: &pl.tasks, peers: &pl.peers,
	}
}

func (g *gate) hasPermit() bool       { return g.permits.Running() < g.limit }
func (g *gate) hasSparePermits() bool { return g.permits.HasSpare(g.limit) }

// usable is g's limit, or for dials the slots that can change hands if those are fewer.
func (g *gate) usable() int {
	if g.class == nil {
		return g.limit
	}
	return min(g.limit, g.permits.Running()+g.obtainable())
}

// enqueue puts p in g's queue. A peer that is there already keeps its place as far
// as it still deserves it.
func (pl *Pool) enqueue(p *peer, g *gate) {
	if p.gate != g {
		p.dequeue()
		if g.class != nil {
			pl.noteDemand()
		}
		if p.gate = g; !p.lostTurn {
			p.place.Since = pl.clock.Now
		}
	}
	g.position(p, false)
}

// dequeue takes p out of whichever queue it is in.
func (p *peer) dequeue() {
	p.inWarmUps.Unlink()
	if p.gate != nil {
		p.gate.queue.Remove(&p.place)
		p.gate = nil
	}
}

// position works out p's place in the queue. Time alone can only move a peer back, so
// it is enough to do this when the peer changes, and again when it comes first.
func (g *gate) position(p *peer, exact bool) {
	now := g.clock.Now
	p.lineup.FindLate(now, leaseNeed)
	line := queue.Slotted
	switch {
	case !p.worthAdmitting(g, now):
		line = queue.Late
	case p.series.displacedAt != 0:
		line = queue.Displaced
	case p.lostTurn, p.forwards(), g.class != nil && p.source.isPunch():
		line = queue.Urgent
	case p.held() == 0:
		line = queue.Slotless
	}
	g.queue.Put(&p.place, p, line, p.waiters.Len() > 0)
	if line >= queue.Displaced {
		return
	}
	last := p.lineup.LatestDue()
	if !p.place.Contends() {
		own, usual := last.Waiter.needs(g)
		p.headStart = own - usual
	}
	g.queue.Rank(&p.place, p.lineup.Timely(), p.held(), last.Due-p.headStart, exact)
}

// worthAdmitting reports whether p has a waiter that could finish by way of g,
// beyond those that its dials will serve.
func (p *peer) worthAdmitting(g *gate, now time.Duration) bool {
	l := &p.lineup
	return l.Timely() > 0 && (l.Timely() > p.dials.Len() || p.series.wantsFreshTry) &&
		(l.LatestDue().Waiter.canFinish(g, now) || l.Newest().Waiter.canFinish(g, now))
}

// first returns the first peer in the given order. It returns nil if there is none, or if
// finding it has to wait for the next tick. Displaced peers count only with retries.
func (g *gate) first(o queue.Order, retries bool) *peer {
	for p := g.queue.Head(o, retries); p != nil && !g.tasks.Exhausted(); g.tasks.Spend() {
		g.position(p, o == queue.ByDensity)
		next := g.queue.Head(o, retries)
		if next == p {
			return p
		}
		p = next
	}
	return nil
}
