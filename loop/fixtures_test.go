package loop_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
)

const (
	patience = looptest.Patience
	// brief is a deadline that a test means to reach, and never one that it does not.
	brief = 50 * time.Millisecond
	never = time.Hour
)

// capped returns the defaults with a cap, and retries that take no time.
func capped(maxConnections int) loop.Config {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections, cfg.RetryBackoff = maxConnections, time.Millisecond
	return cfg
}

// A rig is a loop that stops with its test. Its helpers fail the test, so only
// the test's own goroutine may call them.
type rig struct {
	*loop.Loop
	t      *testing.T
	events chan loop.Event
	stop   func()
}

var recordingTests sync.Map

// recordEvents turns events on in the rigs that a top-level test and its subtests
// make from now on. Other rigs run as most programs do, with events off.
func recordEvents(t *testing.T) { recordingTests.Store(t.Name(), true) }

func recordsEvents(test string) bool {
	_, on := recordingTests.Load(test)
	return on
}

func (r *rig) needEvents() {
	r.t.Helper()
	if r.events == nil {
		r.t.Fatal("events are off: begin the test with recordEvents(t)")
	}
}

// prepare returns a rig that is not running yet.
func prepare(t *testing.T, cfg loop.Config, opts ...loop.Option) *rig {
	t.Helper()
	r := &rig{t: t}
	if test, _, _ := strings.Cut(t.Name(), "/"); recordsEvents(test) {
		r.events = make(chan loop.Event, 4096)
		opts = append([]loop.Option{loop.WithEvents(r.events)}, opts...)
	}
	var err error
	r.Loop, err = loop.New(cfg, opts...)
	check(t, err)
	return r
}

func start(t *testing.T, cfg loop.Config, opts ...loop.Option) *rig {
	t.Helper()
	return prepare(t, cfg, opts...).run(context.Background())
}

func (r *rig) run(ctx context.Context) *rig {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		if err := r.Run(ctx); err != nil {
			panic(fmt.Sprintf("%s: Run: %v", r.t.Name(), err))
		}
	}()
	r.stop = func() {
		cancel()
		receive(r.t, r.Done())
	}
	r.t.Cleanup(r.stop)
	r.stats()
	return r
}

func (r *rig) checkout(peer string) *loop.Conn {
	r.t.Helper()
	c, err := r.Checkout(within(r.t, patience), peer)
	check(r.t, err)
	return c
}

// echoOnce leases a connection to peer for one echo. It is for goroutines other than the test's.
func (r *rig) echoOnce(ctx context.Context, peer string) error {
	c, err := r.Checkout(ctx, peer)
	if err != nil {
		return err
	}
	defer c.Release()
	return echo(c)
}

// use leaves peer with an idle connection that works, and returns its ID.
func (r *rig) use(peer string) uint64 {
	r.t.Helper()
	c := r.checkout(peer)
	defer c.Release()
	check(r.t, echo(c))
	return c.ID()
}

// leave gives peer n idle connections, the least recently used first.
func (r *rig) leave(peer string, n int) (ids []uint64) {
	r.t.Helper()
	for _, c := range r.hold(peer, n) {
		ids = append(ids, c.ID())
		c.Release()
	}
	return ids
}

func (r *rig) hold(peer string, n int) (leases []*loop.Conn) {
	r.t.Helper()
	for range n {
		leases = append(leases, r.checkout(peer))
	}
	return leases
}

// ask starts a checkout, which is in the inbox when it returns.
func (r *rig) ask(peer string) <-chan loop.Result { return r.send(loop.Request{Peer: peer}) }

func (r *rig) send(req loop.Request) <-chan loop.Result {
	reply := make(chan loop.Result, 2) // room for an answer too many
	req.Reply = reply
	r.Requests() <- req
	return reply
}

func (r *rig) granted(reply <-chan loop.Result) *loop.Conn {
	r.t.Helper()
	res := receive(r.t, reply)
	check(r.t, res.Err)
	return res.Conn
}

func (r *rig) refused(reply <-chan loop.Result, cause error) *loop.CheckoutError {
	r.t.Helper()
	return wantFailure(r.t, receive(r.t, reply).Err, cause)
}

// fails makes a checkout that must fail with cause before its deadline.
func (r *rig) fails(peer string, cause error) *loop.CheckoutError {
	r.t.Helper()
	return r.refused(r.ask(peer), cause)
}

// timesOut makes a brief checkout that must end in the given stage.
func (r *rig) timesOut(peer string, stage loop.Stage) (failure *loop.CheckoutError) {
	r.t.Helper()
	// On a loaded machine it can be overdue on arrival, and wait for nothing.
	until(r.t, "a checkout that waits", func() bool {
		deadline := time.Now().Add(brief)
		failure = r.refused(r.send(loop.Request{Peer: peer, Deadline: deadline}), loop.ErrTimeout)
		if early := time.Until(deadline); early > 0 {
			r.t.Fatalf("failed %v before its deadline: %v", early, failure)
		}
		return failure.Waited > 0
	})
	equal(r.t, "stage", failure.Stage, stage)
	return failure
}

func (r *rig) stillWaiting(reply <-chan loop.Result) {
	r.t.Helper()
	if r.stats(); len(reply) > 0 {
		r.t.Fatalf("a checkout that should wait got %+v", <-reply)
	}
}

// stall holds up the reactor, which asks a Request's context for its error.
func (r *rig) stall() (resume func()) {
	r.t.Helper()
	g := r.queueStall()
	receive(r.t, g.entered)
	return g.open
}

// queueStall is stall for when the reactor gets that far in its inbox.
func (r *rig) queueStall() *gate {
	g := newGate(r.t)
	r.send(loop.Request{Peer: "stall", Context: stallingContext{r.t.Context(), g}})
	return g
}

type stallingContext struct {
	context.Context
	*gate
}

func (c stallingContext) Err() error {
	c.block()
	return context.Canceled
}

// adopt adds a connection to s as an idle one of peer.
func (r *rig) adopt(s *server, peer string, kind loop.Kind) {
	r.t.Helper()
	check(r.t, r.Adopt(within(r.t, patience), loop.Link{Conn: s.dial(), Peer: peer, Kind: kind}))
}

// adoptEcho adds an idle, watched connection to an echo server. Each call of
// roundTrip returns once the reactor has seen the readiness that came before it.
func (r *rig) adoptEcho(peer string, kind loop.Kind) (roundTrip func() (id uint64)) {
	r.t.Helper()
	conn := echoServer(r.t).dial()
	check(r.t, r.Adopt(within(r.t, patience), loop.Link{Conn: conn, Peer: peer, Kind: kind, Watch: true}))
	return func() uint64 {
		r.t.Helper()
		p2pSay(r.t, conn, "marker")
		c := receive(r.t, r.Incoming())
		defer c.Release()
		equal(r.t, "the next peer to be delivered", c.Peer(), peer)
		p2pHear(r.t, c, "marker")
		return c.ID()
	}
}

// stats also makes sure that everything sent before it has been handled.
func (r *rig) stats() loop.Stats {
	r.t.Helper()
	return looptest.Stats(r.t, r.Loop)
}

func (r *rig) peer(name string) loop.PeerStats {
	r.t.Helper()
	s, err := r.PeerStats(r.t.Context(), name)
	check(r.t, err)
	return s
}

func (r *rig) untilOpen(n int) {
	r.t.Helper()
	until(r.t, fmt.Sprint(n, " open connections"), func() bool { return r.stats().Open == n })
}

func (r *rig) untilWaiting(stage loop.Stage, n int) {
	r.t.Helper()
	until(r.t, fmt.Sprint(n, " waiters in stage ", stage), func() bool { return r.stats().WaitingByStage[stage.String()] == n })
}

// next skips to the next event of the given type.
func (r *rig) next(kind loop.EventType) loop.Event {
	r.t.Helper()
	r.needEvents()
	for {
		if e := receive(r.t, r.events); e.Type == kind {
			return e
		}
	}
}

// closes checks the next connection to close.
func (r *rig) closes(id uint64, reason loop.Reason) loop.Event {
	r.t.Helper()
	e := r.next(loop.EventConnClosed)
	if e.ConnID != id || e.Reason != reason {
		r.t.Fatalf("connection %d closed as %v (%v), want %d as %v", e.ConnID, e.Reason, e.Err, id, reason)
	}
	return e
}

// happened takes the events so far, of the given types or else of all.
func (r *rig) happened(kinds ...loop.EventType) (events []loop.Event) {
	r.t.Helper()
	r.needEvents()
	for r.stats(); len(r.events) > 0; {
		if e := <-r.events; len(kinds) == 0 || slices.Contains(kinds, e.Type) {
			events = append(events, e)
		}
	}
	return events
}
