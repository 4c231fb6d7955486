package main

import (
	"context"
	"flag"
	"strings"
	"testing"
	"time"
)

func TestUsageListsEveryFlag(t *testing.T) {
	new(options).flagSet().VisitAll(func(f *flag.Flag) {
		if !strings.Contains(usage, "\n  -"+f.Name+" ") {
			t.Errorf("the usage leaves out -%s", f.Name)
		}
	})
}

func TestEachFaultFailsTheRun(t *testing.T) {
	for want, spoil := range map[string]func(*poolRun){
		"":                   func(*poolRun) {},
		"the kernel counted": func(r *poolRun) { r.PeakDescriptors++ },
		"the pool counted":   func(r *poolRun) { r.Stats.PeakOpen = 201 },
		"never answered":     func(r *poolRun) { r.Lost = 1 },
		"wrong reply":        func(r *poolRun) { r.BadExchanges = 1 },
		"1 leases":           func(r *poolRun) { r.Stats.Leased = 1 },
		"did not stop":       func(r *poolRun) { r.stuck = true },
		"no checkout":        func(r *poolRun) { r.Served = 0 },
	} {
		r := &poolRun{PeakDescriptors: 220, DescriptorsAllowed: 220, Asked: 9, Served: 9}
		spoil(r)
		v := newVerdict(t.Context(), r.faults(200))
		if !strings.Contains(strings.Join(v.Faults, ""), want) || (v.exitCode() == exitFailed) != (want != "") {
			t.Errorf("want a fault that says %q; got %q and exit status %d", want, v.Faults, v.exitCode())
		}
	}
}

func TestCheckoutThatNeverReturnsIsLost(t *testing.T) {
	t.Parallel()
	w := work{peers: []string{"nobody"}, deadlines: []time.Duration{time.Millisecond}}
	tally := newTally(w)
	ctx, stop := context.WithCancel(t.Context())
	hang := func(context.Context, int) (lease, error) {
		stop()
		<-t.Context().Done()
		return nil, context.Canceled
	}
	callers{w, tally, hang}.drive(ctx, options{callers: 1, duration: time.Hour}, 0, func(time.Duration) {})
	if got := tally.unanswered(); got != 1 {
		t.Errorf("%d checkouts count as lost, want 1", got)
	}
}

func TestFiguresReadWell(t *testing.T) {
	for _, c := range [][2]string{
		{grouped(999), "999"}, {grouped(1234567), "1,234,567"}, {grouped(-100), "-100"},
		{counted(1, "peer"), "1 peer"}, {counted(5000, "peer"), "5,000 peers"},
		{percent(1, 3), "33.3%"}, {percent(0, 0), "0.0%"},
		{spread{0.25, 12.34, 1500}.String(), "p50 0.25ms, p99 12.3ms, worst 1.50s"},
		{printable("é\x1b[2J\n"), `é\x1b[2J\n`},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
