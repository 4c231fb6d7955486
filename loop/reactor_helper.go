package loop

import (
	"context"
	"time"

	"github.com/berth/berth/loop/internal/blame"
	"github.com/berth/berth/pool"
)

// A helper is work that must not run on the reactor, because it may block or is the
// user's code. The reactor starts no other goroutine for a try or a connection.
type helper struct {
	// name says what work calls, for the error if it panics.
	name string
	// holds, if set, is a connection whose slot stays taken until work has ended.
	holds *connection
	work  func() error
	// then, if set, runs on the reactor afterwards.
	then func(failure)
	// orphaned, if set, runs in place of then if Run has finished. It closes what work made.
	orphaned func()
}

// A failure is a helper's error, and whose fault that is.
type failure struct {
	err   error
	fault pool.Fault
}

func (r *reactor) spawn(h helper) {
	r.helpers++
	if h.holds != nil {
		h.holds.holds++
	}
	l := r.loop
	go runHook(h.name, h.work, func(err error) {
		var f failure
		f.fault, f.err = blame.Hook(h.name, err)
		report := step(func(r *reactor) { r.endHelper(h, f) })
		if h.orphaned == nil {
			l.post(report)
		} else if !l.postAndWait(report) {
			h.orphaned()
		}
	})
}

func (r *reactor) endHelper(h helper, f failure) {
	r.helpers--
	if h.then != nil {
		h.then(f)
	}
	if h.holds != nil {
		r.dropHold(h.holds)
	}
}

// contextUntil returns a hook's context. A deadline of 0 is that of a try that has
// just ended, so the context has expired already.
func (r *reactor) contextUntil(deadline time.Duration) (context.Context, context.CancelFunc) {
	return context.WithDeadline(r.hookContext, r.loop.origin.Add(deadline))
}
