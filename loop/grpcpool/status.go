package grpcpool

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/berth/berth/loop"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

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

// unsent reports whether a call failed for want of a connection in s, so that
// another may carry it. grpc-go keeps only the text of a dialer's error.
func (s *session) unsent(err error) bool {
	return status.Code(err) == codes.Unavailable && s.redialled.Load() && strings.Contains(err.Error(), s.redialFailure())
}

// redialFailure has the pool's tag, to tell it from a status that a server passes on.
func (s *session) redialFailure() string {
	return "the connection ended and could not be replaced, for" + s.backend.pool.tag
}
