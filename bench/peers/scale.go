package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"

	"github.com/berth/berth/loop"
)

const (
	scaleCallers = 64
	mostConns    = 15_000
)

// manyWaiters queues n checkouts with mixed deadlines behind held connections, and
// then serves them all. An operation is one waiter's arrival, grant and release.
func manyWaiters(n int) measure {
	return func(j job) (sample, error) {
		n, conns, peer, ctx := j.size(n), j.size(descriptorBudget), j.Addrs[0], context.Background()
		b, err := warmBerth(conns, j.Addrs[:1])
		if err != nil {
			return nil, err
		}
		defer b.stop()
		replies := make(chan loop.Result, conns)
		for range conns {
			b.Requests() <- loop.Request{Peer: peer, Reply: replies}
		}
		random := rand.New(rand.NewPCG(1, 2))
		before, began := takeFootprint(), time.Now()
		for range n {
			deadline := began.Add(time.Hour + time.Duration(random.Int64N(int64(time.Hour))))
			b.Requests() <- loop.Request{Peer: peer, Deadline: deadline, Reply: replies}
		}
		if stats, err := b.Stats(ctx); err != nil || stats.Waiting != n {
			return nil, errors.Join(fmt.Errorf("%d of %d checkouts are waiting", stats.Waiting, n), err)
		}
		queueing := time.Since(began)
		s := before.growth(n)
		began = time.Now()
		for range conns + n {
			result := <-replies
			if result.Err != nil {
				return nil, result.Err
			}
			result.Conn.Release()
		}
		s.setRate(n, queueing+time.Since(began))
		return s, nil
	}
}

// manyPeers checks out each of n peers once, and keeps every contact. An
// operation resolves, evicts and dials.
func manyPeers(n int) measure {
	return func(j job) (sample, error) {
		peers, resolver := j.numberedPeers(j.size(n))
		conns := j.size(descriptorBudget)
		b, err := startBerth(conns, func(cfg *loop.Config) { cfg.ContactCache = len(peers) }, resolver)
		if err != nil {
			return nil, err
		}
		defer b.stop()
		errs := make([]error, j.size(scaleCallers))
		var callers sync.WaitGroup
		before, began := takeFootprint(), time.Now()
		for id := range errs {
			callers.Go(func() {
				ctx, cancel := j.newContext(callerTimeout)
				defer cancel()
				for i := id; i < len(peers); i += len(errs) {
					conn, err := b.Checkout(ctx, peers[i])
					if err != nil {
						errs[id] = err
						return
					}
					conn.Release()
				}
			})
		}
		callers.Wait()
		elapsed := time.Since(began)
		s := before.growth(len(peers))
		runtime.KeepAlive(peers)
		s.setRate(len(peers), elapsed)
		return s, errors.Join(errs...)
	}
}

// manyConns keeps n connections, each to its own peer. An operation is a checkout
// and release of one of them, drawn evenly from the caller's share.
func manyConns(n int) measure {
	return func(j job) (sample, error) {
		peers, resolver := j.numberedPeers(j.size(n))
		b, err := startBerth(len(peers), nil, resolver)
		if err != nil {
			return nil, err
		}
		defer b.stop()
		before := takeFootprint()
		if err := b.fill(len(peers), peers); err != nil {
			return nil, err
		}
		growth := before.growth(len(peers))
		// Two callers on one peer would evict another to dial a second connection.
		callers := min(j.size(scaleCallers), len(peers))
		share := len(peers) / callers
		// A Request reaches the reactor at either size. Checkout would skip it at the smaller one, whose peers turn hot.
		replies := make([]chan loop.Result, callers)
		for i := range replies {
			replies[i] = make(chan loop.Result, 1)
		}
		s, err := j.drive(callers, func(c *caller) error {
			return crowd{}.onBerth(func(context.Context) (*loop.Conn, error) {
				b.Requests() <- loop.Request{Peer: peers[c.id*share+c.random.IntN(share)], Reply: replies[c.id]}
				result := <-replies[c.id]
				return result.Conn, result.Err
			})(c)
		})
		maps.Copy(s, growth)
		return s, errors.Join(err, b.expectIdle(len(peers)))
	}
}
