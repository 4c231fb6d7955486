// Package victims keeps connections that may be evicted in order, so that choosing one never scans.
package victims

import (
	"cmp"
	"iter"
	"math"
	"time"

	"github.com/berth/berth/pool/internal/list"
	"github.com/berth/berth/timerheap"
)

// A Score says what losing a connection would cost. The lowest goes first.
type Score int64

const (
	// maxUses bounds how long a once popular connection outranks the rest.
	maxUses = 1 << 10
	// These keep scores far from overflow.
	maxCost  = time.Minute
	maxFloor = math.MaxInt64 / 2
	// maxBackdating bounds the walk of Backdate.
	maxBackdating = 64
)

// Worth is the score of a connection above the floor. cost is the time it took to establish.
// A favored connection counts as one that is used all the time.
func Worth(uses int, cost time.Duration, favored bool) Score {
	if favored {
		uses = maxUses
	}
	return Score(min(max(uses, 1), maxUses)) * Score(min(cost, maxCost))
}

// An Entry is one connection's place in one index.
type Entry[C any] struct {
	node list.Node[C]
	// ranking is nil until Rank needs it, since the default policy never does.
	ranking *ranking[C]
}

type ranking[C any] struct {
	entry timerheap.Entry[Score, *C]
	queue *timerheap.Queue[Score, *C]
}

func (e *Entry[C]) Listed() bool { return e.node.Listed() }

// Remove takes e out of its index, if it is in one.
func (e *Entry[C]) Remove() {
	e.node.Unlink()
	e.Unrank()
}

func (e *Entry[C]) Unrank() {
	if r := e.ranking; r != nil {
		r.queue.Remove(&r.entry)
	}
}

// Backdate moves e, which was added just now, ahead of those that were really used later.
func (e *Entry[C]) Backdate(usedLater func(*C) bool) { e.node.Advance(maxBackdating, usedLater) }

// A Tier says how late a connection is evicted, whenever it was last used.
type Tier uint8

const (
	Plain Tier = iota
	// Favored connections are direct too.
	Favored
	Punched
	numTiers
)

// Index holds connections by last use, and also by score if they are ranked. Its zero value is empty.
type Index[C any] struct {
	tiers  [numTiers]list.List[C]
	ranked *timerheap.Queue[Score, *C]
	floor  Score
}

func (x *Index[C]) Direct() int       { return x.tiers[Plain].Len() + x.tiers[Favored].Len() }
func (x *Index[C]) Punched() int      { return x.tiers[Punched].Len() }
func (x *Index[C]) OldestPunched() *C { return x.tiers[Punched].First() }
func (x *Index[C]) Floor() Score      { return x.floor }

// OldestDirect returns a favored connection only if there is no plain one.
func (x *Index[C]) OldestDirect() *C { return cmp.Or(x.tiers[Plain].First(), x.tiers[Favored].First()) }

// Add makes c the most recently used of its tier.
func (x *Index[C]) Add(e *Entry[C], c *C, tier Tier) { x.tiers[tier].Push(&e.node, c) }

// All yields the connections tier by tier, least recently used first.
func (x *Index[C]) All() iter.Seq[*C] {
	return func(yield func(*C) bool) {
		for tier := range numTiers {
			for c := range x.tiers[tier].All() {
				if !yield(c) {
					return
				}
			}
		}
	}
}

// Rank scores c by GreedyDual-Size-Frequency: its worth, above a floor that rises with
// each eviction. Connections that are not used again so fall behind.
func (x *Index[C]) Rank(e *Entry[C], c *C, worth Score) {
	if x.ranked == nil {
		x.ranked = timerheap.New[Score, *C]()
	}
	if e.ranking == nil {
		e.ranking = &ranking[C]{entry: timerheap.Entry[Score, *C]{Value: c}}
	}
	e.ranking.queue = x.ranked
	x.ranked.Set(&e.ranking.entry, x.floor+worth)
}

// Cheapest returns the ranked connection with the lowest score, or nil.
func (x *Index[C]) Cheapest() *C {
	if x.ranked == nil {
		return nil
	}
	return x.ranked.FirstValue()
}

// Evicting raises the floor to c's score, if c is the cheapest. Call it before Remove.
func (x *Index[C]) Evicting(c *C) {
	if c == x.Cheapest() {
		score, _ := x.ranked.First().Key()
		x.floor = min(max(x.floor, score), maxFloor)
	}
}
