package loop

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop/internal/sock"
	"github.com/berth/berth/pool"
)

// An inner socket is one that a Contact.Dial opens through DialContext. It connects in the
// slot of the Dial's try or, while that is in use, as a dedicated connection. Which of them
// carries the Dial's link is known only when the Dial returns. See reactor_innersocket.go.

// dialling is the context key under which a Contact.Dial of this loop has its customDial.
type dialling struct{ *Loop }

// These are the reactor's answers to an innerConnect that it has not started.
var (
	errSlotInUse    = errors.New("the try's slot is in use")
	errDialReturned = errors.New("the Dial has returned")
)

// An innerConnect is a request for a socket in the try's slot.
type innerConnect struct {
	target *pool.Contact
	socket *innerSocket
	// slotFreed is called if the answer was errSlotInUse, once that no longer holds.
	slotFreed func()
	// answer gets nil once socket is connected.
	answer chan error
	// next is the number of the address to try next, and firstErr the failure of the first.
	next     int
	firstErr error
}

// dialInside is DialContext with the context of d. It fails with errDialReturned if that is too late.
func (l *Loop) dialInside(ctx context.Context, d *customDial, c Contact) (net.Conn, error) {
	for {
		s, again, err := l.connectInside(ctx, d, c)
		if err == nil {
			d.noteOpened(s)
			return s.conn(), nil
		}
		if !again {
			return nil, err
		}
	}
}

// connectInside reports again if the try's slot came free while it waited for another.
func (l *Loop) connectInside(ctx context.Context, d *customDial, c Contact) (s *innerSocket, again bool, err error) {
	target, err := newPlan(c, planBare)
	if err != nil {
		return nil, false, err
	}
	s = &innerSocket{loop: l}
	whileInUse, slotFreed := context.WithCancel(ctx)
	defer slotFreed()
	ic := &innerConnect{target: target, socket: s, slotFreed: slotFreed, answer: make(chan error, 1)}
	if err := l.call(ctx, func(r *reactor) error { return r.connectInner(d, ic) }); err == errSlotInUse {
		planOf(target).inner = s
		lease, err := l.checkOutDedicated(whileInUse, c.Addrs[0], target)
		if err == nil {
			l.tell(func(r *reactor) { r.enlistInner(d, s, lease) })
		}
		return s, errors.Is(err, context.Canceled) && ctx.Err() == nil, err
	} else if err != nil {
		return nil, false, err
	}
	select {
	case err = <-ic.answer:
	case <-ctx.Done():
		cause := refusal(c.Addrs[0], contextError(ctx))
		l.tell(func(r *reactor) { r.abortInner(d, ic, cause) })
		err = <-ic.answer // a loop that stops has ended the try, and so has answered
	}
	return s, false, err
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

func (s *innerSocket) Spoiled(err error) { s.loop.tell(func(r *reactor) { r.innerSpoiled(s, err) }) }
func (s *innerSocket) Closed()           { s.loop.tell(func(r *reactor) { r.innerClosed(s) }) }
func (s *innerSocket) Flushing()         { s.loop.tell(func(r *reactor) { r.pool.Flushing(s.holder.pooled) }) }
func (s *innerSocket) Traffic()          { s.loop.tell(func(r *reactor) { r.traffic(s.holder) }) }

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
