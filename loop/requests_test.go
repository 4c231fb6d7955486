package loop_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/berth/berth/loop"
)

func TestOneGoroutineKeepsManyRequestsInFlight(t *testing.T) {
	t.Parallel()
	cfg := capped(8)
	cfg.FairWait = never
	r := start(t, cfg, echoServer(t).forAll(), loop.WithEvents(nil))
	// More than the inbox holds.
	replies := make(chan loop.Result, 5000)
	peerOf := func(i int) string { return fmt.Sprint("peer", i%20) }
	for i := range cap(replies) {
		r.Requests() <- loop.Request{Peer: peerOf(i), Tag: i, Reply: replies}
	}
	answered := map[int]bool{}
	for range cap(replies) {
		res := receive(t, replies)
		check(t, res.Err)
		equal(t, "Peer", res.Conn.Peer(), peerOf(res.Tag.(int)))
		answered[res.Tag.(int)] = true
		res.Conn.Release()
	}
	r.stillWaiting(replies)
	equal(t, "requests answered", len(answered), cap(replies))
}

func TestContextCancelsItsOwnRequestsAndNoOthers(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), echoServer(t).forAll())
	held := r.checkout("db")
	ctx, cancel := context.WithCancel(t.Context())
	first := r.send(loop.Request{Peer: "db", Context: ctx})
	var doomed []<-chan loop.Result
	for range 50 {
		doomed = append(doomed, r.send(loop.Request{Peer: "db", Context: ctx}))
	}
	other := r.send(loop.Request{Peer: "db", Context: t.Context()})
	held.Release()
	held = r.granted(first)
	cancel()
	for _, reply := range doomed {
		r.refused(reply, context.Canceled)
	}
	r.stillWaiting(other)
	r.stillWaiting(first)
	check(t, echo(held))
	held.Release()
	r.granted(other)
}

func TestNoWaitTakesOnlyWhatIsIdle(t *testing.T) {
	t.Parallel()
	r := start(t, capped(4), echoServer(t).forAll())
	now := loop.Request{Peer: "db", NoWait: true}
	r.refused(r.send(now), loop.ErrUnavailable)
	equal(t, "Dials", r.stats().Dials, 0)
	id := r.use("db")
	equal(t, "ID", r.granted(r.send(now)).ID(), id)
	r.refused(r.send(now), loop.ErrUnavailable)
	equal(t, "Dials", r.stats().Dials, 1)
}

func TestRequestWhoseContextPanicsIsRefused(t *testing.T) {
	t.Parallel()
	type wrapper struct{ context.Context }
	s, r := echoServer(t), start(t, capped(1))
	for _, broken := range []context.Context{(*wrapper)(nil), wrapper{}} {
		wantText(t, r.refused(r.send(loop.Request{Peer: s.addr, Context: broken}), nil), "Context", "nil pointer")
	}
	r.use(s.addr)
}

// slowError is an error whose text waits for a gate.
type slowError struct{ *gate }

func (e slowError) Error() string {
	e.block()
	return "slow"
}

func TestReactorDoesNotFormatTheCauseOfACancellation(t *testing.T) {
	t.Parallel()
	s, r := echoServer(t), start(t, capped(1))
	cause := slowError{newGate(t)}
	r.checkout(s.addr)
	ctx, cancel := context.WithCancelCause(t.Context())
	waiter := r.send(loop.Request{Peer: s.addr, Context: ctx})
	r.stillWaiting(waiter)
	cancel(cause)
	failure := r.refused(waiter, context.Canceled)
	cause.open()
	wantError(t, failure, cause)
	wantText(t, failure, "context canceled: slow")
}
