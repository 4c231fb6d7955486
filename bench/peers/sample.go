package main

import (
	"runtime"
	"slices"
	"syscall"
	"time"
)

// A unit names a figure, as benchstat wants it written.
type unit string

const (
	timePerOp      unit = "ns/op"
	rate           unit = "ops/s"
	cpuPerOp       unit = "cpu-ns/op"
	p50            unit = "p50-ns"
	p99            unit = "p99-ns"
	worst          unit = "worst-ns"
	failed         unit = "failed-%"
	dialsPerGrant  unit = "dials/grant"
	bytesEach      unit = "B/item"
	goroutinesEach unit = "goroutines/item"
	peakSessions   unit = "sessions"
	logins         unit = "logins"
	floodRate      unit = "flood-ops/s"
	queuedLate     unit = "queued-late-%"
	// See placement.go for these three.
	coresBusy    unit = "cores"
	sleepsPerOp  unit = "sleeps/op"
	coreDistance unit = "core-to-core-ns"
	// cutShort marks a run that ended before its longest waits did. It has no column.
	cutShort unit = "cut-short"
)

// units is the order of a report's columns.
var units = []unit{timePerOp, rate, cpuPerOp, p50, p99, worst, failed, dialsPerGrant, bytesEach, goroutinesEach, logins, peakSessions, floodRate, queuedLate}

// A sample holds the figures of one run.
type sample map[unit]float64

func (s sample) setRate(ops int, elapsed time.Duration) {
	s[rate] = float64(ops) / elapsed.Seconds()
	if ops > 0 {
		s[timePerOp] = float64(elapsed) / float64(ops)
	}
}

func (s sample) setPercentiles(durations []time.Duration) {
	if n := len(durations); n > 0 {
		slices.Sort(durations)
		s[p50], s[p99], s[worst] = float64(durations[(n-1)/2]), float64(durations[(n*99+99)/100-1]), float64(durations[n-1])
	}
}

// processUsage returns the user and system time so far, and how often a thread has gone to
// sleep. Servers have their own processes, so these are the client's alone.
func processUsage() (cpu time.Duration, sleeps int64) {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), int64(usage.Nvcsw)
}

// A footprint is the process's live heap and stacks, and its goroutines. The
// kernel's memory for sockets is not in it.
type footprint struct{ heap, stacks, goroutines int }

func takeFootprint() footprint {
	time.Sleep(20 * time.Millisecond) // for goroutines that are on their way out
	runtime.GC()
	runtime.GC() // a sync.Pool empties in two
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return footprint{int(m.HeapAlloc), int(m.StackInuse), runtime.NumGoroutine()}
}

// growth returns what each of n items has added since f was taken.
func (f footprint) growth(n int) sample {
	now := takeFootprint()
	added := now.heap - f.heap
	// With no more goroutines, any more stacks are ones that the runtime keeps for reuse.
	if now.goroutines > f.goroutines {
		added += now.stacks - f.stacks
	}
	return sample{
		bytesEach:      float64(added) / float64(n),
		goroutinesEach: float64(now.goroutines-f.goroutines) / float64(n),
	}
}
