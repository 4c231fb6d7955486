package pool

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/berth/berth/pool/internal/list"
)

const (
	zipfPeers, zipfSlots = 5000, 200
	zipfCheckouts        = 200_000
	// With drift, the peers' order of popularity is drawn afresh this often.
	driftEvery = 20_000
	// Which peers are punched matters, so a figure adds up several populations.
	populations = 5
)

// A workload is one caller's checkouts, and what each peer costs to connect to.
type workload struct {
	checkouts []int
	punched   [zipfPeers]bool
	cost      [zipfPeers]time.Duration
}

func zipfWorkload(exponent float64, drift bool, seed uint64) *workload {
	rng, w := rand.New(rand.NewPCG(seed, 0)), &workload{}
	var cumulative [zipfPeers]float64
	total := 0.0
	for i := range zipfPeers {
		total += math.Pow(float64(i+1), -exponent)
		cumulative[i] = total
		least, most := 5*ms, 100*ms
		if w.punched[i] = i%10 == 0; w.punched[i] {
			least, most = 300*ms, 2000*ms
		}
		w.cost[i] = least + time.Duration(rng.Int64N(int64(most-least)))
	}
	var byRank []int
	for i := range zipfCheckouts {
		if i == 0 || drift && i%driftEvery == 0 {
			byRank = rng.Perm(zipfPeers)
		}
		rank, _ := slices.BinarySearch(cumulative[:], rng.Float64()*total)
		w.checkouts = append(w.checkouts, byRank[rank])
	}
	return w
}

// underLRU is the time spent connecting by a model in which a punch takes one slot.
func (w *workload) underLRU() (spent time.Duration) {
	var open list.LRU[int, bool]
	for _, peer := range w.checkouts {
		if known := open.GetOrAdd(peer, zipfSlots); !*known {
			*known, spent = true, spent+w.cost[peer]
		}
	}
	return spent
}

// underPool is the same for the real pool, where a punch takes up to three slots while it runs.
func (w *workload) underPool(balanced bool) time.Duration {
	cfg := defaults()
	cfg.MaxConnections, cfg.Balanced = zipfSlots, balanced
	r := newRig(cfg, DetailNone)
	for peer, cost := range w.cost {
		h := r.host(strconv.Itoa(peer))
		h.punched, h.addrs[0].takes = w.punched[peer], cost
	}
	release := func(a Action) { r.Release(a.Conn, a.Lease) }
	for _, peer := range w.checkouts {
		r.Checkout(&Waiter{Peer: strconv.Itoa(peer), Data: release})
		r.run(never)
	}
	return r.Stats().WaitTotal
}

// BenchmarkReconnectTime reports each policy's total time spent connecting, as
// a share of plain LRU's. Time is virtual, so every machine gives the same shares.
func BenchmarkReconnectTime(b *testing.B) {
	for _, exponent := range []float64{0.8, 1, 1.2} {
		for _, drift := range []bool{false, true} {
			b.Run(fmt.Sprintf("zipf=%.1f/drift=%t", exponent, drift), func(b *testing.B) {
				var lru, tiered, balanced time.Duration
				for b.Loop() {
					lru, tiered, balanced = 0, 0, 0
					for seed := range uint64(populations) {
						w := zipfWorkload(exponent, drift, seed)
						lru += w.underLRU()
						tiered += w.underPool(false)
						balanced += w.underPool(true)
					}
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(tiered.Seconds()/lru.Seconds(), "tiered/LRU")
				b.ReportMetric(balanced.Seconds()/lru.Seconds(), "balanced/LRU")
			})
		}
	}
}

// a's release makes b give way, which raises the floor. min_interval keeps a's waiter from its connection.
func TestBalancedScoreIsNotRaisedByTheEvictionThatItsReleaseCauses(t *testing.T) {
	s := newScene(t, balanced, slots(2), perPeer(1), func(c *Config) { c.Classes = []ClassConfig{{Name: DefaultClass, MinInterval: time.Minute}} })
	for peer, cost := range map[string]time.Duration{"a": 30 * ms, "b": 20 * ms, "c": 15 * ms} {
		s.host(peer).addrs[0].takes = cost
	}
	a, b := s.lease("a"), s.lease("b")
	s.ask("a")
	c := s.ask("c")
	s.run(sec)
	s.start()
	s.Release(b.Conn, b.Lease)
	a.release()
	c.granted().release()
	s.ask("d")
	s.expect("close", "0s close b#2 yielded", "15ms close a#1 evicted")
}
