// Package grpcpool makes gRPC calls on connections that belong to a [loop.Loop],
// so that one cap covers every back end and idle ones give way to busy ones:
//
//	backends := grpcpool.New(l, grpc.WithTransportCredentials(creds))
//	client := pb.NewGreeterClient(backends.Conn("192.0.2.7:443"))
//
// Calls to a back end share a connection, which can be evicted only while it has
// none. docs/grpc.md lists the differences from [grpc.NewClient].
package grpcpool

// A target that is in use has one client of grpc-go's, its channel (channel.go),
// which runs the interceptors, the service config and all retries. Only its load
// balancer is ours (balancer.go). To pick a connection for a call, that checks one
// out of the loop (picker.go). Each address of the target is one of the loop's peers
// (backend.go), and each of the loop's connections is one subchannel (session.go).

import (
	"context"
	"hash/maphash"
	"slices"

	"github.com/berth/berth/loop"
	"google.golang.org/grpc"
)

// class is that of the peers, unless the user's config matches them to another.
const class = "grpc"

// Pool reaches gRPC back ends through a loop. Make one with [New]. It may be used
// from any goroutine, and needs no closing: its connections end with the loop.
type Pool struct {
	loop *loop.Loop
	opts []grpc.DialOption
	// seed goes into peer names, to keep one pool's credentials from another's.
	seed maphash.Seed

	// channels has the targets that are in use.
	channels table[channel]
	// These outlast a channel: setbacks by peer, and slower pings by target.
	setbacks table[setback]
	pings    table[slowerPings]
}

// New returns a pool on l. opts mean what they do to [grpc.NewClient], and must
// include credentials. The loop looks up and dials, unless they have a resolver
// or a dialer of their own.
func New(l *loop.Loop, opts ...grpc.DialOption) *Pool {
	if l != nil {
		l.DeclareClass(class)
	}
	return &Pool{loop: l, opts: slices.Clone(opts), seed: maphash.MakeSeed()}
}

// Conn returns what a generated client needs to call target, which is written as
// for [grpc.NewClient]. It opens nothing and needs no closing. If the target or the
// pool's options are not valid, every call fails with InvalidArgument.
//
// A call that gets no connection fails with a status that also unwraps to a
// [*loop.CheckoutError].
func (p *Pool) Conn(target string) grpc.ClientConnInterface { return conn{p, target} }

// A conn hands each call to the channel that its target has at the time.
type conn struct {
	pool   *Pool
	target string
}

func (c conn) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	ch, err := c.pool.hold(c.target)
	if err != nil {
		return err
	}
	defer ch.release()
	return ch.client.Invoke(ctx, method, req, reply, opts...)
}

func (c conn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	ch, err := c.pool.hold(c.target)
	if err != nil {
		return nil, err
	}
	defer ch.release()
	return ch.client.NewStream(ctx, desc, method, opts...)
}
