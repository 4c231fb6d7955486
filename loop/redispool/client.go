// Package redispool keeps go-redis's connections in a [loop.Loop], so that one cap
// covers every server and idle shards give way to busy ones:
//
//	cache := redispool.NewClient(l, options)
//
// A Client is a go-redis client whose last hook hands each command to a leased
// connection. Each connection is a go-redis client of its own, which logs in, retries
// and times out as usual. docs/databases.md lists the settings and the differences.
package redispool

import (
	"context"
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

// run calls f with a leased connection.
func (c *Client) run(ctx context.Context, f func(target) error) error {
	s, err := c.acquire(ctx)
	if err != nil {
		return err
	}
	defer s.release()
	return s.note(f(s.client))
}
