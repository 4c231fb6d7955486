//go:build natlab && linux

package overlay

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

var soak = flag.Duration("soak", 5*time.Second, "how long each network of the soak runs")

func limits(connections, perPeer int) loop.Config {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections, cfg.MaxPerPeer = connections, perPeer
	return cfg
}

func TestHubAnswersABurstOfCallers(t *testing.T) {
	t.Parallel()
	w := newNetwork(t, 41, 100*time.Millisecond, limits(20, 0), protocol{opener: acceptorFirst})
	if err := each(w.nodes[1:], func(n *node) error { return n.send(w.nodes[0], request) }); err != nil {
		t.Fatal(err)
	}
	w.audit(t)
}

func TestSimultaneousDialsSettleOnThePreferredConnection(t *testing.T) {
	t.Parallel()
	for perPeer := range 2 {
		w := newNetwork(t, 20, 100*time.Millisecond, limits(20, perPeer), protocol{acceptorFirst, true})
		if err := each(w.nodes, func(n *node) error { return n.send(w.nodes[n.number^1], oneWay) }); err != nil {
			t.Fatal(err)
		}
		w.audit(t)
		var duplicates uint64
		for _, n := range w.nodes {
			until(t, "one connection to be left", func() bool {
				s := n.stats(t)
				return s.Open == 1 && s.Idle == 1
			})
			duplicates += n.stats(t).ClosesByReason[loop.ReasonDuplicate.String()]
		}
		if duplicates == 0 {
			t.Error("no dials crossed")
		}
	}
}

// Each node has more peers than slots, so most messages cost an eviction at both ends.
func TestSoakAccountsForEveryMessage(t *testing.T) {
	t.Parallel()
	const nodes, slots = 24, 6
	for i, delay := range []time.Duration{20 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond} {
		perPeer, prefer := min(i, 1), i == 2
		t.Run(fmt.Sprintf("%v/max_per_peer=%d/preferred=%t", delay, perPeer, prefer), func(t *testing.T) {
			t.Parallel()
			w := newNetwork(t, nodes, delay, limits(slots, perPeer), protocol{acceptorFirst, prefer})
			end := time.Now().Add(*soak)
			err := each(w.nodes, func(n *node) error {
				rng := rand.New(rand.NewPCG(uint64(n.number), 0))
				for sent := 0; sent < slots || time.Now().Before(end); sent++ {
					to := w.nodes[(int(n.number)+1+rng.IntN(nodes-1))%nodes]
					if err := n.send(to, []byte{oneWay, oneWay, request}[rng.IntN(3)]); err != nil && !metGoodbye(err) {
						return err
					}
					time.Sleep(time.Duration(rng.IntN(100)) * time.Millisecond)
				}
				return nil
			})
			if err != nil {
				t.Error(err)
			}
			messages, evictions := w.audit(t), uint64(0)
			for _, n := range w.nodes {
				s := n.stats(t)
				if evictions += s.EvictedDirect; s.PeakOpen > slots {
					t.Errorf("node %d held %d slots", n.number, s.PeakOpen)
				}
			}
			if t.Logf("%d messages through %d evictions", messages, evictions); evictions < nodes {
				t.Error("too few evictions to show anything")
			}
		})
	}
}

// With as many callers as slots, dials wait in each other's accept queues until they are given
// up, sometimes just as the other end finishes its handshake and writes. Busy CPUs widen that moment.
func TestSoakOfGivenUpHandshakesAccountsForEveryMessage(t *testing.T) {
	const nodes, slots = 50, 8
	for range runtime.GOMAXPROCS(0) {
		go func() {
			for t.Context().Err() == nil {
			}
		}()
	}
	for i, opener := range []opener{acceptorFirst, diallerFirst, bothAtOnce} {
		for _, delay := range []time.Duration{0, 50 * time.Millisecond} {
			t.Run(fmt.Sprintf("%s/%v", opener, delay), func(t *testing.T) {
				t.Parallel()
				w := newNetwork(t, nodes, delay, limits(slots, i%2), protocol{opener: opener})
				end := time.Now().Add(*soak)
				err := each(slices.Repeat(w.nodes, slots), func(n *node) error {
					for time.Now().Before(end) {
						to := w.nodes[(int(n.number)+1+rand.IntN(nodes-1))%nodes]
						if err := n.send(to, oneWay); err != nil && !metGoodbye(err) {
							return err
						}
					}
					return nil
				})
				if err != nil {
					t.Error(err)
				}
				messages, givenUp := w.audit(t), uint64(0)
				for _, n := range w.nodes {
					closes := n.stats(t).ClosesByReason
					givenUp += closes[loop.ReasonDisplaced.String()] + closes[loop.ReasonAbandoned.String()]
				}
				t.Logf("%d messages, while %d handshakes were given up", messages, givenUp)
			})
		}
	}
}

// metGoodbye reports whether a write was refused, or a request delivered but not answered.
func metGoodbye(err error) bool { return errors.Is(err, syscall.EPIPE) || err == io.EOF }
