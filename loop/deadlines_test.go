package loop_test

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// timesOutBehindALongOne checks a brief checkout that queues behind a long one.
func (r *rig) timesOutBehindALongOne(peer string, stage loop.Stage) {
	r.t.Helper()
	long := r.send(loop.Request{Peer: peer, Deadline: time.Now().Add(never)})
	until(r.t, "the long checkout to reach its stage", func() bool { return r.stats().WaitingByStage[stage.String()] > 0 })
	waiting := r.stats().Waiting
	failure := r.timesOut(peer, stage)
	wantError(r.t, failure, context.DeadlineExceeded)
	wantText(r.t, failure, peer, stage.String(), " open", " waiting")
	equal(r.t, "Timeout", failure.Timeout(), true)
	r.stillWaiting(long)
	equal(r.t, "Waiting", r.stats().Waiting, waiting)
	equal(r.t, "timeouts in the stage", r.stats().TimeoutsByStage[stage.String()], 1)
}

// TestBriefCheckoutTimesOutDuringALookUp covers the stage that needs a DNS server.
func TestBriefCheckoutTimesOutBehindALongOneInEveryStage(t *testing.T) {
	t.Parallel()
	for stage, block := range map[loop.Stage]func(*testing.T, loop.Config, *server) *rig{
		loop.StageSlot: func(t *testing.T, cfg loop.Config, s *server) *rig {
			r := start(t, cfg, s.forAll())
			r.hold("other", cfg.MaxConnections)
			return r
		},
		loop.StagePunchedHold: func(t *testing.T, cfg loop.Config, s *server) *rig {
			r := start(t, cfg, s.forAll())
			r.adopt(s, "punched", loop.HolePunched)
			r.hold("other", cfg.MaxConnections-1)
			return r
		},
		loop.StagePeerLimit: func(t *testing.T, cfg loop.Config, s *server) *rig {
			cfg.MaxPerPeer = 1
			r := start(t, cfg, s.forAll())
			r.checkout("db")
			return r
		},
		loop.StagePermit: func(t *testing.T, cfg loop.Config, s *server) *rig {
			cfg.MaxConnecting = 1
			r := start(t, cfg, s.forAll(), loop.WithHandshake(newGate(t).handshake))
			r.ask("db")
			r.untilWaiting(loop.StageHandshake, 1)
			return r
		},
		loop.StageResolve: func(t *testing.T, cfg loop.Config, s *server) *rig {
			shut := newGate(t)
			return start(t, cfg, loop.WithResolver(func(ctx context.Context, _ string) (loop.Contact, error) {
				return s.contact(), shut.pass(ctx)
			}))
		},
		loop.StageConnect: func(t *testing.T, cfg loop.Config, _ *server) *rig {
			cfg.Peers = map[string]loop.PeerConfig{"db": {Addrs: []string{silentAddr(t)}}}
			return start(t, cfg)
		},
		loop.StageHandshake: func(t *testing.T, cfg loop.Config, s *server) *rig {
			// Warm-ups have both checkouts' dials in the handshake before they come.
			cfg.Peers = map[string]loop.PeerConfig{"db": {Min: 2}}
			shut := newGate(t)
			r := start(t, cfg, s.forAll(), loop.WithHandshake(shut.handshake))
			receive(t, shut.entered)
			receive(t, shut.entered)
			return r
		},
		loop.StageBackoff: func(t *testing.T, cfg loop.Config, _ *server) *rig {
			cfg.RetryBackoff, cfg.Peers = never/10, map[string]loop.PeerConfig{"db": {Addrs: []string{refusingAddr(t)}}}
			return start(t, cfg)
		},
	} {
		t.Run(stage.String(), func(t *testing.T) {
			cfg := capped(4)
			cfg.ConnectTimeout = never
			block(t, cfg, echoServer(t)).timesOutBehindALongOne("db", stage)
		})
	}
}

func TestWaitersThatShareADeadlineAllFailAndNoneStaysCounted(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), echoServer(t).forAll(), loop.WithEvents(nil))
	held, ctx := r.checkout("db"), within(t, 4*brief)
	deadline, _ := ctx.Deadline()
	replies := make(chan loop.Result, 1000)
	for range cap(replies) / 2 {
		r.Requests() <- loop.Request{Peer: "db", Deadline: deadline, Reply: replies}
		go func() {
			_, err := r.Checkout(ctx, "db")
			replies <- loop.Result{Err: err}
		}()
	}
	var queued uint64
	for range cap(replies) {
		// A goroutine that starts too late may never reach the pool.
		if r.refused(replies, loop.ErrTimeout).Stage == loop.StageSlot {
			queued++
		}
		equal(t, "an answer before the deadline", time.Now().Before(deadline), false)
	}
	stats := r.stats()
	equal(t, "Waiting", stats.Waiting, 0)
	equal(t, "waiters for a slot", stats.WaitingByStage["slot"], 0)
	equal(t, "timeouts for a slot", stats.TimeoutsByStage["slot"], queued)
	held.Release()
	equal(t, "Idle", r.stats().Idle, 1)
}

func TestCheckoutTimeoutBoundsOnlyCheckoutsWithoutADeadline(t *testing.T) {
	t.Parallel()
	cfg := capped(1)
	cfg.CheckoutTimeout = brief
	r := start(t, cfg, echoServer(t).forAll())
	r.checkout("db")
	long := r.send(loop.Request{Peer: "db", Context: within(t, never)})
	_, err := r.Checkout(context.Background(), "db")
	if waited := wantFailure(t, err, loop.ErrTimeout).Waited; waited < brief {
		t.Fatalf("it failed after %v", waited)
	}
	r.stillWaiting(long)
}

func TestEarlierOfARequestsTwoDeadlinesCounts(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), echoServer(t).forAll())
	r.checkout("db")
	r.refused(r.send(loop.Request{Peer: "db", Context: within(t, never), Deadline: time.Now().Add(brief)}), loop.ErrTimeout)
	r.refused(r.send(loop.Request{Peer: "db", Context: within(t, brief), Deadline: time.Now().Add(never)}), loop.ErrTimeout)
}

func TestDeadlinesAtTheEndsOfTimeDoNotWrapAround(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), echoServer(t).forAll())
	held := r.checkout("db")
	for _, past := range []time.Time{time.Unix(0, 0), time.Time{}.Add(1)} {
		r.refused(r.send(loop.Request{Peer: "db", Deadline: past}), loop.ErrTimeout)
	}
	far := r.send(loop.Request{Peer: "db", Deadline: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)})
	r.timesOut("db", loop.StageSlot)
	r.stillWaiting(far)
	held.Release()
	r.granted(far)
}

func TestTimeoutCarriesThePeersLastConnectError(t *testing.T) {
	t.Parallel()
	cfg := capped(2)
	cfg.RetryBackoff = never
	r, addr := start(t, cfg), refusingAddr(t)
	r.ask(addr)
	r.untilWaiting(loop.StageBackoff, 1)
	failure := r.timesOut(addr, loop.StageBackoff)
	wantError(t, failure, syscall.ECONNREFUSED)
	wantText(t, failure, "0 of 2 open", "last connect error", "refused")
}

func TestTimeoutDuringAHandshakeCostsThePeerNothing(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s, slow, r := echoServer(t), newGate(t), start(t, capped(4))
	held := r.connectBy(s.addr, sealed(s.contact()))
	until(t, "a caller to time out during the handshake", func() bool {
		_, err := r.Connect(within(t, brief), s.addr, loop.Contact{Addrs: []string{s.addr}, Handshake: slow.handshake})
		return wantFailure(t, err, loop.ErrTimeout).Stage == loop.StageHandshake
	})
	held.Release()
	slow.open()
	until(t, "the dial to finish", func() bool { return r.stats().Idle == 2 })
	equal(t, "the peer", r.peer(s.addr), loop.PeerStats{Open: 2, Idle: 2, HasContact: true})
	equal(t, "closes", len(r.happened(loop.EventConnClosed)), 0)
}

func TestDeadlineHoldsWhileTheInboxIsFlooded(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), echoServer(t).forAll(), loop.WithEvents(nil))
	r.checkout("db")
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	go func() {
		for unread := make(chan loop.Result); ctx.Err() == nil; {
			select {
			case r.Requests() <- loop.Request{Peer: "db", NoWait: true, Reply: unread}:
			case <-r.Done():
			}
		}
	}()
	r.timesOut("db", loop.StageSlot)
	r.stop()
}
