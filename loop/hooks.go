package loop

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"runtime/debug"
	"syscall"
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
