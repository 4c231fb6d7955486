package loop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop/internal/address"
	"github.com/berth/berth/loop/internal/ports"
)

// Listener accepts connections into the pool. Make one with [Loop.Listen].
type Listener struct {
	loop      *Loop
	addr      net.Addr
	handshake Handshake
	class     string
	// These are the reactor's. server is set by ListenContext.
	port   *ports.Listener
	server *acceptQueue
}

// Listen accepts TCP or Unix connections on c.LocalAddr, and runs c.Handshake, or
// else the loop's, on each for up to 10 seconds. They join the pool watched (see
// [Loop.Incoming]) and named by their remote address, unless the handshake changes
// that. An accept takes a free slot or evicts an idle connection, a punched one only
// if no direct one remains; while it can do neither, connections wait in the kernel's
// queue. A new connection is not evicted before its first lease or a second of silence.
//
// Of c's other fields only Network and Class count. ctx bounds only this call. Punches may
// use the listener's port.
func (l *Loop) Listen(ctx context.Context, c Contact) (*Listener, error) {
	local, err := listenAddr(c.Network, c.LocalAddr)
	if c.LocalAddr == "" {
		err = errors.New(`the contact has no LocalAddr; set one such as "127.0.0.1:0"`)
	}
	if err = cmp.Or(err, checkClassName(c.Class)); err != nil {
		return nil, fmt.Errorf("berth: cannot listen: %w", err)
	}
	ln := &Listener{loop: l, handshake: c.Handshake, class: c.Class}
	if err := ln.open(ctx, local); err != nil {
		return nil, err
	}
	return ln, nil
}

func listenAddr(network, addr string) (address.Endpoint, error) {
	if strings.HasPrefix(network, "udp") {
		return address.Endpoint{}, errors.New("UDP has no connections to accept; have both ends Connect, each with a LocalAddr")
	}
	return address.ParseListen(network, addr)
}

func (ln *Listener) open(ctx context.Context, local address.Endpoint) error {
	return ln.loop.call(ctx, func(r *reactor) error { return r.listen(ln, local.SocketAddr()) })
}

// Addr returns the address that the listener is bound to.
func (ln *Listener) Addr() net.Addr { return ln.addr }

// Close stops accepting, removes a Unix socket's file, and leaves accepted
// connections in the pool. Draining or stopping the loop closes its listeners
// too. It always returns nil.
func (ln *Listener) Close() error {
	err := ln.loop.call(context.Background(), func(r *reactor) error {
		r.closeListener(ln)
		return nil
	})
	if err != nil {
		<-ln.loop.done
	}
	return nil
}

// parkDelay is how long a server that has parked a connection gets to find a request
// in its own buffer, if it does not show sooner that there is none by reading.
const parkDelay = 100 * time.Millisecond

// ListenContext is the twin of [Loop.DialContext], for servers that have their own
// loop over connections, such as [net/http.Server]. It listens on a TCP or Unix
// address, whose host must be an IP address, "localhost" or empty, which means all of
// this host's addresses. ctx bounds only this call.
//
// Each connection holds a slot, under max_inbound, from its arrival until it is closed.
// While there is no room, clients wait in the kernel's queue. No [Handshake] applies,
// and no checkout gets the connection. It is evicted only while it is parked: it has
// the methods [Conn.Park] and [Conn.Unpark], besides SyscallConn and CloseWrite. After
// a response, Park leaves the client a moment to send its next request.
//
// Its method Crowded() bool reports whether slots are short: clients wait for one, or
// parked ones are being evicted. A server should then end the connection after its answer.
// OnEviction(func()) sets a function that may write a last message to a client that is evicted.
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
	c := &servedConn{dedicatedConn: dedicatedConn{call.lease, call.lease}, queue: ln.server, parkTimer: time.AfterFunc(parkDelay, call.lease.finishParking)}
	c.parkTimer.Stop()
	return c, nil
}

// A servedConn is a connection from ListenContext.
type servedConn struct {
	dedicatedConn
	queue     *acceptQueue
	hasRead   atomic.Bool
	parkTimer *time.Timer
	farewell  atomic.Pointer[farewell]
}

// Read drops bytes that lost the race with an eviction, or the server would act on a
// request that it cannot answer.
func (c *servedConn) Read(p []byte) (int, error) {
	c.hasRead.Store(true)
	if c.lease.state.Load()&leaseParksSoon != 0 {
		c.parkTimer.Stop()
		c.lease.finishParking()
	}
	n, err := c.lease.Read(p)
	if s := c.lease.conn.socket; s.Reclaimed() {
		if f := c.farewell.Load(); f != nil {
			f.say()
		}
		return 0, s.OpError("read", net.ErrClosed)
	}
	return n, err
}

// Close flushes only over unread input, which would cause a reset. Otherwise the kernel sends
// the rest of a response unaided, and the next client need not wait a round trip for the slot.
func (c *servedConn) Close() error {
	if s := c.lease.conn.socket; !s.HasUnsent() || !s.HasUnread() {
		s.AbandonFlush()
	}
	return c.dedicatedConn.Close()
}

// Park allows for servers that call a connection idle too early.
func (c *servedConn) Park() {
	switch s := c.lease.conn.socket; {
	case s.Busy(): // HTTP/2 has yet to flush the last frame
		c.lease.park(false)
	case !c.hasRead.Load():
		c.lease.Park()
	case c.lease.state.Load()&(leaseEnded|leaseParked|leaseParksSoon) == 0: // a pipelined request may have been read
		s.TakeTraffic()
		c.lease.state.Or(leaseParksSoon)
		c.parkTimer.Reset(parkDelay)
	}
}

func (c *servedConn) Unpark() bool { return c.lease.Unpark() }

func (c *servedConn) Crowded() bool {
	return time.Since(c.lease.conn.loop.origin) < time.Duration(c.queue.crowdedUntil.Load())
}
