package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/bench/internal/echo"
	"github.com/berth/berth/bench/internal/latency"
	"github.com/berth/berth/loop"
)

const (
	// churnWindow is one operation. It is many times the longest fair_wait.
	churnWindow  = 3 * time.Second
	churnCallers = 2000
	churnReply   = time.Millisecond
)

// A traffic makes one caller's source of peers.
type traffic func(*rand.Rand) func() uint64

// BenchmarkEvictionChurn sends checked traffic to more peers than there are
// slots. A longer fair_wait trades the quiet peers' wait for fewer dials.
func BenchmarkEvictionChurn(b *testing.B) {
	for _, load := range []struct {
		name string
		traffic
	}{
		{"zipf5000", func(rng *rand.Rand) func() uint64 { return rand.NewZipf(rng, 1.1, 1, manyPeers-1).Uint64 }},
		// Here most peers have waiters at any moment, so fair_wait decides the most.
		{"even300", func(rng *rand.Rand) func() uint64 { return func() uint64 { return rng.Uint64N(300) } }},
	} {
		for _, ms := range []time.Duration{0, 10, 50, 100, 200} {
			fairWait := ms * time.Millisecond
			b.Run(fmt.Sprintf("peers=%s/fair_wait=%v", load.name, fairWait), func(b *testing.B) { churn(b, load.traffic, fairWait) })
		}
	}
}

func churn(b *testing.B, load traffic, fairWait time.Duration) {
	cfg := loop.DefaultConfig()
	cfg.FairWait = fairWait
	r := newRig(b, cfg)

	var (
		waits   latency.Histogram
		running sync.WaitGroup
	)
	b.ResetTimer()
	end := time.Now().Add(time.Duration(b.N) * churnWindow)
	for caller := range churnCallers {
		running.Go(func() {
			rng := rand.New(rand.NewPCG(1, uint64(caller)))
			for next := load(rng); time.Now().Before(end); {
				request := echo.Request{Peer: uint32(next()), Nonce: rng.Uint64(), Delay: churnReply}
				if err := r.exchange(request, &waits); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	running.Wait()
	b.StopTimer()

	stats := r.stats()
	b.ReportMetric(float64(stats.Checkouts)/b.Elapsed().Seconds(), "grants/s")
	b.ReportMetric(float64(stats.Dials)/float64(stats.Checkouts), "dials/grant")
	reportSpread(b, "wait", &waits)
	r.reportPeak()
	hideTime(b)
}

func (r *rig) exchange(request echo.Request, waits *latency.Histogram) error {
	began := time.Now()
	conn, err := r.Checkout(context.Background(), r.peers[request.Peer])
	if err != nil {
		return err
	}
	defer conn.Release()
	waits.Add(time.Since(began))
	return request.Exchange(conn)
}
