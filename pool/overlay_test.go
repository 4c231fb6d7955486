package pool

import (
	"testing"
	"time"
)

func atEachDelay(t *testing.T, test func(t *testing.T, delay time.Duration)) {
	for _, delay := range []time.Duration{20 * ms, 100 * ms, 250 * ms} {
		t.Run(delay.String(), func(t *testing.T) { test(t, delay) })
	}
}

func TestOverlayGossipLosesNothing(t *testing.T) {
	t.Parallel()
	atEachDelay(t, func(t *testing.T, delay time.Duration) {
		for _, limit := range []int{0, 1} {
			o := newOverlay(60, delay, 1, perPeer(limit))
			asked, written, handled := 0, 0, 0
			o.handle = func(_ *overlayNode, _ frame, done func()) {
				handled++
				done()
			}
			for _, n := range o.nodes {
				for range 30 {
					asked++
					o.after(o.upTo(10*sec), func() {
						n.tell(n.table[o.rng.IntN(len(n.table))], func(ok bool) { written += count(ok) })
					})
				}
			}
			if o.run(); handled != written || written < asked*99/100 {
				t.Errorf("max_per_peer %d: of %d messages, %d were written and %d handled", limit, asked, written, handled)
			}
		}
	})
}

func TestOverlayHubAnswersEveryCaller(t *testing.T) {
	atEachDelay(t, func(t *testing.T, delay time.Duration) {
		o := newOverlay(300, delay, 1, slots(200), func(c *Config) { c.MaxInbound = 100 })
		answered := 0
		for _, n := range o.nodes[1:] {
			o.after(o.upTo(400*ms), func() { n.call(o.nodes[0], 0, o.now+10*sec, 1, func(ok bool) { answered += count(ok) }) })
		}
		if o.run(); answered != 299 {
			t.Errorf("%d of 299 calls were answered", answered)
		}
	})
}

// Each node starts as many calls as it has slots, and passes most of those that it gets on.
func TestOverlayForwardsWithoutGridlock(t *testing.T) {
	t.Parallel()
	atEachDelay(t, func(t *testing.T, delay time.Duration) {
		o := newOverlay(100, delay, 0)
		calls, failed := 0, 0
		call := func(n *overlayNode, key uint64, done func()) {
			calls++
			n.call(n.nearest(key), key, o.now+15*sec, 2, func(ok bool) {
				failed += count(!ok)
				done()
			})
		}
		o.handle = func(n *overlayNode, f frame, done func()) {
			if n.nearest(f.key).key^f.key < n.key^f.key {
				call(n, f.key, done)
			} else {
				done()
			}
		}
		for _, n := range o.nodes {
			o.after(o.upTo(200*ms), func() {
				for range 20 {
					call(n, o.nodes[o.rng.IntN(len(o.nodes))].key, func() {})
				}
			})
		}
		allowed := 0.005
		if delay == 250*ms {
			allowed = 0.03 // the slots can barely do the work in the time
		}
		if o.run(); float64(failed) >= allowed*float64(calls) {
			t.Errorf("%d of %d calls failed", failed, calls)
		}
	})
}

// callEachOther has two nodes call each other, the second after skew. It returns how many calls were answered.
func callEachOther(o *overlay, skew time.Duration) (answered int) {
	for i, n := range o.nodes[:2] {
		o.after(time.Duration(i)*skew, func() {
			n.call(o.nodes[1-i], 0, o.now+20*sec, 1, func(ok bool) { answered += count(ok) })
		})
	}
	o.run()
	return answered
}

func TestSimultaneousDialsLoseNothingAndSettleOnThePreferred(t *testing.T) {
	atEachDelay(t, func(t *testing.T, delay time.Duration) {
		for skew := time.Duration(0); skew < 7*delay; skew += delay / 3 {
			for variant := range 8 {
				o := newOverlay(2, delay, uint64(variant), perPeer(variant&1))
				o.prefer = variant&2 != 0
				answered := callEachOther(o, skew)
				a, b := o.nodes[0].Stats().Open, o.nodes[1].Stats().Open
				if answered != 2 || a != b || a == 0 || o.prefer && a != 1 {
					t.Fatalf("skew %v, variant %d: %d calls were answered, and %d and %d connections are left", skew, variant, answered, a, b)
				}
			}
		}
	})
}

func TestNodesWhoseLastSlotsDialEachOtherConnect(t *testing.T) {
	atEachDelay(t, func(t *testing.T, delay time.Duration) {
		for seed := range uint64(20) {
			o := newOverlay(2, delay, seed, slots(1), maxDials(1), func(c *Config) { c.MaxInbound = 1 })
			if answered := callEachOther(o, 0); answered != 2 {
				t.Errorf("seed %d: %d of 2 calls were answered", seed, answered)
			}
		}
	})
}
