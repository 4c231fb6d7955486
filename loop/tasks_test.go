package loop_test

import (
	"context"
	"errors"
	"testing"

	"github.com/berth/berth/loop"
)

// crowd is far more work than fits in one tick.
const crowd = 50_000

func TestMassCancellationLetsOtherMessagesThrough(t *testing.T) {
	r, addr := start(t, capped(1)), echoServer(t).addr
	held := r.checkout(addr)
	defer held.Release()
	ctx, cancel := context.WithCancel(t.Context())
	replies := make(chan loop.Result, 2*crowd)
	for range crowd {
		r.Requests() <- loop.Request{Peer: addr, Context: ctx, Reply: replies}
	}
	r.stats()
	// A refusal is sent to the same channel, so it shows how far the cancellation had got.
	resume := r.stall()
	cancel()
	until(t, "the cancellation to queue", func() bool { return len(r.Requests()) > 0 })
	for range 1000 {
		r.Requests() <- loop.Request{Peer: addr, NoWait: true, Reply: replies}
	}
	resume()
	var last error
	for range crowd + 1000 {
		last = receive(t, replies).Err
	}
	if !errors.Is(last, context.Canceled) {
		t.Errorf("the last answer is %v: later requests waited for the whole cancellation", last)
	}
}
