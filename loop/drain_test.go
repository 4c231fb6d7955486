package loop_test

import (
	"context"
	"testing"

	"github.com/berth/berth/loop"
)

func TestDrainRefusesCheckoutsAndWaitsForLeases(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s, cfg := echoServer(t), capped(4)
	cfg.MaxPerPeer = 1
	r := start(t, cfg, s.forAll())
	held, dialled, idle, waiter := r.checkout("db"), r.dial(s), r.use("idle"), r.ask("db")
	drained := aside(func() error { return r.Drain(t.Context()) })
	r.refused(waiter, loop.ErrClosed)
	r.closes(idle, loop.ReasonPoolClosed)
	r.fails("idle", loop.ErrClosed)
	wantError(t, r.Adopt(t.Context(), loop.Link{Conn: s.dial(), Peer: "late"}), loop.ErrClosed)

	check(t, echo(held))
	held.Release()
	r.closes(held.ID(), loop.ReasonPoolClosed)
	check(t, echo(dialled))
	equal(t, "returns from Drain", len(drained), 0)
	dialled.Close()
	check(t, receive(t, drained))
	equal(t, "Open", r.stats().Open, 0)
	check(t, r.Drain(t.Context()))
}

func TestDrainGoesOnAfterItsContextEnds(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	r := start(t, capped(2), echoServer(t).forAll())
	held := r.checkout("db")
	ctx, cancel := context.WithCancel(t.Context())
	drained := aside(func() error { return r.Drain(ctx) })
	r.next(loop.EventDraining)
	cancel()
	wantError(t, receive(t, drained), context.Canceled)
	r.fails("db", loop.ErrClosed)
	held.Release()
	check(t, r.Drain(within(t, patience)))
}

func TestDrainThatIsCutShortByTheStopSaysSo(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	r := start(t, capped(2), echoServer(t).forAll())
	r.checkout("db")
	drained := aside(func() error { return r.Drain(t.Context()) })
	r.next(loop.EventDraining)
	r.stop()
	wantError(t, receive(t, drained), loop.ErrClosed)
}

func TestDrainEndsDialsAndWarmUps(t *testing.T) {
	t.Parallel()
	cfg := capped(4)
	cfg.ConnectTimeout = never
	r := start(t, cfg)
	r.set(silentAddr(t), loop.PeerConfig{Min: 2})
	r.untilOpen(2)
	check(t, r.Drain(within(t, patience)))
	r.set(echoServer(t).addr, loop.PeerConfig{Min: 2})
	equal(t, "Dials", r.stats().Dials, 2)
}
