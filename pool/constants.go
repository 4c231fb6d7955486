package pool

import "time"

// The scheduler's constants. Most are ratios, applied to times that the pool
// measures, so that one set serves a loopback and a satellite link.

// Who can finish.
const (
	// windowSize samples are enough for a 95th percentile, and few enough that a
	// spike is forgotten soon after it ends.
	windowSize = 64
	// A waiter needs the needPercentile of each step ahead of it, plus 1/needMargin.
	// Without a margin the estimate drifts down, as it learns from those who only
	// just made it.
	needPercentile, needMargin = 95, 4
	// wakeSlack is for the caller's goroutine to be scheduled.
	wakeSlack = 2 * time.Millisecond
	// A waiter is never passed over in the first 1/surePart of its time, so that a
	// wrong estimate still lets requests through to correct it.
	surePart = 10
	// Deadlines that differ by under 1/closePart of a waiter's time count as equal.
	closePart = 16
	// overloadMemory is how long a peer, or the pool, counts as overloaded after the
	// last sign of it. It bridges the gaps between such signs.
	overloadMemory = time.Second
)

// Stalled tries and jobs.
const (
	// A try is stalled at one and a half times this percentile of the good ones.
	stallPercentile = 90
	// firstStall stands in until there is a good one.
	firstStall = time.Second
	// minStall keeps a hiccup of this host from looking like silent peers.
	minStall = 50 * time.Millisecond
	// Stalled tries keep their places while they hold at most 1/stalledPart of the
	// permits. A few far peers then connect among many near ones.
	stalledPart = 4
	// 1/protectedPart of the permits are protected for minProtection, or protectedStalls stall
	// times if that is longer. If all peers become slow, these tries find it out.
	protectedPart, protectedStalls = 8, 4
	minProtection                  = 5 * time.Second
	// 1/sparePart of the permits are kept from work that will probably be wasted, so
	// that a newcomer need not wait for it.
	sparePart = 4
	// A peer's stallBackoff doubles with each lost try, this many times.
	stallDoublings = 4
)

// Shares of the slots.
const (
	// A turn lasts this many median dials, so that at most a fifth of a contested
	// slot's time goes on dialling.
	dialsPerTurn = 4
	// A slot moves between peers that both have some only for this many times the
	// waiters. With less it would move back.
	densityRatio = 2
	// A lease is long, and its slot not expected back, after twice the 95th percentile
	// of leases or minLongLease.
	minLongLease = time.Second
	// A caller that comes straight back is awaited for 1/comebackPart of a dial, or
	// minComeback. That is all that a wrong guess costs.
	comebackPart = 8
	minComeback  = time.Millisecond
	// One in this many leases of a shared connection is timed, as that allocates.
	// The first always is, since it may be the only one.
	sharedSampling = 8
)

// Bounds on the work between two readings of the clock. A step takes about a
// microsecond at most.
const (
	maxEffort     = 1024
	maxPassedOver = 64
	maxStageWalk  = 64
)
