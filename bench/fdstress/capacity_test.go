package main

import (
	"math"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func TestCapacityIsSetByTheTightestLimit(t *testing.T) {
	for _, c := range []struct {
		o          options
		perPeer    int
		reused     int64
		capacity   float64
		bottleneck string
	}{
		{options{peers: 5000, callers: 400, dial: 100 * time.Millisecond}, 0, 0, 1000, "100 dials at once"},
		{options{peers: 5000, callers: 400, dial: 100 * time.Millisecond}, 0, 50, 2000, "100 dials at once"},
		{options{peers: 3, callers: 400, dial: 100 * time.Millisecond}, 2, 0, 60, "6 dials at once"},
		{options{peers: 3, callers: 400, dial: 100 * time.Millisecond}, 0, 0, 1000, "100 dials at once"},
		{options{peers: 5000, callers: 400, dial: 100 * time.Millisecond}, 0, 100, 20_000, "200 connections"},
		{options{peers: 5000, callers: 400}, 0, 0, 20_000, "200 connections"},
		{options{peers: 5000, callers: 4, dial: 30 * time.Millisecond}, 0, 0, 100, "4 callers"},
	} {
		var seen tally
		seen.served.Store(100)
		seen.reused.Store(c.reused)
		seen.good.Store(60)
		cfg := loop.DefaultConfig()
		cfg.MaxConnecting = c.perPeer
		got := measureThroughput(cfg, c.o, &seen, 2*time.Second)
		if math.Abs(got.CapacityPerSecond-c.capacity) > 0.01 || math.Abs(got.ShareOfCapacity*c.capacity-30) > 0.01 || got.Bottleneck != c.bottleneck {
			t.Errorf("%+v with %d%% reused: got %+v, want 30 of %v a second, set by %s", c.o, c.reused, got, c.capacity, c.bottleneck)
		}
	}
}

func TestDialsTakeTimeAndLateRepliesAreNotGood(t *testing.T) {
	t.Parallel()
	// Of so many peers, most are new to the pool.
	c := decoded[*comparison](t, "-duration", "2s", "-dial", "300ms", "-peers", "1000000", "-callers", "50")
	r := c.Berth
	if r.Wait.Max < 290 {
		t.Errorf("the longest wait was %v ms, less than a dial", r.Wait.Max)
	}
	if good := r.Throughput.GoodPerSecond * 2; good == 0 || good >= float64(r.Served) {
		t.Errorf("%v of %d served requests count as good, want some but not those that ended late or after the run", good, r.Served)
	}
}
