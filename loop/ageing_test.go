package loop_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func TestIdleTimeoutSparesLeasedPinnedAndPunchedConnections(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s, cfg := echoServer(t), capped(8)
	cfg.IdleTimeout, cfg.Peers = brief, map[string]loop.PeerConfig{"pinned": {Pinned: true}}
	r := start(t, cfg, s.forAll())
	r.adopt(s, "punched", loop.HolePunched)
	r.use("pinned")
	held := r.checkout("held")
	r.closes(r.use("plain"), loop.ReasonIdleTimeout)
	equal(t, "Open", r.stats().Open, 3)

	released := time.Now()
	held.Release()
	if idle := r.closes(held.ID(), loop.ReasonIdleTimeout).Time.Sub(released); idle < brief {
		t.Fatalf("it closed %v after its release", idle)
	}
}

func TestIdleTimeoutStopsAtThePeersMinimumWithoutChurn(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	cfg := capped(8)
	cfg.IdleTimeout = brief
	r := start(t, cfg, echoServer(t).forAll())
	leases := r.hold("db", 4)
	r.set("db", loop.PeerConfig{Min: 2})
	for _, c := range leases {
		c.Release()
	}
	r.untilOpen(2)
	r.happened()
	// Another peer's connection marks the passing of a further timeout.
	r.closes(r.use("clock"), loop.ReasonIdleTimeout)
	stats := r.stats()
	equal(t, "Dials", stats.Dials, 5)
	equal(t, "Idle", stats.Idle, 2)
}

func TestMaxLifetimeCutsNoLeaseShortAndSparesPunchedConnections(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s, cfg := echoServer(t), capped(4)
	cfg.MaxLifetime = brief
	r := start(t, cfg, s.forAll())
	r.adopt(s, "punched", loop.HolePunched)
	held := r.checkout("held")
	// Two lifetimes in a row outlast one, whatever the jitter.
	for range 2 {
		r.closes(r.use("idle"), loop.ReasonMaxLifetime)
	}
	check(t, echo(held))
	held.Release()
	r.closes(held.ID(), loop.ReasonMaxLifetime)
	equal(t, "the punched connection", r.use("punched"), 1)
}

func TestBusyConnectionsOpenedTogetherDoNotRetireTogether(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	cfg := capped(50)
	cfg.MaxLifetime = time.Second
	r := start(t, cfg, echoServer(t).forAll())
	// Each is in use again and again, and the run is lost if the machine stands
	// still through the whole window, so it may be repeated.
	until(t, "closes that spread over the jitter window", func() bool {
		r.clear("db", loop.ClearOptions{})
		r.happened()
		first := r.leave("db", 50)
		var ages []time.Duration
		for len(ages) < len(first) {
			r.leave("db", len(first)-len(ages))
			for _, e := range r.happened(loop.EventConnClosed) {
				if slices.Contains(first, e.ConnID) {
					equal(t, "Reason", e.Reason, loop.ReasonMaxLifetime)
					ages = append(ages, e.Duration)
				}
			}
			time.Sleep(time.Millisecond)
		}
		youngest, oldest := slices.Min(ages), slices.Max(ages)
		if youngest < cfg.MaxLifetime*79/100 {
			t.Fatalf("one closed at the age of %v", youngest)
		}
		return youngest < cfg.MaxLifetime*9/10 && oldest > cfg.MaxLifetime*9/10
	})
}

func TestLeaseHeldTooLongIsReportedOnceWithItsCallSite(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s, cfg := echoServer(t), capped(4)
	cfg.LeakAfter = brief
	r := start(t, cfg)
	_, file, line, _ := runtime.Caller(0)
	first, firstErr := r.Checkout(t.Context(), s.addr)
	second, secondErr := r.Connect(t.Context(), "db", s.contact())
	check(t, firstErr)
	check(t, secondErr)
	third := r.granted(r.ask(s.addr))
	for _, want := range []struct {
		conn *loop.Conn
		site string
	}{{first, fmt.Sprint(file, ":", line+1)}, {second, fmt.Sprint(file, ":", line+2)}, {third, ""}} {
		e := r.next(loop.EventLeak)
		equal(t, "ConnID", e.ConnID, want.conn.ID())
		equal(t, "Site", e.Site, want.site)
		equal(t, "held for leak_after", e.Duration >= brief, true)
		check(t, echo(want.conn))
	}
	first.Release()
	equal(t, "ID", r.checkout(s.addr).ID(), first.ID())
	equal(t, "the next leak", r.next(loop.EventLeak).ConnID, first.ID())
	equal(t, "Leaks", r.stats().Leaks, 4)
}
