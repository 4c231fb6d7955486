package inspect

import (
	"slices"
	"time"

	"github.com/berth/berth/loop"
)

const (
	// periodLength is that of loop.Snapshot's history.
	periodLength = 5 * time.Second
	periodsShown = 60
)

// An activity is what a loop did between two samples.
type activity struct {
	Served   uint64 `json:"served"`
	Timeouts uint64 `json:"timeouts"`
	// OtherFailures were refused or cancelled, or their dials failed.
	OtherFailures uint64 `json:"other_failures"`
	Dials         uint64 `json:"dials"`
	DialFailures  uint64 `json:"dial_failures"`
	Evictions     uint64 `json:"evictions"`
	Leaks         uint64 `json:"leaks"`

	evictedPunched, dropped, flushesAbandoned uint64
	timeoutsByStage, closes                   map[string]uint64
	waits                                     loop.Histogram
}

func between(from, to loop.Stats) activity {
	a := activity{
		Served: to.Checkouts - from.Checkouts, Timeouts: to.Timeouts - from.Timeouts,
		Dials: to.Dials - from.Dials, DialFailures: to.DialFailures - from.DialFailures,
		evictedPunched: to.EvictedPunched - from.EvictedPunched, Leaks: to.Leaks - from.Leaks,
		dropped: dropped(to) - dropped(from), flushesAbandoned: to.FlushesAbandoned - from.FlushesAbandoned,
		timeoutsByStage: growth(from.TimeoutsByStage, to.TimeoutsByStage), closes: growth(from.ClosesByReason, to.ClosesByReason),
		waits: loop.Histogram{Bounds: to.Waits.Bounds, Counts: slices.Clone(to.Waits.Counts)},
	}
	a.OtherFailures = to.CheckoutFailures - from.CheckoutFailures - a.Timeouts
	a.Evictions = to.EvictedDirect - from.EvictedDirect + a.evictedPunched
	for i, n := range from.Waits.Counts {
		a.waits.Counts[i] -= n
	}
	return a
}

func (a activity) closed(reason loop.Reason) uint64 { return a.closes[reason.String()] }

// failed counts the checkouts that got no connection.
func (a activity) failed() uint64 { return a.Timeouts + a.OtherFailures }

func dropped(s loop.Stats) uint64 { return s.RepliesDropped + s.EventsDropped + s.LogsDropped }

func growth(from, to map[string]uint64) map[string]uint64 {
	grown := make(map[string]uint64, len(to))
	for key, n := range to {
		grown[key] = n - from[key]
	}
	return grown
}

// lastMinute goes back to the start of a period, so it may cover a few seconds more.
func lastMinute(s loop.Snapshot) activity {
	for _, sample := range s.History {
		if s.Time.Sub(sample.Time) < lately {
			return between(sample.Stats, s.Stats)
		}
	}
	return between(s.Stats, s.Stats)
}

// WaitAt says how long that percentage of the checkouts waited at most.
func (a activity) WaitAt(percent uint64) string {
	left := ((a.Served+a.failed())*percent + 99) / 100
	for i, bound := range a.waits.Bounds {
		if left -= min(left, a.waits.Counts[i]); left > 0 {
			continue
		} else if bound == 0 {
			return "none"
		}
		return "≤ " + duration(bound)
	}
	return "over " + duration(slices.Max(a.waits.Bounds))
}

type period struct {
	Start time.Time `json:"start"`
	activity
}

// periodsOf fills in the periods in which the loop slept. The last one has not ended.
func periodsOf(s loop.Snapshot) []period {
	periods := make([]period, periodsShown)
	latest := s.History[len(s.History)-1].Time
	for i := range periods {
		periods[i].Start = latest.Add(-time.Duration(periodsShown-1-i) * periodLength)
	}
	next := s.Stats
	for _, sample := range slices.Backward(s.History) {
		if i := periodsShown - 1 - int(latest.Sub(sample.Time)/periodLength); i >= 0 {
			periods[i].activity = between(sample.Stats, next)
		}
		next = sample.Stats
	}
	return periods
}

// A chart is one counter over the periods.
type chart struct {
	Title, Class string
	LastMinute   uint64
	// Peak is the rate of the highest column, per second.
	Peak    float64
	Columns []column
}

type column struct {
	X     int
	Start time.Time
	Count uint64
	// Height is a percentage of the peak.
	Height     uint64
	Unfinished bool
}

func (r *report) Charts() []chart {
	return []chart{
		r.chart("Served", "good", func(a activity) uint64 { return a.Served }),
		r.chart("Timeouts", "bad", func(a activity) uint64 { return a.Timeouts }),
		r.chart("Other failures", "bad", func(a activity) uint64 { return a.OtherFailures }),
		r.chart("Dials", "plain", func(a activity) uint64 { return a.Dials }),
		r.chart("Evictions", "plain", func(a activity) uint64 { return a.Evictions }),
	}
}

func (r *report) chart(title, class string, counter func(activity) uint64) chart {
	var peak uint64
	for _, p := range r.History {
		peak = max(peak, counter(p.activity))
	}
	c := chart{Title: title, Class: class, LastMinute: counter(r.Recent), Peak: float64(peak) / periodLength.Seconds()}
	for i, p := range r.History {
		// The least height keeps one timeout in sight beside a thousand.
		if n := counter(p.activity); n > 0 {
			c.Columns = append(c.Columns, column{X: i, Start: p.Start, Count: n, Height: max(100*n/peak, 3), Unfinished: i == periodsShown-1})
		}
	}
	return c
}
