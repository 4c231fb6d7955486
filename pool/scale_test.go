package pool

import (
	"fmt"
	"strconv"
	"testing"
	"time"
	"unsafe"
)

// BenchmarkWarmCheckout is a checkout and release of an idle connection, which
// should allocate nothing.
func BenchmarkWarmCheckout(b *testing.B) {
	for _, variant := range []struct {
		name   string
		detail Detail
		change func(*Config)
	}{
		{"default", DetailNone, func(*Config) {}},
		{"balanced", DetailNone, balanced},
		{"timers", DetailNone, func(c *Config) { c.IdleTimeout, c.MaxLifetime = time.Hour, time.Hour }},
		{"lifecycle_events", DetailLifecycle, func(*Config) {}},
	} {
		b.Run(variant.name, func(b *testing.B) {
			cfg := defaults()
			variant.change(&cfg)
			r := newRig(cfg, variant.detail)
			waiters := make([]Waiter, cfg.MaxConnections)
			for i := range waiters {
				waiters[i] = Waiter{Peer: strconv.Itoa(i), Data: func(a Action) { r.Release(a.Conn, a.Lease) }}
				r.Checkout(&waiters[i])
			}
			r.run(sec)
			r.timed = true
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				r.SetTime(r.clock.Now + 1)
				r.Checkout(&waiters[i%len(waiters)])
				r.settle()
			}
			if dials := r.Stats().Dials; dials != uint64(len(waiters)) {
				b.Fatalf("%d dials: the checkouts were not warm", dials)
			}
		})
	}
}

// A crowd is a full pool with waiters that come back as soon as they are answered.
type crowd struct {
	name   string
	change func(*Config)
	// waiter returns the crowd's member number i, and prepares its host.
	waiter func(r *rig, i int) Waiter
}

var crowds = []crowd{
	{"one_peer", perPeer(0), func(*rig, int) Waiter { return Waiter{Peer: "a"} }},
	{"many_peers", perPeer(0), func(_ *rig, i int) Waiter { return Waiter{Peer: strconv.Itoa(i)} }},
	{"balanced", balanced, func(_ *rig, i int) Waiter { return Waiter{Peer: strconv.Itoa(i)} }},
	{"adoptions", perPeer(1), func(*rig, int) Waiter { return Waiter{Peer: "a", Adoption: true} }},
	{"faults", perPeer(0), func(r *rig, i int) Waiter {
		h := r.host(strconv.Itoa(i))
		h.addrs[0], h.punched, h.byName = []outcome{healthy, refusing, silent}[i%3], i%7 == 0, i%5 == 0
		return Waiter{Peer: h.name, Deadline: r.clock.Now + time.Duration(1+i)*ms}
	}},
}

func (c crowd) gather(size int) *rig {
	cfg := defaults()
	c.change(&cfg)
	r := newRig(cfg, DetailNone)
	var join func(i int)
	join = func(i int) {
		w := c.waiter(r, i)
		w.Data = func(a Action) {
			r.after(ms, func() {
				switch a.Op {
				case OpGrant:
					r.Release(a.Conn, a.Lease)
				case OpAdopt:
					r.Spoil(a.Conn, ReasonHungUp, nil)
				}
				join(i)
			})
		}
		r.Checkout(&w)
	}
	for i := range size {
		join(i)
	}
	r.run(2 * sec)
	return r
}

// BenchmarkCrowd is one input to a full pool. No input scans the peers or the
// waiters, so a crowd a hundred times the size should cost little more.
func BenchmarkCrowd(b *testing.B) {
	for _, c := range crowds {
		for _, size := range []int{1000, 100_000} {
			b.Run(fmt.Sprintf("%s/waiters=%d", c.name, size), func(b *testing.B) {
				r := c.gather(size)
				r.timed = true
				for b.Loop() {
					if !r.step(never) {
						b.Fatal("the crowd has come to a halt")
					}
				}
			})
		}
	}
}

// BenchmarkStalledDials is the life of one silent peer's many dials. The time for
// each should not grow with their number.
func BenchmarkStalledDials(b *testing.B) {
	for _, n := range []int{800, 8000} {
		b.Run(fmt.Sprint("dials=", n), func(b *testing.B) {
			cfg := defaults()
			cfg.MaxConnections, cfg.MaxConnecting, cfg.MaxConnectingTotal = n, n, n
			for b.Loop() {
				r := newRig(cfg, DetailNone)
				r.timed = true
				r.host("a").addrs[0] = silent
				for range n {
					r.Checkout(&Waiter{Peer: "a", Deadline: 3 * sec, Data: func(Action) {}})
					r.settle()
				}
				r.run(4 * sec)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/dial")
		})
	}
}

// One byte more would take the allocator's next size, for every idle connection or cached peer.
func TestWhatThereAreManyOfStaysSmall(t *testing.T) {
	if conn, peer := unsafe.Sizeof(Conn{}), unsafe.Sizeof(peer{}); conn > 512 || peer > 416 {
		t.Errorf("a Conn has %d bytes and a peer %d, want at most 512 and 416", conn, peer)
	}
}
