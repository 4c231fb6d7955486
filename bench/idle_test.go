package bench

import (
	"runtime/debug"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

const idleWindow = 3 * time.Second

// BenchmarkIdle counts how often the kernel wakes any thread of a process that
// holds a full, idle pool. The benchmark's own sleep costs a few wake-ups, so
// no-pool-wakeups/s gives the same count from before the pool existed.
func BenchmarkIdle(b *testing.B) {
	without := wakeupsPerSecond(b)
	r := newRig(b, loop.DefaultConfig())
	r.fill(manyPeers)()
	r.reportPeak() // now, as the meter has a ticker
	b.ReportMetric(wakeupsPerSecond(b), "wakeups/s")
	b.ReportMetric(without, "no-pool-wakeups/s")
	b.ReportMetric(float64(r.stats().Idle), "idle-conns")
	hideTime(b)
}

func wakeupsPerSecond(b *testing.B) float64 {
	// Otherwise the runtime wakes to give earlier benchmarks' memory back.
	debug.FreeOSMemory()
	time.Sleep(idleWindow / 10)

	var before, after syscall.Rusage
	window := time.Duration(b.N) * idleWindow
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &before))
	time.Sleep(window)
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &after))
	return float64(after.Nvcsw-before.Nvcsw) / window.Seconds()
}
