package loop_test

import (
	"context"
	"testing"

	"github.com/berth/berth/loop"
)

// After warm checkouts a caller expects its answer at once, and must still notice
// its context when it has to wait after all.
func TestCancellationAfterWarmCheckouts(t *testing.T) {
	r, addr := start(t, capped(1)), echoServer(t).addr
	for range 20 {
		ctx, cancel := context.WithCancel(t.Context())
		done := aside(func() error {
			for range 3 {
				c, err := r.Checkout(ctx, addr)
				if err != nil {
					return err
				}
				c.Release()
			}
			held, err := r.Checkout(ctx, addr)
			if err == nil {
				defer held.Release()
				_, err = r.Checkout(ctx, addr)
			}
			return err
		})
		r.untilWaiting(loop.StageSlot, 1)
		cancel()
		wantFailure(t, receive(t, done), context.Canceled)
	}
	equal(t, "Waiting", r.stats().Waiting, 0)
}
