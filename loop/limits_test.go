package loop_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/berth/berth/loop"
)

func TestPeerLimitHoldsBackThatPeerAlone(t *testing.T) {
	t.Parallel()
	cfg := capped(10)
	cfg.MaxPerPeer, cfg.Peers = 1, map[string]loop.PeerConfig{"big": {Max: 3}}
	r := start(t, cfg, echoServer(t).forAll())
	for peer, limit := range map[string]int{"small": 1, "big": 3} {
		r.hold(peer, limit)
		r.timesOut(peer, loop.StagePeerLimit)
	}
	r.use("other")
}

func TestColdBurstNeverExceedsMaxConnecting(t *testing.T) {
	t.Parallel()
	cfg, slow := capped(20), newGate(t)
	cfg.MaxConnecting = 3
	var running atomic.Int64
	var exceeded atomic.Bool
	r := start(t, cfg, echoServer(t).forAll(), loop.WithEvents(nil), loop.WithHandshake(func(ctx context.Context, link loop.Link) (loop.Link, error) {
		defer running.Add(-1)
		if running.Add(1) > 3 {
			exceeded.Store(true)
		}
		if err := slow.pass(ctx); err != nil {
			return link, err
		}
		return link, echo(link.Conn)
	}))
	replies := make(chan loop.Result, 1000)
	for range cap(replies) {
		r.Requests() <- loop.Request{Peer: "db", Reply: replies}
	}
	r.untilWaiting(loop.StageHandshake, 3)
	r.untilWaiting(loop.StagePermit, 997)
	slow.open()
	// Holding the first leases makes the pool dial right up to its cap.
	var held []*loop.Conn
	for range cfg.MaxConnections {
		held = append(held, r.granted(replies))
	}
	held[0].Release()
	for range cap(replies) - len(held) {
		r.granted(replies).Release()
	}
	equal(t, "more than 3 handshakes at once", exceeded.Load(), false)
}

func TestMaxConnectingTotalCoversAllPeers(t *testing.T) {
	t.Parallel()
	cfg, slow := capped(20), newGate(t)
	cfg.MaxConnectingTotal = 3
	r := start(t, cfg, loop.WithHandshake(slow.handshake))
	contact, replies := echoServer(t).contact(), make(chan loop.Result, 10)
	for i := range cap(replies) {
		r.Requests() <- loop.Request{Peer: fmt.Sprint("peer", i), Contact: &contact, Reply: replies}
	}
	r.untilWaiting(loop.StagePermit, 7)
	equal(t, "PeakOpen", r.stats().PeakOpen, 3)
	slow.open()
	for range cap(replies) {
		r.granted(replies)
	}
}

func TestOneWaiterTooManyIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	cfg := capped(2)
	cfg.MaxWaiters, cfg.MaxPerPeer = 2, 1
	r := start(t, cfg, echoServer(t).forAll())
	r.use("warm")
	held, first, second := r.checkout("db"), r.ask("db"), r.ask("db")
	wantText(t, r.fails("db", loop.ErrOverloaded), "max_waiters")
	r.use("warm")
	held.Release()
	r.granted(first)
	r.stillWaiting(second)
	r.stillWaiting(r.ask("db"))
}
