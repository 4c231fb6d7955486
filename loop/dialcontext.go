package loop

import (
	"context"
	"net"
	"syscall"
)

// DialContext is a dial function for clients that have a pool of their own. It
// always opens a new connection, which holds a slot until it is closed and is
// never evicted or reused. No [Resolver], [Handshake] or retry applies. The result
// has SyscallConn and CloseWrite methods, and errors are of type [*net.OpError].
func (l *Loop) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	contact, err := newPlan(Contact{Network: network, Addrs: []string{addr}}, planBare)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	ck := newCheckout()
	ck.Peer, ck.Contact, ck.Dedicated = addr, contact, true
	if l.submit(ctx, ck, isClosed(l.started)); ck.err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: ck.err}
	}
	conn := &dedicatedConn{ck.conn, ck.conn}
	if contact.Datagram {
		return dedicatedDatagrams{conn}, nil
	}
	return conn, nil
}

// A dedicatedConn shows only the net.Conn in a lease, so it cannot be released.
type dedicatedConn struct {
	net.Conn
	lease *Conn
}

// Close closes the descriptor before returning, so that SyscallConn fails from then on.
func (c *dedicatedConn) Close() error {
	if c.lease.state.Or(leaseEnded|leaseDiscarded)&leaseEnded != 0 {
		return c.lease.conn.socket.OpError("close", net.ErrClosed)
	}
	s := c.lease.conn.socket
	c.lease.conn.loop.post(c.lease)
	_ = s.Close() // the reactor may have been quicker
	return nil
}

func (c *dedicatedConn) CloseWrite() error { return c.lease.CloseWrite() }

func (c *dedicatedConn) SyscallConn() (syscall.RawConn, error) {
	return c.lease.conn.socket.SyscallConn()
}

// dedicatedDatagrams is a net.PacketConn, by which clients such as net.Resolver
// tell datagrams from a stream.
type dedicatedDatagrams struct{ *dedicatedConn }

func (c dedicatedDatagrams) ReadFrom(p []byte) (int, net.Addr, error) {
	n, err := c.Read(p)
	return n, c.RemoteAddr(), err
}

func (c dedicatedDatagrams) WriteTo([]byte, net.Addr) (int, error) {
	return 0, c.lease.conn.socket.OpError("write", net.ErrWriteToConnected)
}
