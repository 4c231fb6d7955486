package loop

// handle answers after the socket work that c has caused, so that what it closes is
// closed when its caller goes on.
func (c *command) handle(r *reactor) {
	earlier := len(r.deferredOps)
	if c.err = ErrClosed; !r.stopped {
		c.err = c.run(r)
		r.settle()
	}
	if len(r.deferredOps) > earlier {
		r.runOrDefer(socketOp{answer: c.answered})
	} else {
		c.answered <- struct{}{}
	}
}

func (r *reactor) reconfigure(policy policy) error {
	r.notePolicy(policy)
	r.pool.Reconfigure(policy.Config)
	return nil
}

func (r *reactor) drain() error {
	r.draining = !isClosed(r.drained)
	r.pool.Drain()
	r.closeListeners()
	return nil
}

// notePolicy keeps the settings that the loop applies itself.
func (r *reactor) notePolicy(policy policy) {
	r.lookups = r.lookups.With(r.lookup, policy.lookups)
	r.keepAlive = policy.KeepAlive
	if tracing := len(r.tracingLeaks) > 0; policy.LeakAfter > 0 && !tracing {
		r.tracingLeaks <- struct{}{}
	} else if policy.LeakAfter == 0 && tracing {
		<-r.tracingLeaks
	}
}
