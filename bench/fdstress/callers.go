package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berth/berth/bench/internal/latency"
)

// lostAfter is how long past its deadline an unanswered checkout counts as lost.
// It exceeds replyTimeout, so that callers who wait for a reply have finished by then.
const lostAfter = replyTimeout + 5*time.Second

type lease interface {
	net.Conn
	Release()
	Reused() bool
}

// A source is the pool, or the map that it is compared with.
type source func(ctx context.Context, peer int) (lease, error)

// A tally is what the callers saw. Each checkout that was asked for ends as one
// of served, timedOut, failed and cancelled, or else it is lost.
type tally struct {
	asked, served, timedOut, failed, cancelled atomic.Int64
	reused, badExchanges, outOfDescriptors     atomic.Int64
	// good counts the replies that came within their deadline, while the callers
	// were still asking.
	good                           atomic.Int64
	waits, lateness                latency.Histogram
	firstFailure, firstBadExchange atomic.Pointer[error]
	peers                          []peerTally
}

type peerTally struct {
	reached   atomic.Bool
	lastError atomic.Pointer[error]
}

func newTally(w work) *tally { return &tally{peers: make([]peerTally, len(w.peers))} }

func (t *tally) unanswered() int64 {
	answered := t.served.Load() + t.timedOut.Load() + t.failed.Load() + t.cancelled.Load()
	return t.asked.Load() - answered
}

type callers struct {
	work
	*tally
	checkout source
}

// drive runs o.callers callers for o.duration, and waits up to patience past the
// longest deadline for them to finish. It returns the time that all this took.
func (c callers) drive(ctx context.Context, o options, patience time.Duration, progress func(elapsed time.Duration)) time.Duration {
	began := time.Now()
	asking, stop := context.WithTimeout(ctx, o.duration)
	defer stop()

	var running sync.WaitGroup
	newPicker := c.pickers()
	for i := range o.callers {
		running.Go(func() {
			rng := rand.New(rand.NewPCG(o.seed, uint64(i)))
			pick := newPicker(rng)
			for peer, ok := pick(asking); ok; peer, ok = pick(asking) {
				if inTime := c.call(ctx, peer, rng); inTime && asking.Err() == nil {
					c.good.Add(1)
				}
			}
		})
	}
	finished, finish := context.WithCancel(context.Background())
	defer finish()
	go func() {
		running.Wait()
		finish()
	}()
	context.AfterFunc(asking, func() { time.AfterFunc(slices.Max(c.deadlines)+patience, finish) })

	for redraw := time.Tick(redrawEvery); ; {
		select {
		case <-redraw:
			progress(time.Since(began))
		case <-finished.Done():
			return time.Since(began)
		}
	}
}

func (c callers) call(ctx context.Context, peer int, rng *rand.Rand) (inTime bool) {
	began := time.Now()
	deadline := began.Add(c.deadlines[rng.IntN(len(c.deadlines))])
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()

	c.asked.Add(1)
	conn, err := c.checkout(ctx, peer)
	if err != nil {
		c.noteFailure(peer, err, time.Since(deadline))
		return false
	}
	defer conn.Close()
	c.waits.Add(time.Since(began))
	c.served.Add(1)
	c.tally.peers[peer].reached.Store(true)
	if conn.Reused() {
		c.reused.Add(1)
	}
	if err := c.use(conn, peer, rng); err != nil {
		c.badExchanges.Add(1)
		c.firstBadExchange.CompareAndSwap(nil, &err)
		return false
	}
	conn.Release()
	return time.Now().Before(deadline)
}

func (t *tally) noteFailure(peer int, err error, late time.Duration) {
	if errors.Is(err, context.Canceled) {
		t.cancelled.Add(1)
		return
	}
	t.peers[peer].lastError.Store(&err)
	if errors.Is(err, syscall.EMFILE) {
		t.outOfDescriptors.Add(1)
	}
	if late >= 0 && errors.Is(err, context.DeadlineExceeded) {
		t.timedOut.Add(1)
		t.lateness.Add(late)
		return
	}
	t.failed.Add(1)
	t.firstFailure.CompareAndSwap(nil, &err)
	// Without a pause, a caller that fails at once would spin and swamp the counts.
	time.Sleep(meanReply)
}
