package loop

import "context"

// A message is anything in the inbox other than a user's own Request. Its
// handle method runs on the reactor.
type message interface{ handle(*reactor) }

// Signals are flags that every tick checks, so a full inbox delays none of them.
const (
	signalReadiness uint32 = 1 << iota
	signalStop
)

// wakeUp makes the reactor tick, and nothing more.
type wakeUp struct{}

// A step is a message that is a function. Only the messages of a checkout and a lease have
// types of their own, to save its allocation.
type step func(*reactor)

// trySend sends m if the inbox has room. It is not inlined because a Request is
// large: in the caller's frame it would grow the stack of every waiting goroutine.
//
//go:noinline
func (l *Loop) trySend(m message) bool {
	select {
	case l.inbox <- Request{msg: m}:
		return true
	default:
		return false
	}
}

// sendUnless waits for room in the inbox until either channel is closed.
//
//go:noinline
func (l *Loop) sendUnless(m message, cancelled, closed <-chan struct{}) bool {
	select {
	case l.inbox <- Request{msg: m}:
		return true
	case <-cancelled:
	case <-closed:
	}
	return false
}

// wake never blocks. If the inbox is full, more ticks are coming anyway.
func (l *Loop) wake() { l.trySend(wakeUp{}) }

func (l *Loop) signal(flag uint32) {
	l.signals.Or(flag)
	l.wake()
}

// post sends m, unless Run has finished. The reactor must not call it.
func (l *Loop) post(m message) {
	if !l.trySend(m) {
		l.sendUnless(m, nil, l.done)
	}
}

// tell has the reactor run f, and does not wait for that.
func (l *Loop) tell(f step) { l.post(f) }

// send sends m once Run has started, unless ctx ends first. After it succeeds,
// m is certain to be handled if the loop is not yet stopping.
func (l *Loop) send(ctx context.Context, m message) error {
	if !isClosed(l.started) {
		select {
		case <-l.started:
		case <-ctx.Done():
		}
	}
	if ctx.Err() == nil && (l.trySend(m) || l.sendUnless(m, ctx.Done(), l.stopping)) {
		return nil
	}
	if ctx.Err() == nil {
		return ErrClosed
	}
	return contextError(ctx)
}

// await waits for the answer to a message that has been sent. It reports false
// if the message landed after the reactor's last look at the inbox.
func (l *Loop) await(answered <-chan struct{}) bool {
	if !isClosed(l.stopping) {
		<-answered
		return true
	}
	// Run waits for hooks and answers them meanwhile, so they must not wait for Run.
	select {
	case <-answered:
		return true
	case <-l.done:
	}
	select {
	case <-answered:
		return true
	default:
		return false
	}
}

// postAndWait has the reactor run f. It reports false if Run finished first.
func (l *Loop) postAndWait(f step) bool {
	done := make(chan struct{})
	l.tell(func(r *reactor) {
		f(r)
		close(done)
	})
	return l.await(done)
}

// A command runs one of the loop's own functions on the reactor.
type command struct {
	run      func(*reactor) error
	err      error
	answered chan struct{}
}

// call runs f on the reactor. If it returns ctx's error, f has not run.
func (l *Loop) call(ctx context.Context, f func(*reactor) error) error {
	c := &command{run: f, answered: make(chan struct{}, 1)}
	if err := l.send(ctx, c); err != nil {
		return err
	}
	if !l.await(c.answered) {
		return ErrClosed
	}
	return c.err
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// offer sends v if ch has room. It reports false if the user has closed ch.
func offer[T any](ch chan<- T, v T) (sent bool) {
	defer func() { _ = recover() }()
	select {
	case ch <- v:
		return true
	default:
		return false
	}
}
