// Package share has the rules by which many parties share one cap, so that one's trouble
// stays its own. A Ledger shares it between classes, and a Crowd between one class's peers.
//
// Both count busy slots: those that are neither free, nor idle and evictable. The rules only
// ever delay the taking of another, and take none away.
package share

const (
	// A class leaves 1/leftPart of what it could have, so that another can grow.
	leftPart = 10
	// Each class that holds nothing counts as holding one, so that a request, its transaction
	// and its webhook cannot deadlock. Requests do not nest deeper than maxEmpty, and without
	// this bound a thousand quiet classes would leave nothing for a busy one.
	maxEmpty = 8
	// However many slots are stuck elsewhere, a class's own stuck peers may have 1/ownPart of its limit.
	ownPart = 4
	// What a class had when it was held back was a peak, so 1/peakPart of that is not kept for it.
	peakPart = 8
)

// A Ledger shares a total, of slots or of dial permits, between classes.
// A class may hold what the others leave, less a tenth.
type Ledger struct {
	Total int
	// Changes grows whenever a limit may have moved.
	Changes int
	busy    int
	// These are sums over the open accounts. claimed counts the greater of busy and reserve,
	// and empty the accounts that have no slot and no reserve for healthy work.
	accounts, reserved, claimed, empty, stuck int
	// unreserved counts the open accounts that have no reserve.
	unreserved int
	// poorest is the account that had least at work of those that were lately held back, and
	// poorestHad the most that it had at such a moment.
	poorest    *Account
	poorestHad int
}

// An Account is one class's part of a ledger. The others leave room for it once it is open.
type Account struct {
	open          bool
	busy, reserve int
	jam           Jam
}

func (a *Account) IsOpen() bool { return a.open }
func (a *Account) Busy() int    { return a.busy }

// sunk returns the slots that a's stuck peers keep from its other peers. A few say nothing,
// since a healthy peer is stuck for a moment in each burst.
func (a *Account) sunk() int {
	if a.jam.Crowded && 2*a.jam.Stuck > a.busy {
		return a.jam.Stuck
	}
	return 0
}

func (a *Account) working() int { return a.busy - a.sunk() }
func (a *Account) claim() int   { return max(a.busy, a.reserve) }
func (a *Account) empty() bool  { return a.open && a.claim() == a.sunk() }

func (l *Ledger) Busy() int { return l.busy }

// Shared reports whether more than one account is open.
func (l *Ledger) Shared() bool { return l.accounts > 1 }

// Open opens a, or changes its reserve.
func (l *Ledger) Open(a *Account, reserve int) {
	l.count(a, -1)
	a.open, a.reserve = true, reserve
	l.count(a, 1)
}

// Close stops leaving room for a. What it still holds counts toward Busy alone.
func (l *Ledger) Close(a *Account) {
	l.count(a, -1)
	a.open = false
}

// Add changes what a holds by n, and says how much of the result is stuck.
func (l *Ledger) Add(a *Account, n int, jam Jam) {
	if n == 0 && jam == a.jam {
		return
	}
	l.countUse(a, -1)
	a.busy, a.jam = a.busy+n, jam
	l.busy += n
	l.Changes++
	l.countUse(a, 1)
}

// count puts a into the sums, or with a sign of -1 takes it out.
func (l *Ledger) count(a *Account, sign int) {
	if l.Changes++; !a.open {
		return
	}
	l.accounts += sign
	l.reserved += sign * a.reserve
	if a.reserve == 0 {
		l.unreserved += sign
	}
	l.countUse(a, sign)
}

// countUse is count for the sums that depend on what a holds.
func (l *Ledger) countUse(a *Account, sign int) {
	if a.open {
		l.claimed += sign * a.claim()
		l.stuck += sign * a.jam.Stuck
	}
	if a.empty() {
		l.empty += sign
	}
}

// leftFor returns what the other classes leave for a.
func (l *Ledger) leftFor(a *Account) int {
	empty := l.empty
	if a.empty() {
		empty--
	}
	return l.Total - l.claimed + a.claim() - min(empty, maxEmpty)
}

// leftIfIdle returns what they would leave if they had no busy slot.
func (l *Ledger) leftIfIdle(a *Account) int {
	unreserved := l.unreserved
	if a.open && a.reserve == 0 {
		unreserved--
	}
	return l.Total - l.reserved + a.reserve - min(unreserved, maxEmpty)
}

func lessATenth(n int) int { return n - n/leftPart }

// onlyReservesLeft never holds if the reserves add up to the total, or it would hold for ever.
func (l *Ledger) onlyReservesLeft() bool {
	return l.claimed >= l.Total && l.claimed > l.busy && l.reserved < l.Total
}

// Limit returns how many a may hold now. It can fall below what a holds.
func (l *Ledger) Limit(a *Account) int {
	switch {
	case !l.Shared():
		return l.Total
	case a.claim() == 0 && l.onlyReservesLeft():
		return 0
	}
	// Stuck slots cannot be given up, so a tenth of them would be taken from the healthy peers
	// beside them. But no class gets more than it would alone, however many of its peers hang.
	sunk := a.sunk()
	limit := min(sunk+lessATenth(l.leftFor(a)-sunk), lessATenth(l.leftIfIdle(a)))
	// In a small pool a tenth rounds to nothing, and whichever class came first would keep all that
	// it has while an inner one starves. So it leaves a margin, and what the poorest has put down.
	if l.Defers(a) {
		putDown := max(l.poorestHad-l.poorestHad/peakPart-l.poorest.working(), 0)
		limit = min(limit, max(limit-l.margin()-putDown, sunk+l.poorestHad+1))
	}
	return max(limit, a.reserve, 1)
}

// margin is greater in a tiny pool. There one slot would be used up as a nested request ends,
// whose inner slots come back first.
func (l *Ledger) margin() int {
	if l.Total < smallPart {
		return 2
	}
	return 1
}

// HeldBack notes that a wants more than its limit. It reports whether the others now keep what
// a has for it, until Forget. Without that they would take it whenever a's work dips, and the
// shares of nested classes would swing for ever.
func (l *Ledger) HeldBack(a *Account) bool {
	if l.poorest == a && a.working() < l.poorestHad || l.Defers(a) && a.working() >= l.poorest.working() {
		return false
	}
	l.poorest, l.poorestHad = a, a.working()
	l.Changes++
	return true
}

// Forget ends the effect of HeldBack.
func (l *Ledger) Forget() {
	l.poorest = nil
	l.Changes++
}

// Defers reports whether a may be leaving more than a tenth, for the sake of a poorer class.
func (l *Ledger) Defers(a *Account) bool { return l.poorest != nil && l.poorest != a }

// Full reports whether a has to wait for the sake of the other classes.
func (l *Ledger) Full(a *Account) bool { return l.Shared() && a.busy >= l.Limit(a) }

// Jammed reports whether a's stuck peers have had their share of the total. The stuck slots of
// other classes count as a's own. Otherwise each class with a hung peer would take most of what
// the one before it left, and three would leave nothing.
func (l *Ledger) Jammed(a *Account) bool {
	if l.stuck == 0 || !l.Shared() {
		return false
	}
	left, others := l.leftFor(a), l.stuck-a.jam.Stuck
	own, pooled := max(lessATenth(left), a.reserve), lessATenth(left+others)
	// In a small pool an eighth is less than the other classes need to get going.
	room := min(l.accounts, maxEmpty)
	switch {
	case a.jam.Crowded && jams(a.jam.Stuck, a.busy, own, room):
		return true
	case others == 0 || a.busy < a.reserve || a.jam.Stuck < own/ownPart:
		return false
	case a.jam.Crowded:
		return jams(l.stuck, a.busy+others, pooled, room)
	}
	return a.busy+others >= pooled-room // a lone peer has no neighbours to leave an eighth for
}
