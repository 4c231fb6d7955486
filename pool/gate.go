package pool

import (
	"time"

	"github.com/berth/berth/timerheap"
)

// A gate bounds one sort of work in flight: Resolver calls, look-ups or dials. All
// three are scheduled by the same rules.
type gate struct {
	limit, running int
	queue          peerQueue
	// times are those of the work that succeeded.
	times window
	// next is the gate that a peer comes to after this one, or nil.
	next *gate

	// These hold stalled permits by age. A permit is in at most one of displaceable
	// and protected. It is in orphans as well if it is the oldest of a peer with no waiter.
	displaceable, protected, orphans *timerheap.Queue[*permit]
	// These say that work has been displaced at all, and since the last success.
	displacedEver, displacedLast bool
	displaceTimer                timer
}

func newGate(next *gate) gate {
	return gate{
		queue: peerQueue{contenders: timerheap.New[*peer]()}, next: next,
		displaceTimer: timer{Value: expireFunc(func(pl *Pool) { pl.unsettled = true })},
		displaceable:  timerheap.New[*permit](), protected: timerheap.New[*permit](), orphans: timerheap.New[*permit](),
	}
}

func (g *gate) stalledCount() int { return g.displaceable.Len() + g.protected.Len() }

// hasSparePermits reports whether g can afford work that will probably be wasted.
func (g *gate) hasSparePermits() bool { return (g.limit-g.running)*sparePart > g.limit }

// A permit is what a running try or job holds of its gate's limit.
type permit struct {
	gate *gate
	peer *peer
	// Exactly one of these is set.
	conn *Conn
	job  *Job

	started time.Duration
	stalled bool
	// stallTimer is for when it stalls, and then for when it stops being protected.
	stallTimer       timer
	rank, orphanRank timerheap.Entry[*permit]
	rankedIn         *timerheap.Queue[*permit]
}

func (pm *permit) take(g *gate, p *peer) {
	pm.gate, pm.peer = g, p
	pm.stallTimer.Value, pm.rank.Value, pm.orphanRank.Value = (*stallCheck)(pm), pm, pm
	g.running++
	g.queue.turn = g.queue.turn.other()
}

func (pl *Pool) giveBack(pm *permit) {
	pm.gate.running--
	pm.unstall()
	pl.timers.Remove(&pm.stallTimer)
}

// succeeded learns from work that has just ended well.
func (pl *Pool) succeeded(pm *permit) {
	pm.gate.times.add(pl.now - pm.started)
	pm.gate.displacedLast = false
}

// admitAt starts the work of one peer that is queued at g, if the limits allow.
func (pl *Pool) admitAt(g *gate) bool {
	if g.queue.len() == 0 {
		return false
	}
	if pl.mayAdmit(g) && pl.admitFirst(g) {
		return true
	}
	if g.displaceable.Len() > 0 {
		if at := g.displacesAt(); at > pl.now {
			pl.arm(&g.displaceTimer, at)
		}
	}
	return false
}

func (pl *Pool) admitFirst(g *gate) bool {
	q := &g.queue
	if pl.forwardsFirst(g) {
		q.turn = bySeniority
	}
	for _, o := range [...]order{q.turn, q.turn.other()} {
		if p := pl.firstAt(g, o, g.hasSparePermits()); p != nil && pl.admit(p) {
			return true
		}
	}
	// The last to be found late has most time left.
	return q.contenders.Len() == 0 && q.late.len > 0 && g.hasSparePermits() && pl.admit(q.late.last())
}

// mayAdmit rules out, cheaply, that any peer could pass g.
func (pl *Pool) mayAdmit(g *gate) bool {
	if g != &pl.resolvers && pl.exhausted() {
		return false
	}
	if g == &pl.dialling {
		pl.findLongLeases()
	}
	pl.recheckStalls(g)
	return (g.running < g.limit || pl.stalledVictim(g, true) != nil) && (g != &pl.dialling || pl.hasRoom(true, 0))
}

// admit lets p through the gate at which it is queued, if there is room for it.
func (pl *Pool) admit(p *peer) bool {
	g := p.gate
	var victim *permit
	if g.running >= g.limit {
		if victim = pl.stalledVictim(g, p.contends()); victim == nil || g.running > g.limit {
			return false
		}
	}
	if g == &pl.dialling {
		return pl.admitDial(p, victim)
	}
	if victim != nil {
		pl.displace(victim)
	}
	pl.startJob(p, g)
	return true
}
