package loop_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/berth/berth/loop"
)

func (r *rig) reconfigure(cfg loop.Config) {
	r.t.Helper()
	check(r.t, r.Reconfigure(r.t.Context(), cfg))
}

func TestLoweredCapEvictsInPolicyOrderAndLetsLeasesFinish(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s := echoServer(t)
	r := start(t, capped(5), s.forAll())
	r.adopt(s, "punched", loop.HolePunched)
	older, newer, leases := r.use("older"), r.use("newer"), r.hold("busy", 2)
	r.reconfigure(capped(3))
	r.closes(older, loop.ReasonOverLimit)
	r.closes(newer, loop.ReasonOverLimit)
	r.reconfigure(capped(1))
	for _, c := range leases {
		check(t, echo(c))
	}
	leases[0].Release()
	leases[1].Release()
	r.untilOpen(1)
	stats := r.stats()
	equal(t, "Idle", stats.Idle, 1)
	equal(t, "MaxConnections", stats.MaxConnections, 1)
}

func TestRaisedCapServesWaitersAtOnce(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), echoServer(t).forAll())
	r.checkout("db")
	same, other := r.ask("db"), r.ask("other")
	r.untilWaiting(loop.StageSlot, 2)
	r.reconfigure(capped(3))
	r.granted(same)
	r.granted(other)
}

func TestInvalidConfigChangesNothing(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	r := start(t, capped(4), echoServer(t).forAll())
	r.leave("db", 3)
	r.happened()
	bad := capped(1)
	bad.Peers = map[string]loop.PeerConfig{"db": {Paused: true}, "other": {Min: -1}}
	wantText(t, r.Reconfigure(t.Context(), bad), "other", "min")
	wantText(t, r.Reconfigure(t.Context(), loop.Config{}), "DefaultConfig")
	equal(t, "events", len(r.happened()), 0)
	r.hold("db", 4)
}

func TestReconfigureRemovesOnlyThePeersOfThePreviousConfig(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	pc, cfg := loop.PeerConfig{Addrs: []string{echoServer(t).addr}}, capped(4)
	cfg.Peers = map[string]loop.PeerConfig{"kept": pc, "dropped": pc, "paused": pc}
	r := start(t, cfg)
	r.set("by call", pc)
	r.clear("paused", loop.ClearOptions{Pause: true})
	kept, dropped, byCall := r.use("kept"), r.use("dropped"), r.use("by call")
	// The loop has its own copy of the map.
	delete(cfg.Peers, "dropped")
	r.reconfigure(cfg)
	r.closes(dropped, loop.ReasonCleared)
	equal(t, "ID", r.use("kept"), kept)
	equal(t, "ID", r.use("by call"), byCall)
	r.fails("paused", loop.ErrPaused)
}

func TestNewTimeoutsReachExistingConnections(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	cfg := capped(2)
	r := start(t, cfg, echoServer(t).forAll())
	id := r.use("db")
	cfg.IdleTimeout = brief
	r.reconfigure(cfg)
	r.closes(id, loop.ReasonIdleTimeout)
}

func TestReconfigureAndClearUnderLoadFailNoCheckout(t *testing.T) {
	const most = 12
	r := start(t, capped(most), echoServer(t).forAll(), loop.WithEvents(nil))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	changing := aside(func() (err error) {
		for rng := rand.New(rand.NewPCG(2, 0)); err == nil; {
			cfg := capped(1 + rng.IntN(most))
			cfg.MaxPerPeer, cfg.Eviction = rng.IntN(3), []string{"tiered", "balanced"}[rng.IntN(2)]
			peer := fmt.Sprint("peer", rng.IntN(6))
			cfg.Peers = map[string]loop.PeerConfig{peer: {Min: 1}}
			if err = r.Reconfigure(ctx, cfg); err == nil {
				err = r.Clear(ctx, peer, loop.ClearOptions{})
			}
			// A checkout between changes leaves dials the time to finish.
			if c, failed := r.Checkout(ctx, peer); failed == nil {
				c.Release()
			}
		}
		return err
	})
	together(t, 16, func(i int) error {
		for n := range 100 {
			if err := r.echoOnce(ctx, fmt.Sprint("peer", (i+n/10)%6)); err != nil {
				return err
			}
		}
		return nil
	})
	stop()
	wantError(t, receive(t, changing), context.Canceled)
	r.reconfigure(capped(2))
	until(t, "the pool to shrink", func() bool { return r.stats().Open <= 2 })
	if stats := r.stats(); stats.PeakOpen > most || stats.Leased != 0 || stats.Waiting != 0 {
		t.Fatalf("at the end: %+v", stats)
	}
}
