package loop

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/berth/berth/loop/internal/lookup"
	"github.com/berth/berth/loop/internal/sock"
	"github.com/berth/berth/netpoll"
	"github.com/berth/berth/pool"
)

// innerSockets is the reactor's side of the calls of DialContext that one Contact.Dial makes.
type innerSockets struct {
	// try is nil once the Dial has returned.
	try *connection
	// connecting is under way in the try's slot. The socket then becomes the try's inner.
	connecting *innerConnect
	// extra are in slots of their own, and onSlotFreed has a function for each that asked for one.
	extra       []*innerSocket
	onSlotFreed []func()
	// fault is what the connects so far would have cost a try, if all have failed alike.
	fault    pool.Fault
	connects int
}

// target returns what c's attempts connect to.
func (c *connection) target() *pool.Contact {
	if ic := c.innerConnect(); ic != nil {
		return ic.target
	}
	return c.pooled.Contact()
}

func (c *connection) innerConnect() *innerConnect {
	if c.trying == nil || c.dial == nil {
		return nil
	}
	return c.dial.inner.connecting
}

// connectInner starts ic in the slot of d's try, or says why it cannot.
func (r *reactor) connectInner(d *customDial, ic *innerConnect) error {
	switch c := d.inner.try; {
	case c == nil:
		return errDialReturned
	case c.closing:
		return context.Canceled
	case c.inner != nil || d.inner.connecting != nil:
		d.inner.onSlotFreed = append(d.inner.onSlotFreed, ic.slotFreed)
		return errSlotInUse
	}
	d.inner.connecting = ic
	if !ic.target.Endpoints[0].NeedsLookup() {
		r.nextInnerAddr(d.inner.try)
	} else {
		r.lookUpInner(d, ic)
	}
	return nil
}

func (r *reactor) lookUpInner(d *customDial, ic *innerConnect) {
	ctx, cancel := r.contextUntil(d.inner.try.pooled.Deadline())
	stop := context.AfterFunc(d.ctx, cancel)
	lookups, target, name := r.lookups, *ic.target, ic.target.Endpoints[0]
	var ips []netip.Addr
	r.spawn(helper{
		name: "a name look-up",
		work: func() (err error) {
			defer cancel()
			defer stop()
			if ips, err = lookups.Host(ctx, target.Family, name.Host); lookup.IsUnknownHost(err) {
				return Permanent(err)
			}
			return err
		},
		then: func(f failure) {
			if d.inner.connecting != ic {
				return
			}
			if f.err != nil {
				d.inner.finish(f)
				return
			}
			var found []pool.Endpoint
			for _, name.IP = range ips {
				found = append(found, name)
			}
			target.Endpoints, ic.target = found, &target
			r.nextInnerAddr(d.inner.try)
		},
	})
}

func (r *reactor) nextInnerAddr(c *connection) {
	ic := c.innerConnect()
	ic.next++
	r.startAttempt(c, ic.next-1)
}

func (r *reactor) innerAddrFailed(c *connection, f failure) {
	ic := c.innerConnect()
	if ic.firstErr = cmp.Or(ic.firstErr, f.err); ic.next < len(ic.target.Endpoints) {
		r.nextInnerAddr(c)
	} else {
		c.dial.inner.finish(failure{ic.firstErr, f.fault})
	}
}

// innerConnected gives the winner of c's attempts to the DialContext that waits.
func (r *reactor) innerConnected(c *connection, e polledFD) {
	ic := c.innerConnect()
	c.inner = ic.socket
	r.openInner(c.inner, c, e, ic.target.Datagram)
	c.dial.inner.finish(failure{})
}

func (r *reactor) openInner(s *innerSocket, holder *connection, e polledFD, datagram bool) {
	s.holder, s.polled, s.socket = holder, e, sock.New(e.fd, e.local, e.remote, datagram, s)
	s.socket.Tune(r.keepAlive)
	s.socket.AllowTimeouts() // until it is known whether the link has a Session
}

// finish answers the connect that is under way.
func (in *innerSockets) finish(f failure) {
	if in.connects++; in.connects > 1 && f.fault != in.fault {
		f.fault = pool.FaultPeer
	}
	in.connecting.answer <- f.err
	if in.connecting, in.fault = nil, f.fault; f.err != nil {
		in.slotFreed()
	}
}

func (in *innerSockets) slotFreed() {
	for _, tell := range in.onSlotFreed {
		tell()
	}
	in.onSlotFreed = nil
}

// abortInner fails ic with cause, if it is still under way.
func (r *reactor) abortInner(d *customDial, ic *innerConnect, cause error) {
	if ic != nil && d.inner.connecting == ic {
		r.endAttempts(d.inner.try)
		d.inner.finish(failure{err: cause})
	}
}

// enlistInner notes a socket that has a slot of its own.
func (r *reactor) enlistInner(d *customDial, s *innerSocket, lease *Conn) {
	if s.lease = lease; d.inner.try == nil {
		s.parkable.Store(lease)
	} else {
		d.inner.extra, d.inner.fault = append(d.inner.extra, s), pool.FaultPeer
	}
}

// endInner runs when d's Dial has returned. Sockets that are still to come are plain ones.
func (r *reactor) endInner(d *customDial) {
	d.inner.onSlotFreed = nil
	r.abortInner(d, d.inner.connecting, errDialReturned)
	d.inner.try = nil
}

// letExtrasGo leaves the sockets in slots of their own to whoever has them.
func (in *innerSockets) letExtrasGo() {
	for _, s := range in.extra {
		s.parkable.Store(s.lease)
	}
	in.extra = nil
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
	d.inner.extra = slices.DeleteFunc(d.inner.extra, func(extra *innerSocket) bool { return extra == s })
	c.inner, s.holder, s.lease = s, c, nil
	if other == nil {
		r.discardLease(lease)
		dedicated.socket = nil
		return
	}
	other.holder, other.lease, d.inner.extra = dedicated, lease, append(d.inner.extra, other)
	_ = r.watchInner(other) // it then learns of a hang-up only by reading, as its holder does anyway
	dedicated.socket, dedicated.wire, dedicated.token = other.socket, other.socket, other.polled.token
}

// watchInner sends the hang-up of s to its holder.
func (r *reactor) watchInner(s *innerSocket) (err error) {
	err = net.ErrClosed
	s.socket.Control(func(int) { err = r.poller.register(&s.polled, s.holder, netpoll.Hangup) })
	return err
}

func (r *reactor) discardLease(lease *Conn) {
	lease.state.Or(leaseEnded | leaseDiscarded)
	lease.handle(r)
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
	case c.trying != nil:
		c.dial.inner.slotFreed()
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
