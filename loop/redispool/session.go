package redispool

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/berth/berth/loop"
)

// A session is one socket, and a go-redis client that has no other.
//
// If the socket breaks, that client retries by dialling again. The session then leaves
// the loop: it gives up its lease, and finishes the call on a connection of its own.
type session struct {
	owner  *Client
	client *redis.Client
	// unused is the socket, until client asks for it.
	unused atomic.Pointer[net.Conn]
	// lease is nil while the session is idle, and once it has left the loop.
	lease atomic.Pointer[loop.Conn]
	left  atomic.Bool
	// counted says that the session is in its owner's idle count.
	counted atomic.Bool
	// allowed says that the Limiter has allowed a command that has not begun.
	allowed atomic.Bool
	// discard says that the connection must not have another lease.
	discard bool

	life context.Context
	end  context.CancelFunc
}

// dialSession is the pool's [loop.Contact.Dial]. go-redis logs in with the first command.
func (c *Client) dialSession(ctx context.Context) (loop.Link, error) {
	if c.options.DialTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.options.DialTimeout)
		defer cancel()
	}
	conn, err := (*c.hookedDial.Load())(context.WithValue(ctx, hasSlot{}, true), c.options.Network, c.options.Addr)
	if err != nil {
		return loop.Link{}, err
	}
	s := &session{owner: c}
	s.life, s.end = context.WithCancel(c.life)
	s.unused.Store(&conn)
	s.client = redis.NewClient(c.sessionOptions(s))
	context.AfterFunc(s.life, func() { s.client.Close() })
	return loop.Link{Conn: conn, Session: s, IdleTimeout: c.options.ConnMaxIdleTime}, nil
}

// hasSlot marks the context of a dial that the loop has counted already.
type hasSlot struct{}

// dialOwn is the embedded client's dialer. What it opens is not shared: a subscription, a Conn.
func (c *Client) dialOwn(ctx context.Context, network, addr string) (net.Conn, error) {
	if c.refusal != nil {
		return nil, c.refusal
	}
	if ctx.Value(hasSlot{}) != nil {
		return c.dialer(ctx, network, addr)
	}
	c.keepRouted()
	return c.loop.Open(ctx, c.name, loop.Contact{Class: class, Dial: func(ctx context.Context) (loop.Link, error) {
		conn, err := c.dialer(ctx, network, addr)
		return loop.Link{Conn: conn}, err
	}})
}

// dial is the dialer of s.client.
func (s *session) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if conn := s.unused.Swap(nil); conn != nil {
		return *conn, nil
	}
	if lease := s.lease.Swap(nil); lease != nil {
		s.left.Store(true)
		lease.Close()
	} else if !s.left.Load() {
		return nil, redis.ErrClosed // its caller has gone
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	return (*s.owner.hookedDial.Load())(ctx, network, addr)
}

func (s *session) begin(lease *loop.Conn) {
	s.lease.Store(lease)
	s.uncount()
}

func (s *session) uncount() {
	if s.counted.Swap(false) {
		s.owner.idle.Add(-1)
	}
}

// note takes the result of a call, and returns it. go-redis judges the connection's health.
func (s *session) note(err error) error {
	if err != nil && err != redis.Nil && s.client.PoolStats().TotalConns == 0 {
		s.discard = true
	}
	return err
}

func (s *session) release() {
	if s.allowed.Swap(false) {
		s.owner.options.Limiter.ReportResult(nil)
	}
	if limit := s.owner.options.MaxIdleConns; limit > 0 && !s.discard {
		s.discard = s.owner.idle.Add(1) > int64(limit)
		s.counted.Store(true)
	}
	switch lease := s.lease.Swap(nil); {
	case lease == nil:
		_ = s.close() // the call has its result
	case s.discard:
		lease.Close()
	default:
		lease.Release()
	}
}

// Close leaves a session that has left the loop to its holder.
func (s *session) Close(context.Context) error {
	if s.left.Load() {
		return nil
	}
	return s.close()
}

func (s *session) close() error {
	s.uncount()
	s.end()
	return s.client.Close()
}
