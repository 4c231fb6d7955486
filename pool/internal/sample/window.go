// Package sample learns how long things take, from their most recent times.
package sample

import (
	"slices"
	"time"
)

const (
	// Size samples are enough for a 95th percentile, and few enough that a spike is
	// forgotten soon after it ends.
	Size = 64
	// Work has stalled at one and a half times this percentile of the work that succeeded.
	stallPercentile = 90
	// FirstStall stands in until something has succeeded.
	FirstStall = time.Second
	// MinStall keeps a hiccup of this host from looking like silent peers.
	MinStall = 50 * time.Millisecond
)

// A Window holds the last Size samples. Adding one is a single store: they are sorted
// only when somebody asks, and only once an eighth are new.
type Window struct {
	recent, sorted  [Size]time.Duration
	added, sortedAt int
}

func (w *Window) Add(d time.Duration) {
	w.recent[uint(w.added)%Size] = d
	w.added++
}

// Max returns the longest sample.
func (w *Window) Max() time.Duration { return slices.Max(w.recent[:]) }

// Sorted returns the samples, shortest first. The newest eighth may be missing.
func (w *Window) Sorted() []time.Duration {
	if w.added-w.sortedAt > min(w.sortedAt, Size)/8 {
		w.sorted, w.sortedAt = w.recent, w.added
		slices.Sort(w.sorted[:min(w.added, Size)])
	}
	return w.sorted[:min(w.sortedAt, Size)]
}

// Percentile returns 0 if there are no samples.
func (w *Window) Percentile(percent int) time.Duration { return percentile(w.Sorted(), percent) }

// PercentileBelow is Percentile of the samples that are shorter than limit.
func (w *Window) PercentileBelow(percent int, limit time.Duration) time.Duration {
	sorted := w.Sorted()
	n, _ := slices.BinarySearch(sorted, limit)
	return percentile(sorted[:n], percent)
}

func percentile(sorted []time.Duration, percent int) time.Duration {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[(len(sorted)-1)*percent/100]
}

// StallTime returns the age at which work that usually takes these times has stalled.
func (w *Window) StallTime() time.Duration {
	if w.added == 0 {
		return FirstStall
	}
	usual := w.Percentile(stallPercentile)
	return max(usual+usual/2, MinStall)
}
