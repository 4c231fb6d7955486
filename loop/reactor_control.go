package loop

// handle answers after the socket work that c has caused, so that what it closes is
// closed when its caller goes on.
func (c *command) handle(r *reactor) {
	earlier := len(r.ops.deferred)
	if c.err = ErrClosed; !r.stopped {
		r.recallAll()
		c.err = c.run(r)
		r.settle()
	}
	if len(r.ops.deferred) > earlier {
		r.runOrDefer(socketOp{answer: c.answered})
	} else {
		c.answered <- struct{}{}
	}
}

// reconfigure applies policy as a task, since it may name any number of peers, and
// then sends on applied.
func (r *reactor) reconfigure(policy policy, applied chan<- struct{}) error {
	var step func() bool
	r.startTask(func() bool {
		switch {
		case step == nil && r.reconfiguring: // an earlier call has to finish first
		case step == nil:
			r.notePolicy(policy)
			step, r.reconfiguring = r.pool.ReconfigureInSteps(policy.Config, policy.peerNames), true
		case step():
			r.reconfiguring = false
			r.settle()
			r.runOrDefer(socketOp{answer: applied})
			return true
		}
		return false
	})
	return nil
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
	r.keepAlive, r.surveys.leakAfter = policy.KeepAlive, policy.LeakAfter
	if tracing := len(r.loop.tracingLeaks) > 0; policy.LeakAfter > 0 && !tracing {
		r.loop.tracingLeaks <- struct{}{}
	} else if policy.LeakAfter == 0 && tracing {
		<-r.loop.tracingLeaks
	}
}
