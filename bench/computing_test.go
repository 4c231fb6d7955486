package bench

import (
	"context"
	"net"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// BenchmarkDialsBesideComputingGoroutines times 1,000 dials at once while every core
// has two goroutines that never block. The reactor is one goroutine among them.
func BenchmarkDialsBesideComputingGoroutines(b *testing.B) {
	const dials = 1000
	addr, cfg := startServers(b).Addr(0), loop.DefaultConfig()
	l, err := loop.New(cfg)
	must(b, err)
	go l.Run(b.Context())
	b.Cleanup(func() { <-l.Done() })

	var stop atomic.Bool
	defer stop.Store(true)
	for range 2 * runtime.GOMAXPROCS(0) {
		go func() {
			for !stop.Load() {
			}
		}()
	}
	timed := func(dial func(ctx context.Context, i int) error) time.Duration {
		ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
		defer cancel()
		var wg sync.WaitGroup
		began := time.Now()
		for i := range dials {
			wg.Go(func() {
				if err := dial(ctx, i); err != nil {
					b.Error(err)
				}
			})
		}
		wg.Wait()
		return time.Since(began)
	}

	var plain, pooled time.Duration
	slots := make(chan struct{}, cfg.MaxConnections)
	for round := 0; b.Loop(); round++ {
		plain += timed(func(ctx context.Context, _ int) error {
			slots <- struct{}{}
			defer func() { <-slots }()
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
			if err == nil {
				conn.Close()
			}
			return err
		})
		pooled += timed(func(ctx context.Context, i int) error {
			conn, err := l.Connect(ctx, strconv.Itoa(round*dials+i), loop.Contact{Addrs: []string{addr}})
			if err == nil {
				conn.Release()
			}
			return err
		})
	}
	hideTime(b)
	b.ReportMetric(float64(pooled)/float64(plain), "over-net.Dial")
}
