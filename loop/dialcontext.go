package loop

import (
	"context"
	"net"
	"syscall"

	"github.com/berth/berth/loop/internal/sock"
	"github.com/berth/berth/pool"
)

// DialContext is a dial function for other libraries. It always opens a new connection,
// which holds a slot until it is closed. That is never reused, and is evicted only while it
// is parked. No [Resolver], [Handshake] or retry applies. The result has the methods
// [Conn.Park] and [Conn.Unpark], besides SyscallConn and CloseWrite. Errors are of type
// [*net.OpError].
//
// With the context of a running [Contact.Dial], or one derived from it, DialContext uses that
// try's slot and permit. So a driver that is given it as its dialer gets [WithControl], the
// shared look-ups, keep-alive and the watch for hang-ups, and still costs one slot. The
// socket is closed with the Dial's link, or when the try fails. A second socket that is open
// at the same time takes a slot of its own.
func (l *Loop) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	c := Contact{Network: network, Addrs: []string{addr}}
	d, inside := ctx.Value(dialling{l}).(*customDial)
	if !inside || d.returned.Load() {
		return l.Open(ctx, addr, c)
	}
	conn, err := l.dialInside(ctx, d, c)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	return conn, nil
}

// Open is [Loop.DialContext] for a whole contact, with its Dial and its class, and under a peer name of
// the caller's choice. An adapter uses it for a connection that nobody else may lease, such as a
// subscription. It always takes a slot of its own, and the peer's settings do not apply.
func (l *Loop) Open(ctx context.Context, peer string, c Contact) (net.Conn, error) {
	conn, err := l.dialDedicated(ctx, peer, c)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: c.Network, Err: err}
	}
	return conn, nil
}

func (l *Loop) dialDedicated(ctx context.Context, peer string, c Contact) (net.Conn, error) {
	plan, err := newPlan(c, planBare)
	if err != nil {
		return nil, err
	}
	lease, err := l.checkOutDedicated(ctx, peer, plan)
	if err != nil {
		return nil, err
	}
	conn := &dedicatedConn{lease, lease}
	if plan.Datagram {
		return datagramConn{conn, lease.conn.socket}, nil
	}
	return conn, nil
}

func (l *Loop) checkOutDedicated(ctx context.Context, name string, plan *pool.Contact) (*Conn, error) {
	ck := newCheckout()
	ck.Peer, ck.Contact, ck.Dedicated = name, plan, true
	l.submit(ctx, ck, isClosed(l.started))
	return ck.conn, ck.err
}

// A socketConn has the methods that libraries look for in a *net.TCPConn.
type socketConn interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
}

// A dialledConn is what DialContext returns.
type dialledConn interface {
	socketConn
	Park()
	Unpark() bool
}

// A dedicatedConn shows only the net.Conn in a lease, so it cannot be released.
type dedicatedConn struct {
	net.Conn
	lease *Conn
}

// Close leaves a connection with data unsent to the reactor, which flushes it. Otherwise it
// closes the descriptor before returning, so that SyscallConn fails from then on.
func (c *dedicatedConn) Close() error {
	if c.lease.state.Or(leaseEnded|leaseDiscarded)&leaseEnded != 0 {
		return c.lease.conn.socket.OpError("close", net.ErrClosed)
	}
	s := c.lease.conn.socket
	flush := s.HasUnsent() && s.Sound()
	if !flush {
		s.AbandonFlush() // or the Close below could wait for one that the reactor has begun
	}
	if c.lease.conn.loop.post(c.lease); !flush {
		_ = s.Close() // the reactor may have been quicker
	}
	return nil
}

func (c *dedicatedConn) CloseWrite() error { return c.lease.CloseWrite() }

func (c *dedicatedConn) SyscallConn() (syscall.RawConn, error) {
	return c.lease.conn.socket.SyscallConn()
}

func (c *dedicatedConn) Park() { c.lease.Park() }

func (c *dedicatedConn) Unpark() bool { return c.lease.Unpark() }

// A datagramConn is a net.PacketConn, by which clients such as net.Resolver
// tell datagrams from a stream.
type datagramConn struct {
	dialledConn
	socket *sock.Socket
}

func (c datagramConn) ReadFrom(p []byte) (int, net.Addr, error) {
	n, err := c.Read(p)
	return n, c.RemoteAddr(), err
}

func (c datagramConn) WriteTo([]byte, net.Addr) (int, error) {
	return 0, c.socket.OpError("write", net.ErrWriteToConnected)
}
