package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/clock"
	"github.com/berth/berth/pool/internal/list"
	"github.com/berth/berth/pool/internal/permits"
	"github.com/berth/berth/pool/internal/queue"
	"github.com/berth/berth/pool/internal/share"
	"github.com/berth/berth/pool/internal/tasks"
)

// A gate bounds one sort of work in flight, and holds the peers that wait to start some.
// Resolver calls, look-ups and each class's dials have one, and follow the same rules.
type gate struct {
	permits permits.Set[work]
	// A peer that a sharing rule holds back steps aside, into that rule's lane, so that it
	// holds up nobody. The rest are in the main lane, share.None. Open lanes take turns.
	lanes    [share.NumRules]lane
	lastLane share.Rule
	// class is nil unless the work is dials. obtainable then counts the slots that are
	// free, evictable or soon to be released. Other work has the fixed jobLimit.
	class      *class
	obtainable func() int
	jobLimit   int
	// timer is for when waiting alone may let a peer through.
	timer timer

	clock *clock.Clock[expirer]
	tasks *tasks.Queue
	peers *peers
}

type lane struct {
	queue queue.Queue[peer]
	// warm holds those of its peers that have an idle connection, and so need no permit.
	warm list.List[peer]
}

func (pl *Pool) newGate(k *class) *gate {
	g := &gate{permits: permits.New[work](), class: k, clock: pl.clock, tasks: &pl.tasks, peers: &pl.peers}
	for r := range g.lanes {
		g.lanes[r].queue = queue.New[peer]()
	}
	g.timer.Value = g
	return g
}

func (g *gate) expire(pl *Pool) {
	if pl.unsettled = true; g.class != nil {
		g.class.wake()
	}
}

func (g *gate) limit() int {
	if k := g.class; k != nil {
		return k.all.permits.Limit(&k.usage.permits)
	}
	return g.jobLimit
}

// hasPermit looks at the pool's total too, which a class that was declared late may find taken.
func (g *gate) hasPermit() bool {
	return g.permits.Running() < g.limit() && (g.class == nil || g.class.all.permits.Busy() < g.class.all.permits.Total)
}

func (g *gate) hasSparePermits() bool { return g.permits.HasSpare(g.limit()) }

// usable is g's limit, or for dials the slots that can change hands if those are fewer.
func (g *gate) usable() int {
	if g.class == nil {
		return g.jobLimit
	}
	return min(g.limit(), g.permits.Running()+g.obtainable())
}

func (g *gate) main() *queue.Queue[peer] { return &g.lanes[share.None].queue }

func (g *gate) queued() int {
	return g.main().Len() + g.lanes[share.Big].queue.Len() + g.lanes[share.Stuck].queue.Len()
}

func (g *gate) warm() int {
	return g.lanes[share.None].warm.Len() + g.lanes[share.Big].warm.Len() + g.lanes[share.Stuck].warm.Len()
}

// open returns a lane's queue, or nil if that is empty or its rule is binding.
func (g *gate) open(r share.Rule) *queue.Queue[peer] {
	if q := &g.lanes[r].queue; q.Len() > 0 && (r == share.None || !g.class.binding(r)) {
		return q
	}
	return nil
}

// lanesInTurn returns the lanes, first the one whose turn it is.
func (g *gate) lanesInTurn() (lanes [share.NumRules]share.Rule) {
	for i := range share.NumRules {
		lanes[i] = (g.lastLane + 1 + i) % share.NumRules
	}
	return lanes
}

// endTurn runs when p gets through.
func (g *gate) endTurn(p *peer) {
	g.lanes[p.lane].queue.EndTurn()
	g.lastLane = p.lane
}

// firstWarm returns a peer in an open lane that has an idle connection, or nil.
func (g *gate) firstWarm() *peer {
	for _, r := range g.lanesInTurn() {
		if p := g.lanes[r].warm.First(); p != nil && g.open(r) != nil {
			return p
		}
	}
	return nil
}

// enqueue puts p in g's queue. A peer that is there already keeps its place as far
// as it still deserves it.
func (a *admission) enqueue(p *peer, g *gate) {
	if p.gate != g {
		p.dequeue()
		if g.class != nil {
			a.noteDemand()
		}
		if p.gate = g; !p.lostTurn {
			p.place.Since = a.clock.Now
		}
	}
	if !g.relane(p) {
		g.position(p, false)
	}
}

// dequeue takes p out of whichever queue it is in.
func (p *peer) dequeue() {
	p.inWarmUps.Unlink()
	if g := p.gate; g != nil {
		g.leaveLane(p)
		p.gate, p.lane = nil, share.None
	}
}

func (g *gate) leaveLane(p *peer) {
	g.lanes[p.lane].queue.Remove(&p.place)
	p.inWarm.Unlink()
	if g.class != nil {
		g.class.countQueued()
	}
	p.setAside(false)
}

// relane moves p to the lane that it belongs in, and reports whether that is another one. A
// peer stays aside while the rule covers it, or it would move each time that a slot changes hands.
func (g *gate) relane(p *peer) bool {
	if g.class == nil {
		return false
	}
	r := p.heldBy()
	if r == p.lane || r == share.None && p.covered(p.lane) {
		return false
	}
	g.leaveLane(p)
	p.lane = r
	p.setAside(r != share.None)
	g.position(p, false)
	g.peers.mark(p)
	return true
}

// position works out p's place in its lane. Time alone can only move a peer back, so
// it is enough to do this when the peer changes, and again when it comes first.
func (g *gate) position(p *peer, exact bool) {
	now, l := g.clock.Now, &g.lanes[p.lane]
	if p.available() == nil {
		p.inWarm.Unlink()
	} else if !p.inWarm.Listed() {
		l.warm.Push(&p.inWarm, p)
	}
	p.lineup.FindLate(now, leaseNeed)
	line := queue.Slotted
	switch {
	case !p.worthAdmitting(g, now):
		line = queue.Late
	case p.series.displacedAt != 0:
		line = queue.Displaced
	case p.lostTurn, p.forwards(), g.class != nil && p.source.isPunch():
		line = queue.Urgent
	case p.atWork() == 0:
		line = queue.Slotless
	}
	l.queue.Put(&p.place, p, line, p.waiters.Len() > 0)
	if line >= queue.Displaced {
		return
	}
	last := p.lineup.LatestDue()
	if !p.place.Contends() {
		own, usual := last.Waiter.needs(g)
		p.headStart = own - usual
	}
	l.queue.Rank(&p.place, p.lineup.Timely(), p.held(), last.Due-p.headStart, exact)
}

// worthAdmitting reports whether p has a waiter that could finish by way of g,
// beyond those that its dials will serve.
func (p *peer) worthAdmitting(g *gate, now time.Duration) bool {
	l := &p.lineup
	if p.inWarm.Listed() {
		return l.Timely() > 0
	}
	return l.Timely() > 0 && (l.Timely() > p.dials.Len() || p.series.wantsFreshTry) &&
		(l.LatestDue().Waiter.canFinish(g, now) || l.Newest().Waiter.canFinish(g, now))
}

// first returns the first peer of a lane in the given order. It returns nil if there is none,
// or if finding it has to wait for the next tick. Displaced peers count only with retries.
func (g *gate) first(q *queue.Queue[peer], o queue.Order, retries bool) *peer {
	for p := q.Head(o, retries); p != nil && !g.tasks.Exhausted(); g.tasks.Spend() {
		if !g.relane(p) {
			g.position(p, o == queue.ByDensity)
		}
		next := q.Head(o, retries)
		if next == p {
			return p
		}
		p = next
	}
	return nil
}

// firstLate is first for the peers that have no waiter which could finish.
func (g *gate) firstLate(q *queue.Queue[peer]) *peer {
	for p := q.First(queue.Late); p != nil && !g.tasks.Exhausted(); p = q.First(queue.Late) {
		if !g.relane(p) {
			return p
		}
		g.tasks.Spend()
	}
	return nil
}

// contenders counts those of the open lanes.
func (g *gate) contenders() (n int) {
	for r := range share.NumRules {
		if q := g.open(r); q != nil {
			n += q.Contenders()
		}
	}
	return n
}
