package bench

import (
	"context"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/berth/berth/bench/internal/descriptors"
	"github.com/berth/berth/bench/internal/echo"
	"github.com/berth/berth/bench/internal/latency"
	"github.com/berth/berth/loop"
)

const (
	descriptorLimit = 256
	manyPeers       = 5000
)

func TestMain(m *testing.M) {
	echo.ServeIfChild()
	runIfTraced()
	os.Exit(m.Run())
}

// A rig is a running pool whose peers are echo servers, named by their number.
type rig struct {
	*loop.Loop
	b     *testing.B
	cap   int
	peers []string
	meter *descriptors.Meter
}

func startServers(tb testing.TB) *echo.Servers {
	servers, err := echo.Start()
	must(tb, err)
	tb.Cleanup(servers.Close)
	return servers
}

func newRig(b *testing.B, cfg loop.Config) *rig {
	servers := startServers(b)
	restore, err := descriptors.SetLimit(descriptorLimit)
	must(b, err)
	b.Cleanup(restore)

	l, err := loop.New(cfg, loop.WithResolver(func(_ context.Context, name string) (loop.Contact, error) {
		peer, err := strconv.Atoi(name)
		return loop.Contact{Addrs: []string{servers.Addr(peer)}}, err
	}))
	must(b, err)
	go l.Run(b.Context())
	b.Cleanup(func() { <-l.Done() })

	r := &rig{Loop: l, b: b, cap: cfg.MaxConnections}
	for peer := range manyPeers {
		r.peers = append(r.peers, strconv.Itoa(peer))
	}
	r.stats() // waits for the poller, which is not the cap's
	r.meter = descriptors.StartMeter()
	return r
}

func (r *rig) stats() loop.Stats {
	stats, err := r.Stats(context.Background())
	must(r.b, err)
	return stats
}

// fill leases every slot, spread over the first so many peers.
func (r *rig) fill(peers int) (release func()) {
	var held []*loop.Conn
	for i := range r.cap {
		conn, err := r.Checkout(context.Background(), r.peers[i%peers])
		must(r.b, err)
		held = append(held, conn)
	}
	return func() {
		for _, conn := range held {
			conn.Release()
		}
	}
}

// reportPeak ends the watch on descriptors. Call it after any ResetTimer, which
// forgets metrics.
func (r *rig) reportPeak() {
	peak := r.meter.Stop()
	r.b.ReportMetric(float64(peak), "peak-fds")
	if sockets := peak - r.meter.Before(); sockets > r.cap {
		r.b.Errorf("the kernel counted %d sockets, and the cap is %d", sockets, r.cap)
	}
}

func reportSpread(b *testing.B, what string, h *latency.Histogram) {
	for name, p := range map[string]float64{"p50": 50, "p99": 99, "worst": 100} {
		b.ReportMetric(float64(h.Percentile(p))/float64(time.Millisecond), what+"-"+name+"-ms")
	}
}

// hideTime drops ns/op from a benchmark whose length is fixed.
func hideTime(b *testing.B) { b.ReportMetric(0, "ns/op") }

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
