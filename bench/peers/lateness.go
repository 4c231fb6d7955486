package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/berth/berth/loop"
)

const (
	lateWaiters = 100_000
	// The waiters get time to queue, and then fall due over dueWindow.
	minQueueTime, maxQueueTime = 2 * time.Second, 8 * time.Second
	dueWindow                  = time.Second
)

// flood is the traffic to another peer. With puddle that peer has a pool of its
// own; with berth it shares the waiters' inbox.
var flood = crowd{callers: 256, conns: 16, yield: true}

// lateness measures how long after their deadlines waiters on an exhausted peer
// learn that they have failed.
type lateness struct{ flooded bool }

// A waiter is one checkout that is going to time out.
type waiter struct {
	queued, deadline, answered time.Time
	err                        error
}

func (w lateness) berthRequests(j job) (sample, error) {
	return w.onBerth(j, func(b berth, peer string, waiters []waiter) {
		replies := make(chan loop.Result, len(waiters))
		for i := range waiters {
			b.Requests() <- loop.Request{Peer: peer, Deadline: waiters[i].deadline, Tag: &waiters[i], Reply: replies}
			waiters[i].queued = time.Now()
		}
		for range waiters {
			result := <-replies
			w := result.Tag.(*waiter)
			w.answered, w.err = time.Now(), result.Err
		}
	})
}

func (w lateness) berthCheckout(j job) (sample, error) {
	return w.onBerth(j, func(b berth, peer string, waiters []waiter) {
		waitOnGoroutines(waiters, func(ctx context.Context) error {
			_, err := b.Checkout(ctx, peer)
			return err
		})
	})
}

func (w lateness) onBerth(j job, wait func(b berth, peer string, waiters []waiter)) (sample, error) {
	exhausted, other, floodConns := j.Addrs[0], j.Addrs[1], j.size(flood.conns)
	b, err := startBerth(floodConns+1, func(cfg *loop.Config) {
		cfg.Peers = map[string]loop.PeerConfig{exhausted: {Max: 1}}
	})
	if err != nil {
		return nil, err
	}
	defer b.stop()
	if _, err := b.Checkout(context.Background(), exhausted); err != nil {
		return nil, err
	}
	if err := b.fill(floodConns, []string{other}); err != nil {
		return nil, err
	}
	return w.measure(j, flood.onBerth(byName(b.Loop, other, other)), func(waiters []waiter) { wait(b, exhausted, waiters) })
}

func (w lateness) puddle(j job) (sample, error) {
	exhausted, err := warmPuddle(1, j.Addrs[0])
	if err != nil {
		return nil, err
	}
	defer exhausted.Close()
	held, err := exhausted.Acquire(context.Background())
	if err != nil {
		return nil, err
	}
	defer held.Release()
	other, err := warmPuddle(j.size(flood.conns), j.Addrs[1])
	if err != nil {
		return nil, err
	}
	defer other.Close()
	return w.measure(j, flood.onPuddle(other), func(waiters []waiter) {
		waitOnGoroutines(waiters, func(ctx context.Context) error {
			_, err := exhausted.Acquire(ctx)
			return err
		})
	})
}

func waitOnGoroutines(waiters []waiter, checkout func(context.Context) error) {
	var all sync.WaitGroup
	for i := range waiters {
		w := &waiters[i]
		all.Go(func() {
			ctx, cancel := context.WithDeadline(context.Background(), w.deadline)
			defer cancel()
			w.queued = time.Now()
			w.err = checkout(ctx)
			w.answered = time.Now()
		})
	}
	all.Wait()
}

// measure repeats the run with more time to queue, until every waiter has queued
// before the first is due.
// Otherwise the figure would be the time that it takes to start goroutines.
func (w lateness) measure(j job, floodOp operation, wait func([]waiter)) (sample, error) {
	for queueTime := minQueueTime; ; queueTime *= 2 {
		s, err := w.measureOnce(j, queueTime, floodOp, wait)
		if err != nil || s[queuedLate] == 0 || queueTime >= maxQueueTime {
			return s, err
		}
	}
}

func (w lateness) measureOnce(j job, queueTime time.Duration, floodOp operation, wait func([]waiter)) (sample, error) {
	waiters := make([]waiter, j.size(lateWaiters))
	opens, window := time.Now().Add(queueTime/time.Duration(j.Shrink)), max(dueWindow/time.Duration(j.Shrink), 1)
	random := rand.New(rand.NewPCG(1, 2))
	for i := range waiters {
		waiters[i].deadline = opens.Add(time.Duration(random.Int64N(int64(window))))
	}
	var waiting sync.WaitGroup
	waiting.Go(func() { wait(waiters) })
	s := sample{}
	var floodErr error
	if w.flooded {
		time.Sleep(time.Until(opens))
		l := j.startLoad(j.size(flood.callers), floodOp)
		var floodSample sample
		floodSample, floodErr = l.stop(l.stay(counting, window))
		s[floodRate] = floodSample[rate]
	}
	waiting.Wait()
	return s, errors.Join(floodErr, s.setLateness(waiters, opens))
}

func (s sample) setLateness(waiters []waiter, opens time.Time) error {
	late := make([]time.Duration, len(waiters))
	var stragglers int
	for i, w := range waiters {
		if late[i] = w.answered.Sub(w.deadline); late[i] < 0 || !errors.Is(w.err, context.DeadlineExceeded) {
			return fmt.Errorf("a waiter was answered %v after its deadline, with error %v", late[i], w.err)
		}
		if w.queued.After(opens) {
			stragglers++
		}
	}
	s.setPercentiles(late)
	s[queuedLate] = 100 * float64(stragglers) / float64(len(waiters))
	return nil
}
