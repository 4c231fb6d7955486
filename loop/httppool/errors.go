package httppool

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool/internal/nethttp"
	"github.com/berth/berth/loop/httppool/internal/socks"
)

var (
	errNoLoop = errors.New("httppool: the Transport has no loop; make it with NewTransport and a loop from loop.New")

	errCancelled        = errors.New(nethttp.CancelledText)
	errHandshakeTimeout = timeoutError(nethttp.HandshakeTimeoutText)
	errHeaderTimeout    = timeoutError(nethttp.HeaderTimeoutText)

	errDeadline       = timeoutError("httppool: context deadline exceeded while awaiting response headers")
	errUploadDeadline = timeoutError("httppool: context deadline exceeded while sending the request's body")
	errPingUnanswered = timeoutError("httppool: timeout awaiting the server's answer to an HTTP/2 ping")
)

// A timeoutError says what was waited for. It is a net.Error.
type timeoutError string

func (e timeoutError) Error() string { return string(e) }
func (timeoutError) Timeout() bool   { return true }
func (timeoutError) Temporary() bool { return true }
func (timeoutError) Unwrap() error   { return context.DeadlineExceeded }

// A tryError carries an error of this package's Dial or Handshake through the pool.
type tryError struct {
	error
	// final says that the pool gives up, and fails all the peer's waiters.
	final bool
	// claimed is set by the first of those waiters to report the error.
	claimed atomic.Bool
}

func (e *tryError) Unwrap() error { return e.error }

// failTry returns err as the pool should get it.
func failTry(err error, retry bool) error {
	if retry {
		return &tryError{error: err}
	}
	return loop.Permanent(&tryError{error: err, final: true})
}

// A proxyRefusal is a proxy's own decision not to connect.
type proxyRefusal struct {
	error
	// retryable says that the proxy may do better next time.
	retryable bool
}

func (e proxyRefusal) Unwrap() error { return e.error }

// isRetryable reports whether another try could end differently after err, an error
// of a handshake. A bad certificate or a wrong password would only come again.
// A server sends a TLS alert when it is busy too.
func isRetryable(err error) bool {
	if refusal, ok := errors.AsType[proxyRefusal](err); ok {
		return refusal.retryable
	}
	if refusal, ok := errors.AsType[socks.Refusal](err); ok {
		return refusal.Retryable()
	}
	return isConnectionLoss(err) || hasOp(err, "remote error")
}

// isRetryableDial is isRetryable for a dial function's error, which may be the function's own verdict.
func isRetryableDial(err error) bool {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return !lookup.IsNotFound
	}
	return hasOp(err, "dial") || isRetryable(err)
}

// isConnectionLoss tells a broken connection from an answer that was not wanted.
func isConnectionLoss(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, net.ErrClosed) || hasOp(err, "read", "write")
}

// hasOp reports whether err wraps a *net.OpError of one of these operations.
func hasOp(err error, ops ...string) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if op, ok := err.(*net.OpError); ok && slices.Contains(ops, op.Op) {
			return true
		}
	}
	return false
}

// isPoolsVerdict reports whether a checkout failed for a reason of the pool's
// own, and not because a connection could not be made.
func isPoolsVerdict(err error) bool {
	verdicts := []error{loop.ErrTimeout, loop.ErrClosed, loop.ErrOverloaded, loop.ErrPaused, loop.ErrUnavailable}
	return slices.ContainsFunc(verdicts, func(verdict error) bool { return errors.Is(err, verdict) })
}

// isAnothersFailure reports whether a checkout failed through a final error that
// another request has already reported.
func isAnothersFailure(err error) bool {
	try, ok := errors.AsType[*tryError](err)
	return ok && try.final && !isPoolsVerdict(err) && try.claimed.Swap(true)
}

// connectError gives a failed checkout's error the type that net/http's would
// have. Libraries assert those types to decide whether to try again.
func (r *route) connectError(err error) error {
	if isPoolsVerdict(err) {
		return err
	}
	if try, ok := errors.AsType[*tryError](err); ok {
		return try.error
	}
	// The pool's own connect failed. Its CheckoutError stays within reach of errors.As.
	dial := &net.OpError{Op: "dial", Net: "tcp", Err: err}
	if cause, ok := errors.AsType[*net.OpError](err); ok {
		dial.Net, dial.Addr = cause.Net, cause.Addr
	}
	if cause, ok := errors.AsType[*net.DNSError](err); ok {
		lookup := *cause
		lookup.UnwrapErr, dial.Err = err, &lookup
	} else if cause, ok := errors.AsType[*os.SyscallError](err); ok {
		dial.Err = os.NewSyscallError(cause.Syscall, err)
	}
	return r.blameProxy(dial)
}

// blameProxy marks an error of the route's first hop, if that is a proxy.
func (r *route) blameProxy(err error) error {
	if r.proxy == nil || err == nil {
		return err
	}
	return &net.OpError{Op: "proxyconnect", Net: "tcp", Err: err}
}
