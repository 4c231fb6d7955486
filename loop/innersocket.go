package loop

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop/internal/sock"
)

// An inner socket is one that a Contact.Dial opens through DialContext. It connects in the
// slot of the Dial's try or, while that is in use, as a dedicated connection. Which of them
// carries the Dial's link is known only when the Dial returns. See pool/dial_inner.go
// and reactor_innersocket.go.

// dialling is the context key under which a Contact.Dial of this loop has its customDial.
type dialling struct{ *Loop }

// dialInside is DialContext with the context of d, which is still running.
func (l *Loop) dialInside(ctx context.Context, d *customDial, c Contact) (net.Conn, error) {
	plan, err := newPlan(c, planBare)
	if err != nil {
		return nil, err
	}
	s, ck := &innerSocket{loop: l}, newCheckout()
	planOf(plan).inner = s
	ck.Peer, ck.Contact, ck.Dedicated, ck.Within = c.Addrs[0], plan, true, d.try
	if l.submit(ctx, ck, true); ck.err != nil {
		return nil, ck.err
	}
	if lease := ck.conn; lease != nil { // or else it is in the try's slot
		l.tell(func(*reactor) { d.enlist(s, lease) })
	}
	d.noteOpened(s)
	return s.conn(), nil
}

// An innerSocket is the Owner of its socket. It passes the socket's reports on to
// whichever connection has the socket by the time that the reactor gets them.
type innerSocket struct {
	loop   *Loop
	socket *sock.Socket
	// earlier is the socket that the same Dial opened before this one.
	earlier *innerSocket
	// parkable is set to lease once it is known that the socket does not carry the link.
	parkable atomic.Pointer[Conn]

	// The rest is the reactor's. holder is the connection whose slot the socket is in, and
	// lease is set if that is a dedicated one.
	holder *connection
	lease  *Conn
	polled polledFD
	// underLink says that holder's link is a layer above the socket which does not show it.
	underLink bool
	// spoilt and err keep what Spoiled has reported, for the next holder.
	spoilt bool
	err    error
	// closeNow is set once the pool wants the socket closed.
	closeNow func()
}

func (s *innerSocket) Spoiled(err error)         { s.loop.tell(func(r *reactor) { r.innerSpoiled(s, err) }) }
func (s *innerSocket) Closed()                   { s.loop.tell(func(r *reactor) { r.innerClosed(s) }) }
func (s *innerSocket) Flushing()                 { s.loop.tell(func(r *reactor) { r.pool.Flushing(s.holder.pooled) }) }
func (s *innerSocket) Traffic()                  { s.loop.tell(func(r *reactor) { r.traffic(s.holder) }) }
func (s *innerSocket) Stopping() <-chan struct{} { return s.loop.stopping }

func (s *innerSocket) FlushPaused(paused bool) {
	s.loop.tell(func(r *reactor) { r.pool.FlushPaused(s.holder.pooled, paused) })
}

func (s *innerSocket) conn() net.Conn {
	c := &innerConn{s.socket, s}
	if s.socket.Datagram() {
		return datagramConn{c, s.socket}
	}
	return c
}

// An innerConn is what DialContext returns for an inner socket.
type innerConn struct {
	socketConn
	inner *innerSocket
}

// Close flushes a socket that has become an ordinary DialContext connection. Under a
// link, the pool has flushed before it closes the link.
func (c *innerConn) Close() error {
	if lease := c.inner.parkable.Load(); lease != nil {
		return (&dedicatedConn{lease, lease}).Close()
	}
	return c.socketConn.Close()
}

// Write fails after Close, though the socket stays open for the flush.
func (c *innerConn) Write(p []byte) (int, error) {
	if lease := c.inner.parkable.Load(); lease != nil && lease.state.Load()&leaseEnded != 0 {
		return 0, c.inner.socket.OpError("write", net.ErrClosed)
	}
	return c.socketConn.Write(p)
}

// Park does nothing under a link, where the link's leases say when the connection is in use.
func (c *innerConn) Park() {
	if lease := c.inner.parkable.Load(); lease != nil {
		lease.Park()
	}
}

func (c *innerConn) Unpark() bool {
	if lease := c.inner.parkable.Load(); lease != nil {
		return lease.Unpark()
	}
	return !c.inner.socket.Closed()
}

// innerSocketOf returns the inner socket that conn is, or nil.
func innerSocketOf(conn any) *innerSocket {
	if datagrams, ok := conn.(datagramConn); ok {
		conn = datagrams.dialledConn
	}
	if c, ok := conn.(*innerConn); ok {
		return c.inner
	}
	return nil
}

func (d *customDial) noteOpened(s *innerSocket) {
	for s.earlier = d.latest.Load(); !d.latest.CompareAndSwap(s.earlier, s); {
		s.earlier = d.latest.Load()
	}
}

// findCarrier sets d.carrier to the inner socket under the link, if there is one. A link that
// hides its socket is known by its local address, or else is taken to be on the newest.
func (d *customDial) findCarrier() {
	adopted := d.adoption.socket
	shown := innerSocketOf(adopted.Inner())
	for s := d.latest.Load(); s != nil; s = s.earlier {
		switch {
		case s == shown:
			d.carrier = s
		case adopted.HasDescriptor(), s.socket.Closed():
		case d.carrier == nil, sameAddr(d.adoption.link.wire().LocalAddr(), s.socket.LocalAddr()):
			d.carrier = s
		}
	}
}

func sameAddr(a, b net.Addr) bool { return a != nil && a.String() == b.String() }

// restOnCarrier makes the link one on the pool's own socket, as if a Handshake had made it.
// A Conn that hides the socket stays adopted, since it may read there in the background.
func (d *customDial) restOnCarrier() {
	link, s := &d.adoption.link, d.carrier.socket
	if link.Conn != nil && !d.adoption.socket.HasDescriptor() {
		return
	}
	if innerSocketOf(link.Conn) != nil {
		link.Conn = s
	}
	d.adoption.socket, link.wrapped = s, s.WrappedBy(link.Conn)
	if link.Session == nil {
		s.RejectTimeouts()
	}
	if s.TakeDeadline() {
		_ = s.SetDeadline(time.Time{}) // a closed socket is found out later
	}
	link.buffered = false
	link.checkBuffered(s)
}
