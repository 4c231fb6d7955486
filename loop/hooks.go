package loop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime/debug"
	"syscall"

	"github.com/berth/berth/loop/internal/lookup"
	"github.com/berth/berth/pool"
)

// runHook calls user code, and then finish with its error however it ends: by
// returning, by a panic or by runtime.Goexit.
func runHook(name string, hook func() error, finish func(error)) {
	var err error
	returned := false
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("panic in %s: %v\n%s", name, v, debug.Stack())
		} else if !returned {
			err = fmt.Errorf("%s ended its goroutine", name)
		}
		finish(err)
	}()
	err = hook()
	returned = true
}

// A failure is an error and whose fault it is. Working that out calls the error's
// methods, which are the user's code, so it is done on the hook's goroutine.
type failure struct {
	err   error
	fault pool.Fault
}

func hookFailure(name string, err error) (f failure) {
	if err == nil {
		return failure{}
	}
	defer func() {
		if v := recover(); v != nil {
			f = failure{fmt.Errorf("%s returned a %T whose methods panic: %v", name, err, v), pool.FaultPeer}
		}
	}()
	// A nil pointer in an error must panic here, not where it is reported.
	_ = err.Error()
	if permanent, ok := errors.AsType[*permanentError](err); ok {
		if err == error(permanent) {
			// Drop the mark. Another peer's Resolver may get this error from a checkout
			// and return it, which must not end that peer's retries too.
			err = permanent.error
		}
		return failure{err, pool.FaultPermanent}
	}
	if lookup.OutOfDescriptors(err) {
		return failure{err, pool.FaultDescriptors}
	}
	return failure{err, pool.FaultPeer}
}

// resolving is the context key that marks a call of this loop's Resolver.
type resolving struct{ *Loop }

// WithControl sets a function that sees every socket that the pool dials, as
// [net.Dialer.ControlContext] does: for each address, after the look-up and before
// the bind and the connect. Use it to set socket options or to refuse addresses. It
// runs on its own goroutine. An error or a panic refuses that address, which is not
// retried; the contact's other addresses still are. Through a proxy it sees only
// the proxy.
//
// If a [Contact.Dial] connects without [Loop.DialContext], f runs on the socket that it
// returns, which is connected by then, before the handshake. If that connection hides its descriptor, f still gets
// its TCP, UDP or Unix address, and c's methods fail. It does not run for accepted
// or adopted connections, nor for the sockets of name look-ups.
func WithControl(f func(ctx context.Context, network, address string, c syscall.RawConn) error) Option {
	return func(o *options) { o.control = f }
}

type controlHook func(ctx context.Context, network, address string, c syscall.RawConn) error

// call names the network as package net does for this hook: with its IP version.
func (f controlHook) call(ctx context.Context, remote net.Addr, raw syscall.RawConn) error {
	network, address := remote.Network(), remote.String()
	if ip, err := netip.ParseAddrPort(address); err == nil && (network == "tcp" || network == "udp") {
		if ip.Addr().Unmap().Is4() {
			network += "4"
		} else {
			network += "6"
		}
	}
	return f(ctx, network, address, raw)
}

// A controlError is a refusal by the control hook.
type controlError struct{ error }

func (e *controlError) Unwrap() error { return e.error }

// refusedByControl must be the reactor's first look at a dial's error. It stops at
// the controlError, where any other would call the methods of the user's error.
func refusedByControl(err error) bool {
	_, refused := errors.AsType[*controlError](err)
	return refused
}
