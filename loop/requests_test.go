package loop_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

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

func TestEveryRequestIsAnsweredOnAChannelOfAnySize(t *testing.T) {
	t.Parallel()
	for _, size := range []int{0, 1, 7} {
		r, replies := start(t, capped(3), echoServer(t).forAll()), make(chan loop.Result, size)
		const requests = 300
		for i := range requests {
			r.Requests() <- loop.Request{Peer: fmt.Sprint("peer", i%5), Tag: i, NoWait: i%2 == 0, Reply: replies}
		}
		answered := map[int]bool{}
		for range requests {
			result := receive(t, replies)
			i := result.Tag.(int)
			equal(t, "Peer", result.Peer, fmt.Sprint("peer", i%5))
			if answered[i] = true; i%2 == 1 || result.Err == nil {
				check(t, result.Err)
				result.Conn.Release()
			}
		}
		equal(t, "requests answered", len(answered), requests)
	}
}

func TestGrantThatIsNotCollectedGoesBack(t *testing.T) {
	t.Parallel()
	r, replies := start(t, capped(3), echoServer(t).forAll()), make(chan loop.Result)
	r.leave("db", 3)
	ctx, cancel := context.WithCancel(t.Context())
	resume := r.stall()
	deadline := time.Now().Add(10 * brief)
	r.Requests() <- loop.Request{Peer: "db", Deadline: deadline, Reply: replies}
	r.Requests() <- loop.Request{Peer: "db", Deadline: deadline, Reply: replies}
	r.Requests() <- loop.Request{Peer: "db", Context: ctx, Reply: replies}
	resume()
	r.stats()
	cancel()
	r.hold("db", 3)
	wantText(t, r.refused(replies, loop.ErrTimeout), "not taken from Reply")
	r.refused(replies, loop.ErrTimeout)
	r.refused(replies, context.Canceled)
	equal(t, "Dials", r.stats().Dials, 3)
}

func TestSlowReadersShareGoroutinesAndDelayNobody(t *testing.T) {
	r, before := start(t, capped(1), echoServer(t).forAll()), runtime.NumGoroutine()
	channels := make([]chan loop.Result, 1000)
	for i := range channels {
		channels[i] = make(chan loop.Result)
		r.Requests() <- loop.Request{Peer: "db", NoWait: true, Reply: channels[i]}
	}
	r.use("db")
	if more := runtime.NumGoroutine() - before; more > len(channels)/10 {
		t.Errorf("%d unread results cost %d goroutines", len(channels), more)
	}
	for i := range channels {
		r.refused(channels[len(channels)-1-i], loop.ErrUnavailable)
	}
}

func TestUnreadResultsDoNotOutliveTheLoop(t *testing.T) {
	t.Parallel()
	r, replies := start(t, capped(1), echoServer(t).forAll()), make(chan loop.Result)
	for range 3 {
		r.Requests() <- loop.Request{Peer: "db", Reply: replies}
	}
	r.stop()
	select {
	case result := <-replies:
		t.Fatalf("got %+v after Done", result)
	case <-time.After(brief):
	}
}
