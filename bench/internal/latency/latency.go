// Package latency takes percentiles of any number of durations in fixed memory.
package latency

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// Each doubling is split into 1<<precision buckets, so a bucket is under 1% wide.
const precision = 7

// A Histogram may be used from any goroutine. The zero value is empty.
type Histogram struct {
	buckets [(64 - precision) << precision]atomic.Int64
	count   atomic.Int64
}

// Add records d, or zero if d is negative.
func (h *Histogram) Add(d time.Duration) {
	d = max(d, 0)
	shift := max(bits.Len64(uint64(d))-precision-1, 0)
	h.buckets[shift<<precision+int(d>>shift)].Add(1)
	h.count.Add(1)
}

// Count returns how many durations were added.
func (h *Histogram) Count() int64 { return h.count.Load() }

// Percentile returns what p percent of the durations did not exceed, rounded up
// by less than 1%. It is zero for an empty histogram.
func (h *Histogram) Percentile(p float64) time.Duration {
	rank := int64(math.Ceil(p * float64(h.Count()) / 100))
	for i := range h.buckets {
		if rank -= h.buckets[i].Load(); rank <= 0 {
			shift := max(i>>precision-1, 0)
			return time.Duration(i-shift<<precision+1)<<shift - 1
		}
	}
	return 0
}
