package httppool

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// quickExchange is how long an exchange may go unwatched, on a connection whose
// last one took less. Watching a context costs a tenth of a request to a near server.
const quickExchange = 5 * time.Millisecond

// The flags of a cancelWatch.
const (
	watchBegun uint32 = 1 << iota
	watchFired
	watchStopped
)

// A cancelWatch interrupts its exchange when the request's context ends.
type cancelWatch struct {
	state atomic.Uint32
	// delay is set if the watch was put off, and unwatch before watchBegun is.
	delay   *watchDelay
	unwatch func() bool
}

// A watchDelay begins the watch of an exchange that has turned out not to be quick.
type watchDelay struct {
	timer    *time.Timer
	exchange *exchange
}

var spareDelays = sync.Pool{New: func() any { return new(watchDelay) }}

// startWatching starts no goroutine, unless the exchange is cancelled or is slower than expected.
func (x *exchange) startWatching() {
	deadline, timed := x.ctx.Deadline()
	if x.session.quick && x.upload == nil && (!timed || deadline.Sub(origin)-x.began > quickExchange) {
		d := spareDelays.Get().(*watchDelay)
		x.watch.delay, d.exchange = d, x
		if d.timer == nil {
			d.timer = time.AfterFunc(math.MaxInt64, func() { d.exchange.watchNow() })
		}
		d.timer.Reset(quickExchange)
	} else {
		x.watchNow()
	}
}

// endDelay is for an exchange that outlives its RoundTrip.
func (x *exchange) endDelay() {
	if x.watch.dropDelay() {
		x.watchNow()
	}
}

func (x *exchange) watchNow() {
	if x.ctx.Done() == nil {
		return
	}
	w := &x.watch
	w.unwatch = context.AfterFunc(x.ctx, func() {
		if w.state.Or(watchFired)&watchStopped == 0 {
			x.lease.Cut()
			x.interrupt()
		}
	})
	if w.state.Or(watchBegun)&watchStopped != 0 {
		w.unwatch()
	}
}

// dropDelay reports whether the watch was put off and now never begins by itself.
func (w *cancelWatch) dropDelay() bool {
	d := w.delay
	if w.delay = nil; d == nil || !d.timer.Stop() {
		return false
	}
	d.exchange = nil
	spareDelays.Put(d)
	return true
}

// stop reports whether it has ended the watch before that interrupted the exchange.
func (w *cancelWatch) stop() bool {
	was := w.state.Or(watchStopped)
	if was&watchStopped != 0 {
		return false
	}
	if w.dropDelay(); was&watchBegun != 0 {
		w.unwatch()
	}
	return was&watchFired == 0
}
