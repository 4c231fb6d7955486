// Package share has the rules by which many parties share one cap, so that one's trouble
// stays its own. A Ledger shares it between classes, and a Crowd between one class's peers.
//
// Both count busy slots: those that are neither free, nor idle and evictable. The rules only
// ever delay the taking of another, and take none away.
package share

import (
	"github.com/berth/berth/pool/internal/list"
	"github.com/berth/berth/timerheap"
)

const (
	// A class leaves 1/leftPart of what it could have, so that another can grow.
	leftPart = 10
	// Each class that holds nothing counts as holding one, so that a request, its transaction
	// and its webhook cannot deadlock. Requests do not nest deeper than maxEmpty, and without
	// this bound a thousand quiet classes would leave nothing for a busy one.
	maxEmpty = 8
)

// A Ledger shares a total, of slots or of dial permits, between classes of type C.
// A class may hold what the others leave, less a tenth.
type Ledger[C any] struct {
	Total int
	// These are sums over the open accounts. claimed counts the greater of busy and reserve,
	// and empty the accounts that have neither.
	accounts, busy, reserved, claimed, empty int
	// parked holds the classes that wait, by how much must be unclaimed before they look again.
	parked *timerheap.Queue[int64, *C]
	// starved holds those that wait for their first one, since all that is left is reserved.
	starved list.List[C]
	// poorest is the account that held least of those that were lately held back, and poorestHad
	// what it held. It is forgotten after returnsLeft more slots have come back.
	poorest                 *Account[C]
	poorestHad, returnsLeft int
	// deferring holds the parked accounts that leave one more for its sake.
	deferring list.List[Account[C]]
}

// An Account is one class's part of a ledger. The others leave room for it once it is open.
type Account[C any] struct {
	open          bool
	busy, reserve int
	inParked      timerheap.Entry[int64, *C]
	inStarved     list.Node[C]
	inDeferring   list.Node[Account[C]]
}

func (a *Account[C]) IsOpen() bool { return a.open }
func (a *Account[C]) Busy() int    { return a.busy }
func (a *Account[C]) Parked() bool { return a.inParked.Queued() || a.inStarved.Listed() }

func NewLedger[C any]() Ledger[C] { return Ledger[C]{parked: timerheap.New[int64, *C]()} }

func (l *Ledger[C]) Busy() int   { return l.busy }
func (l *Ledger[C]) Parked() int { return l.parked.Len() + l.starved.Len() }

// Shared reports whether more than one account is open.
func (l *Ledger[C]) Shared() bool { return l.accounts > 1 }

// Open opens a, or changes its reserve.
func (l *Ledger[C]) Open(a *Account[C], reserve int) {
	l.Close(a)
	a.open, a.reserve = true, reserve
	l.accounts++
	l.reserved += reserve
	l.count(a, 1)
}

// Close stops leaving room for a. What it still holds counts toward Busy alone.
func (l *Ledger[C]) Close(a *Account[C]) {
	if a.open {
		l.count(a, -1)
		l.accounts--
		l.reserved -= a.reserve
		a.open = false
	}
}

// Add changes what a holds.
func (l *Ledger[C]) Add(a *Account[C], n int) {
	l.count(a, -1)
	a.busy += n
	l.busy += n
	l.count(a, 1)
	if l.poorest != nil && n < 0 {
		if l.returnsLeft += n; l.returnsLeft <= 0 {
			l.poorest = nil
		}
	}
}

func (l *Ledger[C]) count(a *Account[C], sign int) {
	if claim := max(a.busy, a.reserve); !a.open {
	} else if claim == 0 {
		l.empty += sign
	} else {
		l.claimed += sign * claim
	}
}

func (l *Ledger[C]) unclaimed() int { return l.Total - l.claimed - min(l.empty, maxEmpty) }

// onlyReservesLeft never holds if the reserves add up to the total, or it would hold for ever.
func (l *Ledger[C]) onlyReservesLeft() bool {
	return l.claimed >= l.Total && l.claimed > l.busy && l.reserved < l.Total
}

// Limit returns how many a may hold now. It can fall below what a holds.
func (l *Ledger[C]) Limit(a *Account[C]) int {
	if !l.Shared() {
		return l.Total
	}
	limit := l.plainLimit(a)
	if l.defers(a, limit) {
		// What the poorest has given back for a moment is not for a to take either.
		return max(limit-1-max(l.poorestHad-l.poorest.busy, 0), l.poorestHad+1, a.reserve)
	}
	return limit
}

// defers reports whether a leaves one more. In a small pool a tenth rounds to nothing, and
// whichever class came first would keep all that it has while an inner one starves.
func (l *Ledger[C]) defers(a *Account[C], limit int) bool {
	return l.poorest != nil && l.poorest != a && l.poorestHad+1 < limit && limit > a.reserve
}

// HeldBack notes that a wants more than its limit.
func (l *Ledger[C]) HeldBack(a *Account[C]) {
	if l.poorest == nil || l.poorest == a || a.busy < l.poorestHad {
		l.poorest, l.poorestHad, l.returnsLeft = a, a.busy, l.Total
	}
}

func (l *Ledger[C]) plainLimit(a *Account[C]) int {
	left, empty := l.Total-l.claimed, l.empty
	if claim := max(a.busy, a.reserve); claim > 0 {
		left += claim
	} else if l.onlyReservesLeft() {
		return 0
	} else if a.open {
		empty--
	}
	left -= min(empty, maxEmpty)
	return max(left-left/leftPart, a.reserve, 1)
}

// Full reports whether a has to wait for the sake of the other classes.
func (l *Ledger[C]) Full(a *Account[C]) bool { return l.Shared() && a.busy >= l.Limit(a) }

// Park sets a class aside until its Limit may have grown. Unpark it when it holds less itself.
func (l *Ledger[C]) Park(a *Account[C], class *C) {
	if l.Unpark(a); l.Limit(a) == 0 {
		l.starved.Push(&a.inStarved, class)
	} else {
		a.inParked.Value = class
		l.parked.Set(&a.inParked, int64(l.unclaimed()+1))
		if plain := l.plainLimit(a); a.busy < plain && l.Full(a) {
			l.deferring.Push(&a.inDeferring, a)
		}
	}
}

func (l *Ledger[C]) Unpark(a *Account[C]) {
	l.parked.Remove(&a.inParked)
	a.inStarved.Unlink()
	a.inDeferring.Unlink()
}

// Ready returns a parked class whose Limit may have grown, or nil.
func (l *Ledger[C]) Ready() *C {
	if l.starved.Len() > 0 && !l.onlyReservesLeft() {
		return l.starved.First()
	}
	for a := range l.deferring.All() {
		if !l.Full(a) {
			return a.inParked.Value
		}
	}
	if first := l.parked.First(); first != nil {
		if needs, _ := first.Key(); int(needs) <= l.unclaimed() {
			return first.Value
		}
	}
	return nil
}
