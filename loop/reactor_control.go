package loop

// handle answers once c has had its whole effect, socket work included, so that what it
// closes is closed when its caller goes on.
func (c *command) handle(r *reactor) {
	if c.err = ErrClosed; r.stopped {
		c.answered <- struct{}{}
		return
	}
	r.recallAll()
	earlier, spread, done := len(r.ops.deferred), false, false
	r.pool.Await(func() { c.err = c.run(r) }, func() {
		if done = true; spread {
			r.runOrDefer(socketOp{answer: c.answered})
		}
	})
	switch r.settle(); {
	case !done:
		spread = true
	case len(r.ops.deferred) > earlier:
		r.runOrDefer(socketOp{answer: c.answered})
	default:
		c.answered <- struct{}{}
	}
}

func (r *reactor) drain() error {
	r.draining = !isClosed(r.loop.drained)
	r.pool.Drain()
	r.closeListeners()
	return nil
}

// notePolicy keeps the settings that the loop applies itself.
func (r *reactor) notePolicy(policy policy) {
	r.lookups = r.lookups.With(r.loop.lookup, policy.lookups)
	r.replies.checkoutTimeout = policy.CheckoutTimeout
	r.classes = policy.classes
	r.keepAlive, r.surveys.leakAfter = policy.KeepAlive, policy.LeakAfter
	r.loop.tracingLeaks.Store(policy.LeakAfter > 0)
}
