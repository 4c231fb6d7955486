package soak

import (
	"context"
	"runtime"
	"slices"
	"time"
)

const (
	heapSamples = 40
	// minHeapInterval keeps the collections from swamping a short run.
	minHeapInterval = 250 * time.Millisecond
	// minHeapSamples gives each quarter of the run a few.
	minHeapSamples = 16
	// heapSlack, and a quarter of the early heap, are what the load may account for.
	heapSlack = 1 << 20
)

// Heap is the live heap in bytes, after forced collections.
type Heap struct {
	// Early is the most in the run's second quarter, after the warm-up, and Late
	// the least in its last. Both are zero if the run was too short to tell.
	Early   uint64   `json:"early"`
	Late    uint64   `json:"late"`
	Samples []uint64 `json:"samples"`
}

func heapOf(samples []uint64) Heap {
	h := Heap{Samples: samples}
	if n := len(samples); n >= minHeapSamples {
		h.Early, h.Late = slices.Max(samples[n/4:n/2]), slices.Min(samples[n-n/4:])
	}
	return h
}

func (h Heap) flat() bool { return h.Late <= h.Early+h.Early/4+heapSlack }

// watchHeap also reports progress. It returns when the faults end.
func (s *soak) watchHeap(storm context.Context, began time.Time) Heap {
	samples := []uint64{}
	sample, progress := time.Tick(max(s.Duration/heapSamples, minHeapInterval)), time.Tick(s.ProgressEvery)
	for {
		select {
		case <-progress:
			s.Progress(time.Since(began), s.served.Load(), s.injected())
		case <-sample:
			var m runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&m)
			samples = append(samples, m.HeapAlloc)
		case <-storm.Done():
			h := heapOf(samples)
			if !h.flat() {
				s.broke(heapGrowth, "from at most %d bytes early in the run to at least %d at its end", h.Early, h.Late)
			}
			return h
		}
	}
}
