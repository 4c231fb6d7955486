package loop_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

var errRejected = errors.New("rejected")

func TestRefusingPeerGetsOneTryAndThreeRetriesWithDoublingBackoff(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	cfg := capped(2)
	cfg.RetryBackoff = 10 * time.Millisecond
	r, addr := start(t, cfg), refusingAddr(t)
	failure := r.fails(addr, syscall.ECONNREFUSED)
	wantText(t, failure, addr)
	equal(t, "Timeout", failure.Timeout(), false)
	tries := r.happened(loop.EventConnCreated)
	equal(t, "tries", len(tries), 4)
	for i := range 3 {
		// Jitter takes off up to half.
		if pause := tries[i+1].Time.Sub(tries[i].Time); pause < cfg.RetryBackoff<<i/2 {
			t.Errorf("retry %d came after %v", i+1, pause)
		}
	}
	stats := r.stats()
	equal(t, "DialFailures", stats.DialFailures, 4)
	equal(t, "Open", stats.Open, 0)
}

func TestAllWaitersGetTheRefusalAndThePeerWorksOnceItListens(t *testing.T) {
	t.Parallel()
	cfg := capped(2)
	cfg.CheckoutTimeout = 0
	r, addr := start(t, cfg), refusingAddr(t)
	together(t, 10, func(int) error {
		if _, err := r.Checkout(context.Background(), addr); !errors.Is(err, syscall.ECONNREFUSED) {
			return fmt.Errorf("got %v, want a refusal", err)
		}
		return nil
	})
	serve(t, "tcp", addr, echoAll)
	r.use(addr)
}

func TestLastRetryCanSucceed(t *testing.T) {
	t.Parallel()
	s := echoServer(t)
	var tries atomic.Int64
	r := start(t, capped(1), loop.WithHandshake(func(_ context.Context, link loop.Link) (loop.Link, error) {
		if tries.Add(1) <= 3 {
			return link, errRejected
		}
		return link, nil
	}))
	equal(t, "ID", r.use(s.addr), 4)
	s.untilEnded(3)
	equal(t, "the peer", r.peer(s.addr), loop.PeerStats{Open: 1, Idle: 1, HasContact: true})
}

func TestPermanentErrorIsNotRetried(t *testing.T) {
	t.Parallel()
	var calls atomic.Int64
	reject := func() error {
		calls.Add(1)
		return fmt.Errorf("log in: %w", loop.Permanent(errRejected))
	}
	for stage, hook := range map[loop.Stage]loop.Option{
		loop.StageResolve:   loop.WithResolver(func(context.Context, string) (loop.Contact, error) { return loop.Contact{}, reject() }),
		loop.StageHandshake: loop.WithHandshake(func(context.Context, loop.Link) (loop.Link, error) { return loop.Link{}, reject() }),
	} {
		equal(t, "stage", start(t, capped(1), hook).fails(echoServer(t).addr, errRejected).Stage, stage)
		equal(t, "calls", calls.Swap(0), 1)
	}
	equal(t, "Permanent(nil)", loop.Permanent(nil), nil)
}

func TestWaiterStaysForALeasedConnectionWhenTriesRunOut(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	var tries atomic.Int64
	r := start(t, capped(4), echoServer(t).forAll(), loop.WithHandshake(func(_ context.Context, link loop.Link) (loop.Link, error) {
		if tries.Add(1) > 1 {
			return link, errRejected
		}
		return link, nil
	}))
	held, waiter := r.checkout("db"), r.ask("db")
	wantError(t, r.next(loop.EventPeerUnreachable).Err, errRejected)
	r.stillWaiting(waiter)
	held.Release()
	equal(t, "ID", r.granted(waiter).ID(), held.ID())
}

func TestConnectTimeoutEndsTheTriesAtASilentPeer(t *testing.T) {
	t.Parallel()
	cfg := capped(2)
	cfg.ConnectTimeout = 2 * brief
	r := start(t, cfg)
	failure := r.fails(silentAddr(t), loop.ErrTimeout)
	wantText(t, failure, "connect_timeout")
	if failure.Waited < cfg.ConnectTimeout {
		t.Fatalf("it gave up after %v", failure.Waited)
	}
	equal(t, "Open", r.stats().Open, 0)
}

func TestHangingDialWhoseCallerLeftEndsByItself(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	cfg := capped(1)
	cfg.ConnectTimeout = 800 * time.Millisecond
	r := start(t, cfg)
	ctx, cancel := context.WithCancel(t.Context())
	waiter := r.send(loop.Request{Peer: silentAddr(t), Context: ctx})
	r.next(loop.EventConnCreated)
	cancel()
	r.refused(waiter, nil)
	closed := r.closes(1, loop.ReasonFailed)
	wantError(t, closed.Err, loop.ErrTimeout)
	equal(t, "Stage", closed.Stage, loop.StageConnect)
	until(t, "the peer to be given up", func() bool { return r.peer(closed.Peer).Failures == 0 })
	equal(t, "Open", r.stats().Open, 0)
	r.use(echoServer(t).addr)
}

func TestSilentPeersDoNotLockOutAHealthyOne(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	cfg := capped(2)
	cfg.MaxConnectingTotal = 2
	r := start(t, cfg)
	first, second := r.ask(silentAddr(t)), r.ask(silentAddr(t))
	r.untilWaiting(loop.StageConnect, 2)
	r.use(echoServer(t).addr)
	r.closes(1, loop.ReasonDisplaced)
	r.stillWaiting(first)
	r.stillWaiting(second)
	equal(t, "PeakOpen", r.stats().PeakOpen, 2)
}

func TestFailFastRefusesAnUnreachablePeerWithoutDialling(t *testing.T) {
	t.Parallel()
	cfg := capped(2)
	cfg.FailFast = never
	r, addr := start(t, cfg), refusingAddr(t)
	r.fails(addr, syscall.ECONNREFUSED)
	serve(t, "tcp", addr, echoAll)
	wantError(t, r.fails(addr, loop.ErrUnavailable), syscall.ECONNREFUSED)
	equal(t, "Dials", r.stats().Dials, 4)
	check(t, r.Clear(t.Context(), addr, loop.ClearOptions{}))
	r.use(addr)
}

func TestFailFastWearsOff(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	cfg := capped(2)
	cfg.FailFast = brief
	r, addr := start(t, cfg), refusingAddr(t)
	r.fails(addr, syscall.ECONNREFUSED)
	serve(t, "tcp", addr, echoAll)
	until(t, "a checkout to succeed", func() bool { return receive(t, r.ask(addr)).Err == nil })
	gaveUp := r.next(loop.EventPeerUnreachable).Time
	if refused := r.next(loop.EventConnCreated).Time.Sub(gaveUp); refused < brief {
		t.Fatalf("it dialled again after %v", refused)
	}
}

func TestSocketThatConnectsToItselfIsNeverHandedOut(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	// Binding the dead port does on purpose what the kernel can do by chance.
	r, addr := start(t, capped(2)), refusingAddr(t)
	_, err := r.Connect(within(t, patience), "self", loop.Contact{Addrs: []string{addr}, LocalAddr: addr})
	equal(t, "Timeout", wantFailure(t, err, nil).Timeout(), false)
	equal(t, "connections established", len(r.happened(loop.EventConnReady)), 0)
}

func TestPairOfPortsInUseSpendsTheTries(t *testing.T) {
	t.Parallel()
	r := start(t, capped(4))
	ln, err := r.Listen(t.Context(), loop.Contact{LocalAddr: "127.0.0.1:0"})
	check(t, err)
	contact := loop.Contact{Addrs: []string{echoServer(t).addr}, LocalAddr: ln.Addr().String()}
	r.granted(r.send(loop.Request{Peer: "first", Contact: &contact}))
	wantText(t, r.refused(r.send(loop.Request{Peer: "second", Contact: &contact}), nil), "connect: ", "address")
	equal(t, "DialFailures", r.stats().DialFailures, 4)
}
