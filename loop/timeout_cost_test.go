package loop_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// A cuedContext has a deadline, but ends only when its test says so.
type cuedContext struct {
	context.Context
	deadline time.Time
	done     chan struct{}
}

func (c *cuedContext) Deadline() (time.Time, bool) { return c.deadline, true }
func (c *cuedContext) Done() <-chan struct{}       { return c.done }

func (c *cuedContext) Err() error {
	select {
	case <-c.done:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

// stallAfterForecast starts a checkout of a peer that has no room, and stalls the reactor between
// the checkout's forecast and its deadline. It returns once that deadline has passed.
func (r *rig) stallAfterForecast(peer string) (ctx *cuedContext, failed <-chan error, resume func()) {
	r.t.Helper()
	// The lead grows with the crowd.
	const crowd = 20_000
	reply := make(chan loop.Result, crowd)
	for range crowd {
		r.Requests() <- loop.Request{Peer: peer, Reply: reply}
	}
	for range 50 {
		r.stats()
		ctx = &cuedContext{r.t.Context(), time.Now().Add(400 * time.Millisecond), make(chan struct{})}
		timeouts := r.stats().Timeouts
		failed = aside(func() error { _, err := r.Checkout(ctx, peer); return err })
		time.Sleep(time.Until(ctx.deadline) - 30*time.Millisecond)
		stats := r.stats()
		resume = r.stall()
		if time.Until(ctx.deadline) > 0 && stats.Waiting == crowd+1 && stats.Timeouts == timeouts {
			time.Sleep(time.Until(ctx.deadline))
			return ctx, failed, resume
		}
		resume()
		receive(r.t, failed)
	}
	r.t.Fatal("the machine is too busy to stall the reactor in time")
	return nil, nil, nil
}

func TestATimedOutCallerDoesNotWaitForTheReactor(t *testing.T) {
	t.Parallel()
	r, addr := start(t, capped(1)), echoServer(t).addr
	r.checkout(addr)
	ctx, failed, resume := r.stallAfterForecast(addr)
	equal(t, "answers before the context's end", len(failed), 0)
	close(ctx.done)
	failure := wantFailure(t, receive(t, failed), loop.ErrTimeout)
	equal(t, "Stage", failure.Stage, loop.StageSlot)
	equal(t, "Overloaded", failure.Overloaded, true)
	resume()
	equal(t, "the timeout is counted", r.stats().Timeouts > 0, true)
}

func TestAGrantThatComesAfterItsCallerHasLeftCountsAsATimeout(t *testing.T) {
	t.Parallel()
	r, addr := start(t, capped(1)), echoServer(t).addr
	held := r.checkout(addr)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	deadline, _ := ctx.Deadline()
	failed := aside(func() error { _, err := r.Checkout(ctx, addr); return err })
	until(t, "the checkout to arrive", func() bool { s := r.stats(); return s.Waiting > 0 || s.Timeouts > 0 })
	var err error
	r.ReleaseJustBefore(held, deadline, func() { err = <-failed })
	failure, stats := wantFailure(t, err, loop.ErrTimeout), r.stats()
	equal(t, "Idle", stats.Idle, 1)
	equal(t, "Checkouts", stats.Checkouts, 1)
	equal(t, "OverloadTimeouts", stats.OverloadTimeouts, 1)
	equal(t, "timeouts in its stage", stats.TimeoutsByStage[failure.Stage.String()], 1)
}

func TestTimeoutsThatRaceWithGrantsLoseNoConnection(t *testing.T) {
	const conns, callers, rounds = 2, 64, 40
	r, addr := start(t, capped(conns)), echoServer(t).addr
	var served atomic.Uint64
	together(t, callers, func(i int) error {
		for range rounds {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(4+i%8)*time.Millisecond)
			deadline, _ := ctx.Deadline()
			if c, err := r.Checkout(ctx, addr); err == nil {
				served.Add(1)
				time.Sleep(time.Millisecond)
				c.Release()
			} else if early := time.Until(deadline); early > 0 {
				t.Errorf("%v early: %v", early, err)
			}
			cancel()
		}
		return nil
	})
	until(t, "every connection to be idle", func() bool { s := r.stats(); return s.Waiting == 0 && s.Idle == s.Open })
	stats := r.stats()
	equal(t, "answers", stats.Checkouts+stats.CheckoutFailures, callers*rounds)
	equal(t, "Checkouts", stats.Checkouts, served.Load())
}

func TestACrowdsTimeoutsAllocateOnlyTheirErrors(t *testing.T) {
	const crowd = 100_000
	r, addr := start(t, capped(1)), echoServer(t).addr
	r.checkout(addr)
	reply := make(chan loop.Result, crowd)
	mallocs := func() uint64 {
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return m.Mallocs
	}
	for wait := time.Second; ; wait *= 2 {
		deadline := time.Now().Add(wait)
		for range crowd {
			r.Requests() <- loop.Request{Peer: addr, Deadline: deadline, Reply: reply}
		}
		r.stats()
		before, queuedInTime := mallocs(), time.Until(deadline) > 0
		for range crowd {
			<-reply
		}
		if n := mallocs() - before; queuedInTime {
			equal(t, "allocations for each timeout", (n+crowd/2)/crowd, 1)
			return
		}
	}
}

func TestATimedOutCheckoutAllocatesOnlyItsError(t *testing.T) {
	r, addr := start(t, capped(1)), echoServer(t).addr
	r.checkout(addr)
	allocations := func(wait func(context.Context)) float64 {
		return testing.AllocsPerRun(30, func() {
			ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
			defer cancel()
			wait(ctx)
		})
	}
	ofContext := allocations(func(ctx context.Context) { <-ctx.Done() })
	// The average is rounded down, which allows for what the race detector drops from a sync.Pool.
	if n := allocations(func(ctx context.Context) { r.Checkout(ctx, addr) }) - ofContext; n > 1 {
		t.Errorf("%v allocations beside the context's, want 1", n)
	}
}
