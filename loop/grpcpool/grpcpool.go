// Package grpcpool makes gRPC calls on connections that belong to a [loop.Loop],
// so that one cap covers every back end and idle ones give way to busy ones:
//
//	backends := grpcpool.New(l, grpc.WithTransportCredentials(creds))
//	client := pb.NewGreeterClient(backends.Conn("192.0.2.7:443"))
//
// Calls to a target share a connection, which can be evicted only while it has
// none. docs/grpc.md lists the differences from [grpc.NewClient].
package grpcpool

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/berth/berth/loop"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
)

// Pool reaches gRPC back ends through a loop. Make one with [New]. It may be used
// from any goroutine, and needs no closing: its connections end with the loop.
type Pool struct {
	loop *loop.Loop
	opts []grpc.DialOption
	// tag goes into peer names, to keep one pool's credentials from another's.
	tag string
}

// New returns a pool on l. opts mean what they do to [grpc.NewClient], and must
// include credentials. The loop finds and dials addresses, so options that choose
// a dialer, a proxy, a resolver or an idle timeout have no effect.
func New(l *loop.Loop, opts ...grpc.DialOption) *Pool {
	return &Pool{loop: l, opts: slices.Clone(opts), tag: " grpc=" + rand.Text()[:13]}
}

// Conn returns what a generated client needs to call target. It opens nothing and
// needs no closing. It parses the pool's options, so keep it for a busy target.
//
// target is "host:port" or "host" for port 443, alone or after "dns:///" or
// "passthrough:///"; or "unix:path", "unix:///path" or "unix-abstract:name".
// If it or the options are not valid, every call fails with InvalidArgument.
//
// A call that gets no connection fails with a status that also unwraps to a
// [*loop.CheckoutError].
func (p *Pool) Conn(target string) grpc.ClientConnInterface {
	conn, err := p.conn(target)
	if err != nil {
		return unusable{&statusError{codes.InvalidArgument, fmt.Errorf("grpcpool: %w", err)}}
	}
	return conn
}

// conn returns a client that is closed from the start, and so has no goroutine.
// It serves to run the caller's interceptors ahead of the checkout, which the last
// interceptor makes. That one is handed grpc-go's own invoker, and points it at
// the client of the leased connection.
func (p *Pool) conn(target string) (grpc.ClientConnInterface, error) {
	if p.loop == nil {
		return nil, errors.New("the Pool has no loop; make it with New and a loop from loop.New")
	}
	b, err := newBackend(p, target)
	if err != nil {
		return nil, err
	}
	front, err := p.newClient(target, grpc.WithChainUnaryInterceptor(b.invoke), grpc.WithChainStreamInterceptor(b.newStream))
	if err != nil {
		return nil, err
	}
	return struct{ grpc.ClientConnInterface }{front}, front.Close()
}

func (p *Pool) newClient(target string, more ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient(target, slices.Concat(p.opts, more)...)
}

// unusable fails every call.
type unusable struct{ err error }

func (u unusable) Invoke(context.Context, string, any, any, ...grpc.CallOption) error { return u.err }

func (u unusable) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, u.err
}
