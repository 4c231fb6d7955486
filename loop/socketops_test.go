package loop_test

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// backlog is a number of checkouts that fits in one tick's batch.
const backlog = 100

func allDialAtOnce() loop.Config {
	cfg := capped(backlog)
	cfg.MaxConnectingTotal = backlog
	return cfg
}

// lateTick holds the reactor in a tick that has used up its time for sockets and
// has yet to handle what queue sends. All chores but the first then have to wait.
func (r *rig) lateTick(queue func()) (resume func()) {
	r.t.Helper()
	endEarlierTick, g := r.stall(), r.queueStall()
	queue()
	endEarlierTick()
	receive(r.t, g.entered)
	time.Sleep(2 * time.Millisecond) // no event marks this, and longer does no harm
	return g.open
}

// enqueue starts a call, which is in the stalled reactor's inbox when it returns.
func (r *rig) enqueue(call func() error) <-chan error {
	r.t.Helper()
	queued, done := len(r.Requests()), aside(call)
	until(r.t, "the call to queue", func() bool { return len(r.Requests()) > queued })
	return done
}

// askMany starts a checkout for each of backlog new peers at addr.
func (r *rig) askMany(prefix, addr string) (replies []<-chan loop.Result) {
	for i := range backlog {
		replies = append(replies, r.send(loop.Request{Peer: fmt.Sprint(prefix, i), Contact: &loop.Contact{Addrs: []string{addr}}}))
	}
	return replies
}

func TestBacklogOfEvictionsAndDialsIsWorkedOffWithinTheCap(t *testing.T) {
	inChild(t, func(addr string) {
		limitDescriptors(t)
		r := start(t, allDialAtOnce())
		// The kernel now refuses a connect that overtakes its victim's close.
		takeAllDescriptors(t)(backlog)
		const rounds = 3
		for round := range rounds {
			var replies []<-chan loop.Result
			r.lateTick(func() { replies = r.askMany(fmt.Sprint(round, "-"), addr) })()
			var leases []*loop.Conn
			for _, reply := range replies {
				leases = append(leases, r.granted(reply))
			}
			for _, c := range leases {
				check(t, echo(c))
				c.Release()
			}
		}
		stats := r.stats()
		equal(t, "Dials", stats.Dials, rounds*backlog)
		equal(t, "DialFailures", stats.DialFailures, 0)
		equal(t, "EvictedDirect", stats.EvictedDirect, (rounds-1)*backlog)
		equal(t, "Idle", stats.Idle, backlog)
	})
}

func TestStopInTheMiddleOfABacklogAnswersAllAndClosesAll(t *testing.T) {
	inChild(t, func(addr string) {
		// Go's own poller must exist before the descriptors are counted.
		start(t, capped(1)).use(addr)
		before := openDescriptors()
		ctx, cancel := context.WithCancel(t.Context())
		r := prepare(t, allDialAtOnce()).run(ctx)
		// Half of the checkouts dial at once, and half wait for a victim to close.
		r.leave(addr, backlog/2)
		var replies []<-chan loop.Result
		resume := r.lateTick(func() { replies = r.askMany("peer", addr) })
		queued := len(r.Requests()) // the reactor may have taken some of the backlog already
		cancel()
		until(t, "the wake-up for the stop", func() bool { return len(r.Requests()) > queued })
		resume()
		receive(t, r.Done())
		for _, reply := range replies {
			equal(t, "answers", len(reply), 1)
			if res := <-reply; res.Err == nil {
				wantError(t, echo(res.Conn), net.ErrClosed)
			} else {
				wantFailure(t, res.Err, loop.ErrClosed)
			}
		}
		equal(t, "descriptors", openDescriptors(), before)
	})
}

func TestDialThatEndsInTheBacklogNeverConnects(t *testing.T) {
	t.Parallel()
	s, r := echoServer(t), start(t, allDialAtOnce())
	var replies []<-chan loop.Result
	var drained <-chan error
	r.lateTick(func() {
		replies = r.askMany("peer", s.addr)
		drained = r.enqueue(func() error { return r.Drain(t.Context()) })
	})()
	if first := receive(t, replies[0]); first.Err == nil {
		first.Conn.Release()
	}
	for _, reply := range replies[1:] {
		r.refused(reply, loop.ErrClosed)
	}
	check(t, receive(t, drained))
	// The server accepts in order, so it has seen the pool's connections by now.
	check(t, echo(s.dial()))
	if made := s.accepts.Load() - 1; made > 1 {
		t.Fatalf("%d dials connected, though only the first came before the drain", made)
	}
}

func TestInterruptHasClosedEveryLeaseWhenItReturns(t *testing.T) {
	t.Parallel()
	s, r := echoServer(t), start(t, capped(backlog))
	leases := r.hold(s.addr, backlog)
	var cleared <-chan error
	var holdAgain *gate
	r.lateTick(func() {
		cleared = r.enqueue(func() error { return r.Clear(t.Context(), s.addr, loop.ClearOptions{Interrupt: true}) })
		holdAgain = r.queueStall()
	})()
	receive(t, holdAgain.entered)
	// The closes cannot go on while the reactor is held, so an answer now is early.
	select {
	case err := <-cleared:
		t.Fatalf("Clear returned %v with its closes still to do", err)
	case <-time.After(brief):
	}
	holdAgain.open()
	check(t, receive(t, cleared))
	for _, c := range leases {
		wantError(t, echo(c), net.ErrClosed)
	}
}

func TestCheckoutIsAnsweredAheadOfTheBacklog(t *testing.T) {
	t.Parallel()
	s, cfg := echoServer(t), allDialAtOnce()
	cfg.MaxConnections++
	r := start(t, cfg)
	r.use(s.addr)
	var dialling []<-chan loop.Result
	var warm <-chan loop.Result
	var holdAgain *gate
	r.lateTick(func() {
		dialling, warm, holdAgain = r.askMany("peer", s.addr), r.ask(s.addr), r.queueStall()
	})()
	receive(t, holdAgain.entered)
	equal(t, "answers to the warm checkout", len(warm), 1)
	check(t, echo(s.dial()))
	if made := s.accepts.Load() - 2; made > 1 {
		t.Fatalf("a tick with no time left made %d dials", made)
	}
	holdAgain.open()
	for _, reply := range dialling {
		r.granted(reply)
	}
}

func TestWaiterThatFallsDueDuringABacklogIsNotServedByIt(t *testing.T) {
	t.Parallel()
	s, r := echoServer(t), start(t, allDialAtOnce())
	ask := func(peer string, deadline time.Time) <-chan loop.Result {
		return r.send(loop.Request{Peer: peer, Contact: &loop.Contact{Addrs: []string{s.addr}}, Deadline: deadline})
	}
	var reply <-chan loop.Result
	var deadline time.Time
	var holdAgain *gate
	r.lateTick(func() {
		ask("first", time.Time{})
		deadline = time.Now().Add(brief)
		reply, holdAgain = ask("second", deadline), r.queueStall()
	})()
	receive(t, holdAgain.entered)
	until(t, "the deadline", func() bool { return time.Now().After(deadline) })
	holdAgain.open()
	r.refused(reply, loop.ErrTimeout)
}
