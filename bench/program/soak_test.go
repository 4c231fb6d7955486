package program

import (
	"context"
	"flag"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/bench/internal/testloop"
)

var (
	phase = flag.Duration("phase", 4*time.Second, "how long the calm, each outage and the recovery last")
	slots = flag.Int("slots", 40, "the cap")
)

const (
	// pace is the pause between a healthy caller's calls.
	pace = 20 * time.Millisecond
	// patience is far longer than a healthy call takes on a busy machine.
	patience = 10 * time.Second
	// Each healthy kind of call must succeed this often in a phase. One that starves does none.
	enough = 25
)

func TestHealthyWorkFlowsWhileHostsHangInEveryClass(t *testing.T) {
	b := startBackends(t)
	l := testloop.Capped(t, *slots)
	p := newProgram(t, l, b)
	ctx, stop := context.WithCancel(t.Context())
	var all sync.WaitGroup
	defer all.Wait()
	defer stop()

	done := map[string]*atomic.Int64{}
	for name, healthy := range p.healthyCalls() {
		count := new(atomic.Int64)
		done[name] = count
		for caller := range 2 {
			all.Go(func() {
				repeat(ctx, fmt.Sprint(name, caller), healthy, patience, func(err error) {
					if count.Add(1); err != nil {
						t.Errorf("a healthy %s call failed: %v", name, err)
					}
				})
			})
		}
	}
	for name, stream := range p.streams() {
		all.Go(func() {
			if err := stream(ctx); ctx.Err() == nil {
				t.Errorf("the %s stream was cut off: %v", name, err)
			}
		})
	}
	flows := func(when string) {
		t.Helper()
		for _, count := range done {
			count.Store(0)
		}
		time.Sleep(*phase)
		figures := map[string]int64{}
		for name, count := range done {
			for deadline := time.Now().Add(patience); count.Load() < enough; time.Sleep(pace) {
				if time.Now().After(deadline) {
					t.Fatalf("%s, %s calls starve: %+v", when, name, testloop.Stats(t, l).Classes)
				}
			}
			figures[name] = count.Load()
		}
		t.Logf("%s: %v", when, figures)
	}

	flows("before the outages")
	for when, timeout := range map[string]time.Duration{"beside calls that hang for good": time.Hour, "beside calls that time out": 1500 * time.Millisecond} {
		outage, mend := context.WithCancel(ctx)
		var hanging sync.WaitGroup
		for _, hung := range p.hungCalls() {
			for range *slots {
				hanging.Go(func() { repeat(outage, "hung", hung, timeout, func(error) {}) })
			}
			time.Sleep(*phase / 8) // each finds what the one before it has left
		}
		flows(when)
		mend()
		hanging.Wait()
	}
	flows("afterwards")

	stop()
	all.Wait()
	if s := testloop.Stats(t, l); s.PeakOpen > *slots || s.Waiting > 0 || s.PeakOpen < *slots*2/3 {
		t.Errorf("at most %d slots of %d were open, and %d checkouts still wait", s.PeakOpen, *slots, s.Waiting)
	}
}

// repeat makes calls until ctx ends, each with a token of its own, and reports those that ended before.
func repeat(ctx context.Context, caller string, c call, timeout time.Duration, report func(error)) {
	for n := 0; ctx.Err() == nil; n++ {
		callCtx, cancel := context.WithTimeout(ctx, timeout)
		if err := c(callCtx, fmt.Sprint(caller, "-", n)); ctx.Err() == nil {
			report(err)
		}
		cancel()
		time.Sleep(pace)
	}
}
