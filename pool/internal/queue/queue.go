// Package queue decides which of the peers that wait at a gate goes next.
package queue

import (
	"math"
	"time"

	"github.com/berth/berth/pool/internal/list"
	"github.com/berth/berth/timerheap"
)

// A Line is one part of a queue. Peers in the first three are contenders: they have a
// waiter that can still finish. The other two are served only with permits to spare.
type Line uint8

const (
	// Urgent peers have begun already: a punch, a forwarded request, or a dial whose
	// addresses expired while it was queued.
	Urgent Line = iota
	// Slotless peers hold no slot, and Slotted ones do.
	Slotless
	Slotted
	// Displaced peers had a try that stalled and lost its permit.
	Displaced
	// Late peers have no waiter that could finish. They are served from the back.
	Late
	numLines
)

// An Order is one of two ways to choose. They take turns: density alone would starve
// quiet peers, and seniority alone popular ones.
type Order uint8

const (
	// ByDensity takes the contender with most waiters for each slot that it holds, and
	// of equals the one that has to start first.
	ByDensity Order = iota
	// BySeniority takes the peer that has been without a slot for longest.
	BySeniority
)

// A rank holds a density above dueBits of a time. The lowest goes first.
type rank int64

const dueBits = 52

// A Place is one peer's, in at most one queue.
type Place[P any] struct {
	// Since is when the peer began to wait.
	Since time.Duration
	line  Line
	node  list.Node[Place[P]]
	rank  timerheap.Entry[rank, *P]
}

// In reports whether the peer is queued in that line.
func (p *Place[P]) In(line Line) bool { return p.node.Listed() && p.line == line }

// Contends reports whether the peer is ranked among the contenders.
func (p *Place[P]) Contends() bool { return p.rank.Queued() }

func (p *Place[P]) peer() *P {
	if p == nil {
		return nil
	}
	return p.rank.Value
}

// Queue holds the peers that wait at one gate.
type Queue[P any] struct {
	lines      [numLines]list.List[Place[P]]
	contenders *timerheap.Queue[rank, *P]
	turn       Order
}

func New[P any]() Queue[P] { return Queue[P]{contenders: timerheap.New[rank, *P]()} }

func (q *Queue[P]) Len() int            { return q.Contenders() + q.Count(Displaced) + q.Count(Late) }
func (q *Queue[P]) Contenders() int     { return q.contenders.Len() }
func (q *Queue[P]) Count(line Line) int { return q.lines[line].Len() }

// First returns the peer that is served first in a line, or nil.
func (q *Queue[P]) First(line Line) *P {
	if line == Late {
		return q.lines[line].Last().peer() // it was found late last, so it has most time left
	}
	return q.lines[line].First().peer()
}

// Senior returns a peer that has waited about as long as any, or nil.
func (q *Queue[P]) Senior() *P {
	for line := range numLines {
		if q.Count(line) > 0 {
			return q.First(line)
		}
	}
	return nil
}

// Put moves a peer to a line, unless it is there already. Rank a contender afterwards.
// One that nobody waits for goes where it is served last of the Late ones.
func (q *Queue[P]) Put(p *Place[P], peer *P, line Line, waitedFor bool) {
	switch p.rank.Value = peer; {
	case p.In(line):
	case waitedFor:
		q.lines[line].Push(&p.node, p)
	default:
		q.lines[line].PushFront(&p.node, p)
	}
	if p.line = line; line >= Displaced {
		q.contenders.Remove(&p.rank)
	}
}

// Rank places a contender by its density, and then by when it has to start. Densities
// count in steps of about a fifth. Unless exact is set, only a new step moves the peer,
// so that a busy one seldom costs a change to the btree.
func (q *Queue[P]) Rank(p *Place[P], waiters, slots int, startBy time.Duration, exact bool) {
	density := math.Float32bits(float32(waiters)/float32(slots+1)) >> 21
	r := rank(1023-density)<<dueBits | rank(max(startBy, 0)>>(63-dueBits))
	if old, ranked := p.rank.Key(); !ranked || old>>dueBits != r>>dueBits || exact && old != r {
		q.contenders.Set(&p.rank, r)
	}
}

func (q *Queue[P]) Remove(p *Place[P]) {
	p.node.Unlink()
	q.contenders.Remove(&p.rank)
}

// Orders returns both orders, first the one whose turn it is.
func (q *Queue[P]) Orders() [2]Order { return [2]Order{q.turn, 1 - q.turn} }

// EndTurn follows each admission.
func (q *Queue[P]) EndTurn() { q.turn = 1 - q.turn }

// Head returns the first peer in an order, or nil. It is never a Late one, and a
// Displaced one only with retries.
func (q *Queue[P]) Head(o Order, retries bool) *P {
	slotless, displaced := q.lines[Slotless].First(), q.lines[Displaced].First()
	switch {
	case o == ByDensity:
		return q.contenders.FirstValue()
	case q.Count(Urgent) > 0:
		return q.First(Urgent)
	case displaced != nil && retries && (slotless == nil || displaced.Since < slotless.Since):
		return displaced.peer()
	case slotless != nil:
		return slotless.peer()
	}
	return q.First(Slotted)
}
