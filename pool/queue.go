package pool

import (
	"math"
	"time"

	"github.com/berth/berth/timerheap"
)

// An order is one of the two ways to choose from a queue. They take turns: density
// alone would starve quiet peers, and seniority alone popular ones.
type order uint8

const (
	// byDensity takes the peer with most waiters for each slot that it holds, and
	// of equals the one that has to start first.
	byDensity order = iota
	// bySeniority takes the peer that has been without a slot for longest.
	bySeniority
)

func (o order) other() order { return byDensity + bySeniority - o }

// A peerQueue holds the peers that wait at one gate, each in one of its lists. A
// peer's position is worked out when it changes. Time alone can only move a peer
// back, so it is enough to check the position again when the peer comes first.
type peerQueue struct {
	// The contenders have a waiter that can finish. urgent ones have begun already:
	// a punch, a forwarded request, or a dial whose addresses expired while it was queued.
	urgent, slotless, slotted list[peer]
	// contenders holds the same peers by density.
	contenders *timerheap.Queue[*peer]
	// These two get only spare permits: peers whose last try stalled and lost its
	// place, and peers with no waiter that could finish.
	displaced, late list[peer]
	turn            order
}

func (q *peerQueue) len() int { return q.contenders.Len() + q.displaced.len + q.late.len }

// anyPeer returns a peer that has waited about as long as any, or nil.
func (q *peerQueue) anyPeer() *peer {
	for _, l := range [...]*list[peer]{&q.urgent, &q.slotless, &q.slotted, &q.displaced} {
		if l.len > 0 {
			return l.first()
		}
	}
	return q.late.last()
}

// contends reports whether p is queued with a waiter that can finish, and with no
// lost try against it.
func (p *peer) contends() bool {
	_, ranked := p.rank.Deadline()
	return ranked
}

// rankBits is how much of a rank holds the deadline. The density is above it.
const rankBits = 52

// rankOf puts higher densities first, in steps of about a fifth so that a busy
// peer seldom moves, and then whoever has to start first.
func rankOf(p *peer) time.Duration {
	density := math.Float32bits(float32(p.timely.len)/float32(p.held()+1)) >> 21
	due := p.latestDue.Deadline>>(63-rankBits) - p.headStart>>(63-rankBits)
	return time.Duration(1023-density)<<rankBits | min(max(due, 0), 1<<rankBits-1)
}

// enqueue puts p in g's queue. A peer that is there already keeps its place as far
// as it still deserves it.
func (pl *Pool) enqueue(p *peer, g *gate) {
	if p.gate != g {
		p.dequeue()
		if g == &pl.dialling {
			pl.noteDemand()
		}
		if p.gate = g; !p.lostTurn {
			p.queuedAt = pl.now
		}
	}
	q := &g.queue
	pl.passOver(p)
	l, contends := &q.slotted, true
	switch {
	case !pl.worthAdmitting(p, g):
		l, contends = &q.late, false
	case p.displacedAt != 0:
		l, contends = &q.displaced, false
	case p.lostTurn, p.forwards(), g == &pl.dialling && p.dialable.Punched:
		l = &q.urgent
	case p.held() == 0:
		l = &q.slotless
	}
	switch {
	case p.inList.list == l:
	case p.waiters.len == 0:
		// late is served from the back, so warm-ups come last, and in order.
		l.pushFront(&p.inList, p)
	default:
		l.push(&p.inList, p)
	}
	switch old, ranked := p.rank.Deadline(); {
	case !contends:
		q.contenders.Remove(&p.rank)
	case !ranked:
		own, usual := pl.needs(p.latestDue, g)
		p.headStart = own - usual
		fallthrough
	case old>>rankBits != rankOf(p)>>rankBits:
		q.contenders.Set(&p.rank, rankOf(p))
	}
}

// dequeue takes p out of whichever queue it is in.
func (p *peer) dequeue() {
	p.inList.unlink()
	if p.gate != nil {
		p.gate.queue.contenders.Remove(&p.rank)
		p.gate = nil
	}
}

// firstAt returns the first peer at g in the given order. It returns nil if there
// is none, or if finding it has to wait for the next tick. Displaced peers are left out
// unless retries is set.
func (pl *Pool) firstAt(g *gate, o order, retries bool) *peer {
	for p := g.head(o, retries); p != nil && pl.effort < maxEffort; pl.effort++ {
		pl.enqueue(p, g)
		if old, ranked := p.rank.Deadline(); ranked && o == byDensity && old != rankOf(p) {
			g.queue.contenders.Set(&p.rank, rankOf(p))
		}
		next := g.head(o, retries)
		if next == p {
			return p
		}
		p = next
	}
	return nil
}

func (g *gate) head(o order, retries bool) *peer {
	q := &g.queue
	slotless, displaced := q.slotless.first(), q.displaced.first()
	switch {
	case o == byDensity:
		return firstOf(q.contenders)
	case q.urgent.len > 0:
		return q.urgent.first()
	case displaced != nil && retries && (slotless == nil || displaced.queuedAt < slotless.queuedAt):
		return displaced
	case slotless != nil:
		return slotless
	}
	return q.slotted.first()
}

func firstOf[T any](q *timerheap.Queue[*T]) *T {
	if e := q.First(); e != nil {
		return e.Value
	}
	return nil
}
