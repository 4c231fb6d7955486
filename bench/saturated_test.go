package bench

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/bench/internal/latency"
	"github.com/berth/berth/loop"
)

// BenchmarkSaturated has far more callers than connections, on one peer. Each
// yields its processor while it holds a lease. The time includes timing the wait.
func BenchmarkSaturated(b *testing.B) {
	for _, size := range []struct{ callers, conns int }{{256, 16}, {10_000, 200}} {
		b.Run(fmt.Sprintf("callers=%d/conns=%d", size.callers, size.conns), func(b *testing.B) {
			saturated(b, size.callers, size.conns)
		})
	}
}

func saturated(b *testing.B, callers, conns int) {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = conns
	r := newRig(b, cfg)
	r.fill(1)()

	var (
		waits          latency.Histogram
		taken          atomic.Int64
		ready, running sync.WaitGroup
	)
	start := make(chan struct{})
	ready.Add(callers)
	for range callers {
		running.Go(func() {
			ready.Done()
			<-start
			for taken.Add(1) <= int64(b.N) {
				began := time.Now()
				conn, err := r.Checkout(context.Background(), r.peers[0])
				if err != nil {
					b.Error(err)
					return
				}
				waits.Add(time.Since(began))
				runtime.Gosched()
				conn.Release()
			}
		})
	}
	ready.Wait()
	b.ReportAllocs()
	b.ResetTimer()
	close(start)
	running.Wait()
	b.StopTimer()
	reportSpread(b, "wait", &waits)
	r.reportPeak()
}
