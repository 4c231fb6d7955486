package loop

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/berth/berth/loop/internal/sock"
	"github.com/berth/berth/netpoll"
	"github.com/berth/berth/pool"
)

// connectedInside gives the winner of c's attempts to the DialContext that waits for it.
func (r *reactor) connectedInside(c *connection, target *pool.Contact, addr int, e polledFD) {
	w := r.pool.ConnectedInside(c.pooled, target, addr)
	if w == nil {
		r.poller.discard(e)
		return
	}
	c.inner = planOf(target).inner
	r.openInner(c.inner, c, e, target.Datagram)
	w.Data.(*checkout).answer(r, nil, nil)
}

func (r *reactor) openInner(s *innerSocket, holder *connection, e polledFD, datagram bool) {
	s.holder, s.polled, s.socket = holder, e, sock.New(e.fd, e.local, e.remote, datagram, s)
	s.socket.Tune(r.keepAlive)
	s.socket.AllowTimeouts() // until it is known whether the link has a Session
}

// enlist notes a socket that has a slot of its own.
func (d *customDial) enlist(s *innerSocket, lease *Conn) {
	if s.lease, d.extra = lease, append(d.extra, s); d.settled {
		d.letExtrasGo()
	}
}

// letExtrasGo leaves the sockets in slots of their own to whoever has them.
func (d *customDial) letExtrasGo() {
	for _, s := range d.extra {
		s.parkable.Store(s.lease)
	}
	d.extra, d.settled = nil, true
}

// takeDialled gives c the socket of the link that d has made.
func (r *reactor) takeDialled(c *connection, d *customDial) (err error) {
	s := d.carrier
	if s == nil {
		return r.takeAdopted(c, d.adoption.socket)
	}
	if s.socket.Closed() || s.holder.closing {
		return net.ErrClosed
	}
	if s != c.inner {
		r.tradeSlots(c, d, s)
	}
	if err := r.watchInner(s); err != nil {
		return err
	}
	if s.underLink = d.adoption.socket != s.socket; s.underLink {
		d.adoption.socket.RestOn(s.socket)
		return r.takeAdopted(c, d.adoption.socket)
	}
	c.socket, c.token, c.inner = s.socket, s.polled.token, nil
	if s.spoilt {
		r.spoiled(c, s.err)
	}
	return nil
}

// tradeSlots moves s from a slot of its own into that of c's try. Any socket that was there
// takes its place, and otherwise its slot is freed.
func (r *reactor) tradeSlots(c *connection, d *customDial, s *innerSocket) {
	other, dedicated, lease := c.inner, s.holder, s.lease
	d.extra = slices.DeleteFunc(d.extra, func(extra *innerSocket) bool { return extra == s })
	c.inner, s.holder, s.lease = s, c, nil
	if other == nil {
		r.discardLease(lease)
		dedicated.socket = nil
		return
	}
	other.holder, other.lease, d.extra = dedicated, lease, append(d.extra, other)
	_ = r.watchInner(other) // it then learns of a hang-up only by reading, as its holder does anyway
	dedicated.socket, dedicated.wire, dedicated.token = other.socket, other.socket, other.polled.token
}

// watchInner sends the hang-up of s to its holder.
func (r *reactor) watchInner(s *innerSocket) (err error) {
	err = net.ErrClosed
	s.socket.Control(func(int) { err = r.poller.register(&s.polled, s.holder, netpoll.Hangup) })
	return err
}

func (r *reactor) innerSpoiled(s *innerSocket, err error) {
	if s.spoilt, s.err = true, err; s.holder.socket == s.socket || s.underLink {
		r.spoiled(s.holder, err)
	}
}

func (r *reactor) innerClosed(s *innerSocket) {
	c := s.holder
	if c.inner != s {
		if s.lease != nil {
			r.discardLease(s.lease)
		}
		r.descriptorClosed(c)
		return
	}
	c.inner = nil
	delete(r.poller.targets, s.polled.token)
	switch {
	case c.closing:
		r.freeIfGone(c)
	case s.underLink:
		r.socketClosed(c)
	default:
		r.pool.ClosedInside(c.pooled)
	}
}

// loginGrace is how long a Dial whose try has ended may go on using its socket. Servers
// hold a login that is cut off against the client's host.
const loginGrace = time.Second

// closeInner closes a socket once nothing else is left of the closing connection whose slot
// it is in, or after loginGrace.
func (r *reactor) closeInner(s *innerSocket) {
	if s.closeNow == nil {
		grace, closeNow := context.WithTimeout(context.Background(), loginGrace)
		s.closeNow = closeNow
		r.spawn(helper{work: func() error {
			defer closeNow()
			select {
			case <-grace.Done():
			case <-s.loop.stopping:
			}
			_ = s.socket.Close() // its user may have been quicker
			return nil
		}})
	}
	if s.holder.holds == 0 {
		s.closeNow()
	}
}
