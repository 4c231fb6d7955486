package pool

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sort"
	"time"
)

// A flow is one kind of request. Each checks out, holds its lease and releases.
// It is good if it does all that within its deadline; a lease that the deadline
// cuts short costs its connection. Times vary by 40% either way.
type flow struct {
	// A flow has so many arrivals a second, callers in a loop, or a batch at the start
	// of the count.
	rate           float64
	callers, batch int
	// peers is how many there are, or 0 for a new one each time. With skew their
	// popularity follows Zipf's law. Flows with the same name share them.
	peers int
	skew  bool
	name  string
	// These may be never: a silent peer, a lease that does not end.
	resolve, lookup, dial, hold, deadline time.Duration
	// leaves says that the pool is not told the deadline: the caller cancels then. It is
	// told a deadline that many times as long, or none if that is never.
	leaves time.Duration
	// discards says that no connection is used twice.
	discards bool
	// cancels is the share of checkouts that are withdrawn while they wait.
	cancels   float64
	maxLeases int
	// tail, if set, makes dial the median of a log-normal distribution with this sigma.
	tail float64
	// from and until, if set, bound the arrivals.
	from, until                 time.Duration
	dedicated, punched, refuses bool
}

// A tally counts the requests of a flow that began during the count. Those of a
// skewed flow's ten most popular peers are counted again in top.
type tally struct {
	asked, good, topAsked, topGood, overloaded, timeouts int
	seconds                                              float64
}

func (t tally) rate() float64     { return float64(t.good) / t.seconds }
func (t tally) share() float64    { return float64(t.good) / float64(max(t.asked, 1)) }
func (t tally) topShare() float64 { return float64(t.topGood) / float64(max(t.topAsked, 1)) }

// A load offers flows to a real Pool on virtual time.
type load struct {
	*rig
	rng      *rand.Rand
	from, to time.Duration
	// pending counts the counted requests that have not ended.
	pending int
	tallies []tally
	// dialRate is the dials a second during the count.
	dialRate float64
}

// offer runs the flows for warmUp, and then counts them for length.
func offer(cfg Config, seed uint64, warmUp, length time.Duration, flows ...flow) *load {
	l := &load{rig: newRig(cfg, DetailNone), rng: rand.New(rand.NewPCG(seed, 7)), from: warmUp, to: warmUp + length}
	l.vary = l.spread
	l.tallies = make([]tally, len(flows))
	for i, f := range flows {
		l.tallies[i].seconds = length.Seconds()
		l.start(f, i)
	}
	l.run(warmUp)
	before := l.report.totals.Dials
	l.run(length)
	l.dialRate = float64(l.report.totals.Dials-before) / length.Seconds()
	for l.pending > 0 && l.step(l.to+time.Minute) {
	}
	return l
}

func (l *load) spread(d time.Duration) time.Duration {
	if d == never {
		return never
	}
	return time.Duration(float64(d) * (0.6 + 0.8*l.rng.Float64()))
}

func (l *load) start(f flow, i int) {
	f.name = cmp.Or(f.name, fmt.Sprint(i))
	pick := l.picker(f)
	for n := range f.callers {
		var again func()
		// A caller's next checkout is a message of its own, a moment after its release.
		again = func() { l.after(20*time.Microsecond, func() { l.request(f, i, pick(n), again) }) }
		again()
	}
	for n := range f.batch {
		l.after(l.from, func() { l.request(f, i, pick(n), func() {}) })
	}
	var arrive func(n int)
	arrive = func(n int) {
		l.after(1+time.Duration(l.rng.ExpFloat64()/f.rate*float64(sec)), func() {
			if f.until == 0 || l.clock.Now < f.until {
				l.request(f, i, pick(n), func() {})
				arrive(n + 1)
			}
		})
	}
	if f.rate > 0 {
		l.after(f.from, func() { arrive(0) })
	}
}

func (l *load) picker(f flow) func(n int) int {
	if !f.skew {
		return func(n int) int { return n % cmp.Or(f.peers, math.MaxInt) }
	}
	sums := []float64{1}
	for rank := 2; rank <= f.peers; rank++ {
		sums = append(sums, sums[rank-2]+1/float64(rank))
	}
	return func(int) int { return sort.SearchFloat64s(sums, l.rng.Float64()*sums[f.peers-1]) }
}

func (l *load) request(f flow, i, peer int, then func()) {
	h := l.host(fmt.Sprint(f.name, "/", peer))
	h.addrs[0].takes, h.handshake.takes, h.maxLeases = 0, f.dial, f.maxLeases
	h.resolve.takes, h.lookup.takes, h.byName = f.resolve, f.lookup, f.lookup > 0
	if h.punched = f.punched; f.tail > 0 {
		h.handshake.takes = time.Duration(float64(f.dial) * math.Exp(f.tail*l.rng.NormFloat64()))
	}
	if f.refuses {
		h.handshake.err = errRefused
	}
	withdrawn := l.rng.Float64() < f.cancels
	counted := l.clock.Now >= l.from && l.clock.Now < l.to && f.hold != never && !withdrawn
	t, top := &tally{}, count(f.skew && peer < 10)
	if counted {
		t = &l.tallies[i]
	}
	t.asked, t.topAsked, l.pending = t.asked+1, t.topAsked+top, l.pending+count(counted)
	end := func(good bool) {
		t.good, t.topGood, l.pending = t.good+count(good), t.topGood+count(good)*top, l.pending-count(counted)
		then()
	}
	w := &Waiter{Peer: h.name, Deadline: l.clock.Now + min(f.deadline, never-l.clock.Now), Dedicated: f.dedicated}
	ends, cause := w.Deadline, error(ErrTimeout)
	if f.leaves > 0 {
		w.Deadline, cause = l.clock.Now+min(f.leaves, (never-l.clock.Now)/f.deadline)*f.deadline, context.Canceled
		l.after(f.deadline, func() { l.Cancel(w, cause) })
	}
	if f.dedicated {
		w.Contact = h.contact()
	}
	w.Data = func(a Action) {
		switch hold, left := l.spread(f.hold), ends-l.clock.Now; {
		case a.Failure != nil:
			t.timeouts, t.overloaded = t.timeouts+1, t.overloaded+count(a.Failure.Overloaded)
			end(false)
		case hold != never:
			l.after(max(min(hold, left), 0), func() {
				if hold > left && f.leaves > 0 {
					l.Cut(a.Conn, a.Lease, a.Waited)
				}
				if (hold > left || f.discards) && f.maxLeases <= 1 {
					l.Spoil(a.Conn, ReasonDiscarded, nil)
				}
				l.Release(a.Conn, a.Lease)
				end(hold <= left)
			})
		}
	}
	l.Checkout(w)
	if withdrawn {
		l.after(l.spread(f.deadline/2), func() { l.Cancel(w, context.Canceled) })
	}
}
