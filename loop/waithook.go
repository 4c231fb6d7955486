package loop

import (
	"context"
	"time"

	"github.com/berth/berth/loop/internal/redact"
)

// Wait describes a checkout that found no connection ready. See [WithWaitHook].
type Wait struct {
	// Peer is the peer's name, with any password hidden.
	Peer     string
	Duration time.Duration
	// Stage is where most of that time went, or where the checkout was when it failed.
	Stage Stage
	// Err is nil if the checkout got a connection.
	Err error
}

// WithWaitHook has f called after each checkout that waited, whether it got a
// connection or failed. That includes [Loop.DialContext] and every adapter's
// checkouts, but not [Loop.Requests]. A checkout that finds a connection ready calls nothing.
//
// f runs on the checkout's goroutine and gets its context, so it can add the wait
// to the caller's trace. The checkout returns only when f does.
func WithWaitHook(f func(ctx context.Context, w Wait)) Option {
	return func(o *options) { o.waitHook = f }
}

// reportWait calls the wait hook if ck, which has its answer, waited for it.
func (l *Loop) reportWait(ctx context.Context, ck *checkout) {
	w := Wait{Err: ck.err}
	if ck.conn != nil {
		w.Duration, w.Stage = ck.conn.waited, ck.conn.stage
	} else if failure, ok := ck.err.(*CheckoutError); ok {
		w.Duration, w.Stage = failure.Waited, failure.Stage
	}
	if w.Stage != StageNone {
		w.Peer = redact.Peer(ck.Peer)
		l.waitHook(ctx, w)
	}
}
