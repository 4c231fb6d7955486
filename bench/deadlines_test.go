package bench

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/bench/internal/latency"
	"github.com/berth/berth/loop"
)

const (
	waiters = 100_000
	// Deadlines fall evenly over dueOver, in no relation to the order of arrival.
	dueOver = time.Second
	// The lead is the time to queue in. It doubles until the machine manages.
	firstLead, maxLead = 2 * time.Second, 16 * time.Second
)

// An asker makes one checkout for each deadline, and passes on each answer as
// soon as it has it.
type asker func(r *rig, deadlines []time.Time, answered func(i int, err error))

// BenchmarkDeadlines has 100,000 waiters on 5,000 peers time out behind a pool
// whose every connection is leased. Lateness is taken where the caller gets its
// error.
func BenchmarkDeadlines(b *testing.B) {
	b.Run("via=Requests", func(b *testing.B) { deadlines(b, askByChannel) })
	b.Run("via=Checkout", func(b *testing.B) { deadlines(b, askByGoroutines) })
}

func deadlines(b *testing.B, ask asker) {
	r := newRig(b, loop.DefaultConfig())
	defer r.fill(manyPeers)()

	var lateness latency.Histogram
	for rounds, lead := 0, firstLead; rounds < b.N; {
		late, allQueued := timeOut(r, ask, lead)
		if !allQueued {
			if lead *= 2; lead > maxLead {
				b.Fatalf("this machine did not queue %d waiters in %v", waiters, maxLead)
			}
			continue
		}
		rounds++
		for _, d := range late {
			lateness.Add(d)
		}
	}
	reportSpread(b, "late", &lateness)
	r.reportPeak()
	hideTime(b)
}

// timeOut runs one round, whose first deadline is lead from now. Its figures
// count only if all the waiters were in the pool by then.
func timeOut(r *rig, ask asker, lead time.Duration) (late []time.Duration, allQueued bool) {
	rng, first := rand.New(rand.NewPCG(1, 1)), time.Now().Add(lead)
	due := make([]time.Time, waiters)
	for i := range due {
		due[i] = first.Add(time.Duration(rng.Int64N(int64(dueOver))))
	}
	late, errs := make([]time.Duration, waiters), make([]error, waiters)
	var asking sync.WaitGroup
	asking.Go(func() {
		ask(r, due, func(i int, err error) { late[i], errs[i] = time.Since(due[i]), err })
	})
	time.Sleep(time.Until(first) - 100*time.Millisecond)
	allQueued = r.stats().Waiting == waiters
	asking.Wait()
	for i, err := range errs {
		if late[i] < 0 || !errors.Is(err, loop.ErrTimeout) {
			r.b.Fatalf("%v after its deadline a waiter got %v", late[i], err)
		}
	}
	return late, allQueued
}

func askByChannel(r *rig, deadlines []time.Time, answered func(int, error)) {
	results := make(chan loop.Result, len(deadlines))
	for i := range deadlines {
		r.Requests() <- loop.Request{Peer: r.peers[i%manyPeers], Deadline: deadlines[i], Tag: i, Reply: results}
	}
	for range deadlines {
		result := <-results
		answered(result.Tag.(int), result.Err)
	}
}

func askByGoroutines(r *rig, deadlines []time.Time, answered func(int, error)) {
	var waiting sync.WaitGroup
	for i, deadline := range deadlines {
		waiting.Go(func() {
			ctx, cancel := context.WithDeadline(context.Background(), deadline)
			defer cancel()
			_, err := r.Checkout(ctx, r.peers[i%manyPeers])
			answered(i, err)
		})
	}
	waiting.Wait()
}
