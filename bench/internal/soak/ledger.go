package soak

import (
	"fmt"
	"sync/atomic"

	"github.com/berth/berth/bench/internal/latency"
	"github.com/berth/berth/loop"
)

// A fault is something done to the pool on purpose.
type fault int

const (
	serversKilled fault = iota
	serverReset
	serverHungUp
	serverStalled
	serverSilent
	serverLate
	deadEnd
	cancelled
	releasedTwice
	deadHandle
	releasedInRead
	leftReplyUnread
	halfClosed
	neverRead
	hookFailed
	hookPanicked
	hookBlocked
	dialLate
	descriptorsEaten
	reconfigured
	cleared
	peerChanged
	adopted
	faultKinds
)

var faultNames = [faultKinds]string{
	serversKilled:    "servers killed",
	serverReset:      "resets",
	serverHungUp:     "hang-ups",
	serverStalled:    "stalled replies",
	serverSilent:     "silent servers",
	serverLate:       "late replies",
	deadEnd:          "dead addresses",
	cancelled:        "cancellations",
	releasedTwice:    "double releases",
	deadHandle:       "dead handles used",
	releasedInRead:   "releases during a read",
	leftReplyUnread:  "closes before the reply",
	halfClosed:       "half-closes",
	neverRead:        "unread reply channels",
	hookFailed:       "hooks that failed",
	hookPanicked:     "hooks that panicked",
	hookBlocked:      "hooks that blocked",
	dialLate:         "Dial calls that overstayed",
	descriptorsEaten: "descriptor famines",
	reconfigured:     "Reconfigure calls",
	cleared:          "Clear calls",
	peerChanged:      "peer changes",
	adopted:          "Adopt calls",
}

// A promise is something that the pool must never do, named for its breach.
type promise int

const (
	capBreach promise = iota
	lostAnswer
	doubleAnswer
	crossedReply
	twoOwners
	liveHandle
	wrongAnswer
	noRecovery
	hang
	leakedDescriptor
	leakedGoroutine
	sessionMisclosed
	heapGrowth
	promiseKinds
)

var promiseNames = [promiseKinds]string{
	capBreach:        "cap breach",
	lostAnswer:       "lost answer",
	doubleAnswer:     "double answer",
	crossedReply:     "crossed reply",
	twoOwners:        "connection with two owners",
	liveHandle:       "lease that worked after it ended",
	wrongAnswer:      "wrong answer",
	noRecovery:       "no recovery",
	hang:             "hang",
	leakedDescriptor: "leaked descriptors",
	leakedGoroutine:  "leaked goroutines",
	sessionMisclosed: "sessions not closed exactly once",
	heapGrowth:       "heap growth",
}

// The ledger counts what all the actors did and saw.
type ledger struct {
	faults   [faultKinds]atomic.Int64
	breaches [promiseKinds]struct {
		count atomic.Int64
		first atomic.Pointer[string]
	}
	asked, served, reused, failed, repliesChecked atomic.Int64
	// unanswerable counts requests whose reply channel was nil or closed.
	unanswerable              atomic.Uint64
	peakSockets, socketCounts atomic.Int64
	lateness                  latency.Histogram
	// lastStats is from just before the stop.
	lastStats loop.Stats
}

func (l *ledger) inject(f fault) { l.faults[f].Add(1) }

func (l *ledger) injected() (total int64) {
	for i := range l.faults {
		total += l.faults[i].Load()
	}
	return total
}

func (l *ledger) broke(p promise, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	l.breaches[p].first.CompareAndSwap(nil, &text)
	l.breaches[p].count.Add(1)
}

func (l *ledger) report(r *Result) {
	r.Asked, r.Served, r.Reused, r.Failed = l.asked.Load(), l.served.Load(), l.reused.Load(), l.failed.Load()
	r.RepliesChecked, r.PeakSockets, r.SocketCounts = l.repliesChecked.Load(), int(l.peakSockets.Load()), l.socketCounts.Load()
	for range r.Asked - r.Served - r.Failed {
		l.broke(lostAnswer, "%d checkouts were asked for and %d answered", r.Asked, r.Served+r.Failed)
	}
	r.CapBreaches, r.LostAnswers = l.breaches[capBreach].count.Load(), l.breaches[lostAnswer].count.Load()
	r.DoubleAnswers, r.CrossedReplies = l.breaches[doubleAnswer].count.Load(), l.breaches[crossedReply].count.Load()

	r.Injected = map[string]int64{}
	for f, name := range faultNames {
		r.Injected[name] = l.faults[f].Load()
	}
	for p, name := range promiseNames {
		if n := l.breaches[p].count.Load(); n > 1 {
			r.Broken = append(r.Broken, fmt.Sprintf("%s, %d times; the first: %s", name, n, *l.breaches[p].first.Load()))
		} else if n == 1 {
			r.Broken = append(r.Broken, name+": "+*l.breaches[p].first.Load())
		}
	}
}
