package loop

import (
	"context"
	"errors"
	"net"
)

// ListenContext is the twin of [Loop.DialContext], for servers that have their own
// loop over connections, such as [net/http.Server]. It listens on a TCP or Unix
// address, whose host must be an IP address, "localhost" or empty, which means all IPv4
// addresses unless network is "tcp6". ctx bounds only this call.
//
// Each connection holds a slot, under max_inbound, from its arrival until it is closed.
// While there is no room, clients wait in the kernel's queue. No [Handshake] applies,
// and no checkout gets the connection. It is evicted only while it is parked: it has
// the methods [Conn.Park] and [Conn.Unpark], besides SyscallConn and CloseWrite.
//
// Draining or stopping the loop closes the listener. Errors are of type [*net.OpError].
func (l *Loop) ListenContext(ctx context.Context, network, addr string) (net.Listener, error) {
	ln := &Listener{loop: l, server: &acceptQueue{}}
	local, err := listenAddr(network, addr)
	if err == nil {
		err = ln.open(ctx, local)
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return nil, failure
	} else if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	return serverListener{ln}, nil
}

type serverListener struct{ *Listener }

func (ln serverListener) Accept() (net.Conn, error) {
	call := &acceptCall{queue: ln.server, answered: make(chan struct{}, 1)}
	if ln.loop.send(context.Background(), call) != nil || !ln.loop.await(call.answered) || call.lease == nil {
		return nil, &net.OpError{Op: "accept", Net: ln.addr.Network(), Addr: ln.addr, Err: net.ErrClosed}
	}
	return &servedConn{dedicatedConn{call.lease, call.lease}}, nil
}

// A servedConn is a connection from ListenContext.
type servedConn struct{ dedicatedConn }

// Read drops bytes that lost the race with an eviction, or the server would act on a
// request that it cannot answer.
func (c *servedConn) Read(p []byte) (int, error) {
	n, err := c.lease.Read(p)
	if s := c.lease.conn.socket; s.Reclaimed() {
		return 0, s.OpError("read", net.ErrClosed)
	}
	return n, err
}

// Park takes a server that is still in a Read or Write for one that may not have
// finished: HTTP/2 reports a connection as idle before it flushes the last frame.
func (c *servedConn) Park() { c.lease.park(!c.lease.conn.socket.Busy()) }

func (c *servedConn) Unpark() bool { return c.lease.Unpark() }
