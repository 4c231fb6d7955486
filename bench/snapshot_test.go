package bench

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/berth/berth/bench/internal/latency"
	"github.com/berth/berth/loop"
)

// BenchmarkSnapshot takes the top 20 of 100,000 peers over and over, while checkouts
// time out one after another behind a full pool. It reports how late those were.
func BenchmarkSnapshot(b *testing.B) {
	const known = 100_000
	cfg := loop.DefaultConfig()
	cfg.Peers = map[string]loop.PeerConfig{}
	for i := range known {
		cfg.Peers[fmt.Sprint("known-", i)] = loop.PeerConfig{Max: 1}
	}
	r := newRig(b, cfg)
	defer r.fill(manyPeers)()

	var lateness latency.Histogram
	probing, stop := context.WithCancel(b.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() {
		for {
			due := time.Now().Add(time.Millisecond)
			ctx, cancel := context.WithDeadline(probing, due)
			_, err := r.Checkout(ctx, r.peers[0])
			if cancel(); !errors.Is(err, loop.ErrTimeout) {
				ended <- err
				return
			}
			lateness.Add(time.Since(due))
		}
	}()
	for b.Loop() {
		s, err := r.Snapshot(b.Context(), loop.SnapshotOptions{Top: 20})
		if must(b, err); s.Matched < known {
			b.Fatalf("the snapshot met %d peers", s.Matched)
		}
	}
	stop()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		b.Fatalf("a checkout behind a full pool got %v", err)
	}
	reportSpread(b, "late", &lateness)
}
