package redispool

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/berth/berth/loop"
)

// acquire leases a session. As in go-redis, the Limiter sees each attempt, and MaxRetries
// covers PoolTimeout and the failures of a user's Dialer, which may lead elsewhere next time.
func (c *Client) acquire(ctx context.Context) (*session, error) {
	if c.refusal != nil {
		return nil, c.refusal
	}
	for attempt, limiter := 1, c.options.Limiter; ; attempt++ {
		if limiter != nil {
			if err := limiter.Allow(); err != nil {
				return nil, err
			}
		}
		s, err := c.checkOut(ctx)
		if err == nil {
			s.allowed.Store(limiter != nil)
			return s, nil
		}
		if limiter != nil {
			limiter.ReportResult(err)
		}
		failure, _ := errors.AsType[*net.OpError](err)
		again := err == redis.ErrPoolTimeout || c.given.Dialer != nil && failure != nil && failure.Op == "dial"
		if !again || attempt > c.options.MaxRetries || !sleep(ctx, c.retryPause(attempt)) {
			return nil, err
		}
	}
}

// checkOut is one attempt, in which a failed dial is repeated for DialerRetries.
func (c *Client) checkOut(ctx context.Context) (*session, error) {
	for dials := 1; ; dials++ {
		s, lease, err := c.sessions.Checkout(ctx)
		if err == nil {
			lease.SetCaller(ownPackage, "github.com/redis/go-redis/v9")
			s.begin(lease)
			return s, nil
		}
		wait, waited := err.(*loop.CheckoutError)
		switch {
		case errors.Is(err, loop.ErrClosed):
			return nil, redis.ErrClosed
		case ended(ctx), waited && !wait.Timeout():
			return nil, err
		case waited && wait.Stage != loop.StageConnect:
			// A Ring takes a shard for dead after any other error, and moves its keys.
			return nil, redis.ErrPoolTimeout
		case dials >= c.options.DialerRetries || !sleep(ctx, c.dialPause(dials)):
			return nil, err
		}
	}
}

func (c *Client) dialPause(failures int) time.Duration {
	if backoff := c.options.DialerRetryBackoff; backoff != nil {
		return backoff(failures - 1)
	}
	return c.options.DialerRetryTimeout
}

// retryPause is random, in a range that doubles with each failure.
func (c *Client) retryPause(failures int) time.Duration {
	const maxDoublings = 16
	least := c.options.MinRetryBackoff
	return min(least+rand.N(max(least<<min(failures, maxDoublings), 1)), c.options.MaxRetryBackoff)
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return !ended(ctx)
	case <-ctx.Done():
		return false
	}
}

// ended also covers a deadline that the loop has seen before ctx's own timer.
func ended(ctx context.Context) bool {
	deadline, timed := ctx.Deadline()
	return ctx.Err() != nil || timed && !time.Now().Before(deadline)
}

// A sessionLimiter is the user's Limiter, which has allowed a lease's first command already.
type sessionLimiter struct {
	redis.Limiter
	session *session
}

func (l sessionLimiter) Allow() error {
	if l.session.allowed.Swap(false) {
		return nil
	}
	return l.Limiter.Allow()
}
