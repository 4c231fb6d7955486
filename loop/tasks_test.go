package loop_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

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

func TestMassTimeoutLetsALaterDeadlineThrough(t *testing.T) {
	r, addr := start(t, capped(1)), echoServer(t).addr
	defer r.checkout(addr).Release()
	replies := make(chan loop.Result, crowd+1)
	due := time.Now().Add(time.Second)
	for range crowd {
		r.Requests() <- loop.Request{Peer: addr, Deadline: due, Reply: replies}
	}
	later := due.Add(5 * time.Millisecond)
	r.Requests() <- loop.Request{Peer: addr, Deadline: later, Reply: replies, Tag: "later"}
	resume := r.stall()
	<-time.After(time.Until(later))
	queued := crowd + 1 - len(replies) // fewer, if the machine was too slow to queue them in time
	resume()
	var last loop.Result
	for range crowd + 1 {
		last = receive(t, replies)
		wantError(t, last.Err, loop.ErrTimeout)
	}
	if last.Tag != nil && queued > crowd/2 {
		t.Error("a later deadline waited for the whole crowd to time out")
	}
}

func TestLargeReconfigureLetsOtherMessagesThrough(t *testing.T) {
	r, cfg := start(t, capped(1)), capped(1)
	cfg.Peers = map[string]loop.PeerConfig{}
	for i := range crowd {
		cfg.Peers[fmt.Sprint(i)] = loop.PeerConfig{Max: 1}
	}
	resume := r.stall()
	done := r.enqueue(func() error { return r.Reconfigure(t.Context(), cfg) })
	for range 1000 {
		r.Requests() <- loop.Request{Reply: make(chan loop.Result, 1)}
	}
	var midway loop.Stats
	counted := r.enqueue(func() (err error) { midway, err = r.Stats(t.Context()); return err })
	resume()
	check(t, receive(t, counted))
	check(t, receive(t, done))
	if midway.Peers == 0 || midway.Peers == crowd {
		t.Errorf("a call behind Reconfigure saw %d of its %d peers, want some", midway.Peers, crowd)
	}
	equal(t, "peers once it has returned", r.stats().Peers, crowd)
}

func TestTimeoutSaysThatThePoolWasOverloaded(t *testing.T) {
	r, hog := start(t, capped(1)), echoServer(t).addr
	defer r.checkout(hog).Release()
	failure := r.timesOut(echoServer(t).addr, loop.StageSlot)
	equal(t, "Overloaded", failure.Overloaded, true)
	wantText(t, failure, "overloaded", hog, "max_per_peer")
	equal(t, "OverloadTimeouts above 0", r.stats().OverloadTimeouts > 0, true)
}
