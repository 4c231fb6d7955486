// Package soak runs a pool among faults of every kind, then in calm, then stops
// it, and reports each promise that it broke.
package soak

import (
	"context"
	"io"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/bench/internal/descriptors"
	"github.com/berth/berth/bench/internal/echo"
	"github.com/berth/berth/bench/internal/latency"
	"github.com/berth/berth/loop"
)

// patience is how long anything that is due may take before it counts as lost.
// Every deadline and injected delay is far shorter.
const patience = 30 * time.Second

// Options sizes a run.
type Options struct {
	// Config's cap is the highest that the run uses. Other settings vary.
	Config         loop.Config
	Servers        *echo.Servers
	Peers, Callers int
	Duration       time.Duration
	Seed           uint64
	// Progress is called every ProgressEvery while the faults last.
	Progress      func(elapsed time.Duration, served, injected int64)
	ProgressEvery time.Duration
}

// Result is what a run saw.
type Result struct {
	Seconds float64 `json:"seconds"`
	// Injected counts the faults by their description.
	Injected map[string]int64 `json:"injected"`

	// Asked counts the checkouts whose caller could be answered.
	Asked          int64 `json:"asked"`
	Served         int64 `json:"served"`
	Reused         int64 `json:"reused"`
	Failed         int64 `json:"failed"`
	RepliesChecked int64 `json:"replies_checked"`

	PeakSockets  int   `json:"peak_sockets"`
	SocketCounts int64 `json:"socket_counts"`

	CapBreaches       int64 `json:"cap_breaches"`
	LostAnswers       int64 `json:"lost_answers"`
	DoubleAnswers     int64 `json:"double_answers"`
	CrossedReplies    int64 `json:"crossed_replies"`
	LeakedDescriptors int   `json:"leaked_descriptors"`
	LeakedGoroutines  int   `json:"leaked_goroutines"`
	Heap              Heap  `json:"heap"`

	Stats    loop.Stats         `json:"stats"`
	Lateness *latency.Histogram `json:"-"`
	// Broken describes the first breach of each promise.
	Broken []string `json:"-"`
	// Stacks holds every goroutine's if something hung or leaked.
	Stacks string `json:"-"`
}

type soak struct {
	Options
	ledger
	pool *loop.Loop
	// hot holds a handle for each of the most popular peers.
	hot      [4]*loop.Peer
	deadEnds *deadEnds
	// calm ends the faults in hooks. active is how many callers are at work.
	calm         atomic.Bool
	active       atomic.Int64
	hookCalls    atomic.Uint64
	openSessions atomic.Int64
	// unread holds reply channels that nobody reads while the faults last.
	unread chan chan loop.Result
	stacks string
}

// Run needs the process to itself, as it counts and uses up its descriptors. If
// ctx ends, the faults stop early and the checks still run.
func Run(ctx context.Context, o Options) (*Result, error) {
	ends, err := openDeadEnds()
	if err != nil {
		return nil, err
	}
	defer ends.close()
	s := &soak{Options: o, deadEnds: ends, unread: make(chan chan loop.Result, o.Config.MaxConnections/32+1)}
	s.active.Store(int64(o.Callers))

	// A control hook changes the path of every dial, so only odd seeds have one.
	var control loop.Option
	if o.Seed%2 == 1 {
		control = loop.WithControl(s.control)
	}
	// Nobody reads the events, and the log has to format each of its errors.
	// Events turn a Peer's own lending off, so half of all seeds go without.
	var events loop.Option
	if o.Seed%4 >= 2 {
		events = loop.WithEvents(make(chan loop.Event, 64))
	}
	s.pool, err = loop.New(s.hurried(), loop.WithResolver(s.resolve), loop.WithHandshake(s.shakeHands), control,
		events, loop.WithLogger(slog.New(slog.NewTextHandler(io.Discard, nil))))
	if err != nil {
		return nil, err
	}
	return s.run(ctx)
}

func (s *soak) run(ctx context.Context) (*Result, error) {
	r := &Result{Lateness: &s.lateness}
	open, goroutines, w := descriptors.Open(), runtime.NumGoroutine(), newWarden(s)
	running, stop := context.WithCancel(context.Background())
	defer stop()
	ended := make(chan error, 1)
	for i := range s.hot {
		s.hot[i] = s.pool.Peer(peerName(i))
	}
	go func() { ended <- s.pool.Run(running) }()
	if _, err := s.pool.Stats(running); err != nil {
		return nil, <-ended
	}

	callers := make([]*caller, s.Callers)
	began := time.Now()
	storm, endStorm := context.WithTimeout(ctx, s.Duration)
	defer endStorm()
	var actors sync.WaitGroup
	actors.Go(func() { w.run(storm) })
	actors.Go(func() { s.operate(storm) })
	for i := range callers {
		callers[i] = newCaller(s, i)
		actors.Go(func() { callers[i].run(storm) })
	}
	r.Heap = s.watchHeap(storm, began)
	r.Seconds = time.Since(began).Seconds()
	s.calm.Store(true)

	if s.finishes("the callers", actors.Wait) && s.finishes("the recovery", func() { s.recoverAndStop(w, stop) }) {
		if w.err != nil {
			return nil, w.err
		}
		for _, c := range callers {
			c.expectNoMoreAnswers()
		}
		r.Stats = s.lastStats
		r.LeakedDescriptors = s.excess(leakedDescriptor, func() int { return descriptors.Open() - open })
		s.excess(sessionMisclosed, func() int { return int(s.openSessions.Load()) })
		r.LeakedGoroutines = s.excess(leakedGoroutine, func() int { return runtime.NumGoroutine() - goroutines })
	}
	s.ledger.report(r)
	r.Stacks = s.stacks
	return r, nil
}

// finishes reports whether f returned in good time.
func (s *soak) finishes(what string, f func()) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	select {
	case <-done:
		return true
	case <-time.After(2 * patience):
		s.broke(hang, "%s did not finish in %v", what, 2*patience)
		s.keepStacks()
		return false
	}
}

// excess waits for what a blocked hook still holds, and returns what is left.
func (s *soak) excess(p promise, count func() int) (n int) {
	if eventually(func() bool { n = count(); return n <= 0 }) {
		return 0
	}
	s.broke(p, "%d more than before the pool ran", n)
	s.keepStacks()
	return n
}

func (s *soak) keepStacks() {
	stacks := make([]byte, 1<<20)
	s.stacks = string(stacks[:runtime.Stack(stacks, true)])
}

func eventually(holds func() bool) bool {
	for end := time.Now().Add(patience / 2); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

// dice are one actor's own random choices.
type dice struct{ *rand.Rand }

// These keep the actors' sequences apart.
const (
	wardenStream = iota << 56
	operatorStream
	callerStreams
	hookStreams
)

func (s *soak) dice(stream uint64) dice { return dice{rand.New(rand.NewPCG(s.Seed, stream))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) upTo(most time.Duration) time.Duration { return time.Duration(d.Int64N(int64(most))) }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func peerName(peer int) string { return strconv.Itoa(peer) }

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
