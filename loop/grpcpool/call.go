package grpcpool

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A call is an RPC's context, by which the picker finds it.
type call struct {
	context.Context
	stream bool
	// refusal is why the call last got no connection. grpc-go keeps only its text.
	refusal atomic.Pointer[error]
}

type callKey struct{}

func (c *call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// invoke is the last unary interceptor.
func invoke(ctx context.Context, method string, req, reply any, client *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	c := &call{Context: ctx}
	return c.withCause(next(c, method, req, reply, client, opts...))
}

// openStream is the last stream interceptor. It holds the target's channel until the
// stream ends. That may be a newer channel than the one it is called with, since an
// interceptor can open a stream again long after its first one has ended.
func (c conn) openStream(ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	ch, err := c.pool.hold(c.target)
	if err != nil {
		return nil, err
	}
	// grpc-go reports the end of some streams twice.
	var ended atomic.Bool
	release := grpc.OnFinish(func(error) {
		if !ended.Swap(true) {
			ch.release()
		}
	})
	streamCall := &call{Context: ctx, stream: true}
	stream, err := next(streamCall, desc, ch.client, method, append(opts[:len(opts):len(opts)], release)...)
	return stream, streamCall.withCause(err)
}

// withCause makes err unwrap to the failed checkout that it quotes, if it does.
func (c *call) withCause(err error) error {
	if refusal := c.refusal.Load(); err != nil && refusal != nil && strings.Contains(status.Convert(err).Message(), (*refusal).Error()) {
		return &statusError{status.Code(err), *refusal}
	}
	return err
}

// A statusError is a gRPC status that keeps its cause.
type statusError struct {
	code  codes.Code
	cause error
}

func (e *statusError) GRPCStatus() *status.Status { return status.New(e.code, e.cause.Error()) }
func (e *statusError) Error() string              { return e.GRPCStatus().Err().Error() }
func (e *statusError) Unwrap() error              { return e.cause }

// checkoutCode returns the code that grpc-go has for a failure such as err.
func checkoutCode(ctx context.Context, err error) codes.Code {
	// The loop may answer at the deadline just before ctx knows of it.
	switch deadline, timed := ctx.Deadline(); {
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Code()
	case timed && time.Until(deadline) <= 0:
		return codes.DeadlineExceeded
	case errors.Is(err, loop.ErrClosed):
		return codes.Canceled
	case errors.Is(err, loop.ErrOverloaded):
		return codes.ResourceExhausted
	}
	return codes.Unavailable
}
