package grpcpool

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// maxNewConnections is how many new connections may end before a call is sent
	// on them. After that the server counts as unavailable.
	maxNewConnections = 3
	// A call that waits for its server to be ready pauses between checkouts for
	// firstPause, doubling up to maxPause.
	firstPause, maxPause = 100 * time.Millisecond, 5 * time.Second
)

// A call is one RPC on its way to a connection. It may try several.
type call struct {
	backend *backend
	// opts leaves out the two options that span those tries.
	opts         []grpc.CallOption
	waitForReady bool
	onFinish     []func(error)
}

func (b *backend) newCall(opts []grpc.CallOption) *call {
	c := &call{backend: b, opts: make([]grpc.CallOption, 0, len(opts)+2)}
	for _, opt := range opts {
		switch opt := opt.(type) {
		case grpc.FailFastCallOption:
			c.waitForReady = !opt.FailFast
		case grpc.OnFinishCallOption:
			c.onFinish = append(c.onFinish, opt.OnFinish)
		default:
			c.opts = append(c.opts, opt)
		}
	}
	// A call that waited in a session would hold its slot for as long as the server is down.
	c.opts = append(c.opts, grpc.WaitForReady(false))
	return c
}

// invoke is the last unary interceptor.
func (b *backend) invoke(ctx context.Context, method string, req, reply any, _ *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	c := b.newCall(opts)
	err := c.send(ctx, func(s *session, lease *loop.Conn) error {
		defer s.endLease(lease)
		return invoke(ctx, method, req, reply, s.client, c.opts...)
	})
	c.finish(err)
	return err
}

// newStream is the last stream interceptor. The lease lasts until grpc-go ends
// the stream: at its last message, an error, or the end of ctx.
func (b *backend) newStream(ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (stream grpc.ClientStream, err error) {
	c := b.newCall(opts)
	// A stream that fails to open may or may not have been reported as finished.
	var finished atomic.Bool
	finish := func(err error) {
		if !finished.Swap(true) {
			c.finish(err)
		}
	}
	err = c.send(ctx, func(s *session, lease *loop.Conn) (err error) {
		var opened atomic.Bool
		stream, err = open(ctx, desc, s.client, method, append(c.opts, grpc.OnFinish(func(err error) {
			if s.endLease(lease); opened.Load() || !s.unsent(err) {
				finish(err)
			}
		}))...)
		if opened.Store(true); err != nil {
			s.endLease(lease)
		}
		return err
	})
	if err != nil {
		finish(err)
	}
	return stream, err
}

func (c *call) finish(err error) {
	for _, f := range c.onFinish {
		f(err)
	}
}

// send runs try on leases until one carries the call. try ends its lease.
func (c *call) send(ctx context.Context, try func(*session, *loop.Conn) error) error {
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		sent, err := c.sendOnce(ctx, try)
		if sent || !c.waitForReady || status.Code(err) != codes.Unavailable {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return &statusError{status.FromContextError(ctx.Err()).Code(), errors.Join(ctx.Err(), err)}
		}
	}
}

// sendOnce passes over connections that have ended, but gives up at a failed checkout.
func (c *call) sendOnce(ctx context.Context, try func(*session, *loop.Conn) error) (sent bool, _ error) {
	b := c.backend
	for made := 0; made < maxNewConnections; {
		lease, err := b.pool.loop.Connect(ctx, b.peer, b.contact)
		if err != nil {
			return false, &statusError{checkoutCode(ctx, err), err}
		}
		lease.SetCaller("github.com/berth/berth/loop/grpcpool", "google.golang.org/grpc")
		if !lease.Reused() {
			made++
		}
		if s, ok := lease.Value().(*session); !ok || !s.takesCalls() {
			lease.Close()
		} else if err := try(s, lease); !s.unsent(err) {
			return true, err
		}
	}
	return false, status.Error(codes.Unavailable, "grpcpool: the server ends each new connection before a call can use it")
}

// endLease keeps a connection that takes no more calls from holding its slot.
func (s *session) endLease(lease *loop.Conn) {
	if s.takesCalls() {
		lease.Release()
	} else {
		lease.Close()
	}
}
