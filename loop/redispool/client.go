// Package redispool keeps go-redis's connections in a [loop.Loop], so that one cap
// covers every server and idle shards give way to busy ones:
//
//	cache := redispool.NewClient(l, options)
//
// A Client is a go-redis client whose last hook hands each command to a leased
// connection. Each connection is a go-redis client of its own, which logs in, retries
// and times out as usual. docs/integrations.md lists the settings and the differences.
package redispool

import (
	"context"
	"errors"
	"net"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/berth/berth/loop"
)

const (
	ownPackage = "github.com/berth/berth/loop/redispool"
	class      = "redis"
)

// Client is a [redis.Client] under a loop's cap. The embedded client is under the
// cap too, for libraries that need that type.
type Client struct {
	*redis.Client

	loop *loop.Loop
	name string
	// given is a bare copy of the user's options, and options has go-redis's defaults filled in.
	given, options *redis.Options
	dialer         dialFunc
	sessions       *loop.SessionPool[*session]
	// refusal names an option that cannot be obeyed. Every command returns it.
	refusal error
	// idle counts the sessions that have no lease, if there is a MaxIdleConns.
	idle atomic.Int64
	// life ends at Close, and with it every session's.
	life context.Context
	end  context.CancelFunc

	// hookedDial is dialer under the user's hooks.
	hookedDial atomic.Pointer[redis.DialHook]
	// routedChain is the last chain of hooks that is known to end in a router.
	routedChain atomic.Pointer[chainID]
}

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// NewClient returns a client whose connections are in l, under the peer name
// "redis://" + o.Addr. It connects when it is first used. If o has an option that
// cannot be obeyed, every command fails with an error that names it.
func NewClient(l *loop.Loop, o *redis.Options) *Client {
	c := &Client{loop: l, given: bare(o), options: withDefaults(o), dialer: dialerOf(l, o), refusal: refusalOf(o)}
	c.life, c.end = context.WithCancel(context.Background())
	c.name = "redis://" + c.options.Addr
	c.Client = redis.NewClient(c.frontOptions(o))
	c.AddHook(firstHook{c})
	limits := limitsOf(o, c.options)
	if c.refusal != nil {
		limits.Min = 0
	}
	limits.Contact.Class, limits.Contact.Dial = class, c.dialSession
	l.DeclareClass(class)
	c.sessions = loop.NewSessionPool[*session](l, c.name, limits)
	return c
}

// Shards returns a function for the NewClient field of [redis.RingOptions] or
// [redis.ClusterOptions], which puts every shard under l's cap. Their Watch, and a
// cluster's pipelines, open a connection for each call.
func Shards(l *loop.Loop) func(*redis.Options) *redis.Client {
	return func(o *redis.Options) *redis.Client { return NewClient(l, o).Client }
}

// Options returns the options that c was made with, and go-redis's defaults. Do not change them.
func (c *Client) Options() *redis.Options { return c.options }

// AddHook is [redis.Client.AddHook].
func (c *Client) AddHook(hook redis.Hook) {
	c.Client.AddHook(hook)
	c.addRouter()
}

// Watch is [redis.Client.Watch] on a connection that is leased while fn runs.
func (c *Client) Watch(ctx context.Context, fn func(*redis.Tx) error, keys ...string) error {
	s, err := c.acquire(ctx)
	if err != nil {
		return err
	}
	defer s.release()
	// The caller's Tx runs the user's hooks, and then hands its commands to the session's.
	return s.client.Watch(ctx, func(inner *redis.Tx) error {
		return c.Client.Watch(ctx, func(tx *redis.Tx) error {
			tx.AddHook(&router{to: watcher{s, inner}})
			if len(keys) > 0 {
				if err := tx.Watch(ctx, keys...).Err(); err != nil {
					return err
				}
			}
			return fn(tx)
		})
	})
}

// A watcher runs the commands of a Watch.
type watcher struct {
	session *session
	tx      *redis.Tx
}

func (w watcher) run(_ context.Context, f func(target) error) error {
	err := f(w.tx)
	if _, replied := errors.AsType[redis.Error](err); err != nil && !replied {
		w.session.discard = true // it may have been the UNWATCH
	}
	return w.session.note(err)
}

// run calls f with a leased connection.
func (c *Client) run(ctx context.Context, f func(target) error) error {
	s, err := c.acquire(ctx)
	if err != nil {
		return err
	}
	defer s.release()
	return s.note(f(s.client))
}

// acquire retries as go-redis does: a failed dial for DialerRetries, and PoolTimeout for MaxRetries.
func (c *Client) acquire(ctx context.Context) (*session, error) {
	if c.refusal != nil {
		return nil, c.refusal
	}
	for dials, waits := 0, 0; ; {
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
		case ended(ctx):
			return nil, err
		case waited && !wait.Timeout():
			return nil, err
		case waited && wait.Stage != loop.StageConnect:
			if waits++; waits > c.options.MaxRetries {
				// A Ring takes a shard for dead after any other error, and moves its keys.
				return nil, redis.ErrPoolTimeout
			}
		default:
			if dials++; dials >= c.options.DialerRetries || !c.backOff(ctx, dials-1) {
				return nil, err
			}
		}
	}
}
