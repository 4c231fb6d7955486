package loop

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berth/berth/loop/internal/address"
	"github.com/berth/berth/loop/internal/ports"
	"github.com/berth/berth/netpoll"
	"github.com/berth/berth/pool"
)

// acceptsPerTick keeps a flood of connections from holding up the inbox.
const acceptsPerTick = 16

var errNothingToAccept = errors.New("the connection left the listener's queue")

type arrivals struct {
	ports   *ports.Set
	accepts int
	// queues holds those of the open listeners from ListenContext.
	queues []*acceptQueue
	// inHandshake holds the accepted connections whose handshake is running.
	inHandshake map[*connection]struct{}
}

func (r *reactor) startPorts() {
	r.arrivals.ports, r.arrivals.inHandshake = ports.New(portsHost{r: r}), map[*connection]struct{}{}
}

func (r *reactor) listen(ln *Listener, local netpoll.Addr) (err error) {
	if r.draining || isClosed(r.loop.drained) {
		return ErrClosed
	}
	if ln.port, err = r.arrivals.ports.Listen(local, ln); err == nil {
		ln.addr = address.NetAddr(ln.port.Local, false)
		if ln.server != nil {
			r.pool.DeclareClass(pool.InboundClass)
			r.arrivals.queues = append(r.arrivals.queues, ln.server)
		}
	}
	return err
}

func (r *reactor) closeListener(ln *Listener) {
	ln.port.Close()
	if ln.server != nil {
		r.closeQueue(ln.server)
	}
}

func (r *reactor) closeListeners() {
	r.arrivals.ports.CloseListeners()
	for len(r.arrivals.queues) > 0 {
		r.closeQueue(r.arrivals.queues[0])
	}
}

func (r *reactor) resumeAccepting() {
	r.unfinished, r.arrivals.accepts = false, 0
	r.pool.SetArrivals(r.arrivals.ports.Arrivals())
	r.settle()
}

// publishCrowding lets the connections of ListenContext see whether slots are short.
func (r *reactor) publishCrowding() {
	for _, q := range r.arrivals.queues {
		if until := int64(r.pool.CrowdedUntil()); until != q.crowdedUntil.Load() {
			q.crowdedUntil.Store(until)
		}
	}
}

// accept gives c the next connection of the listener whose turn it is.
func (r *reactor) accept(c *connection) {
	r.arrivals.accepts++
	switch s, from, err := r.arrivals.ports.Accept(); {
	case err == syscall.EAGAIN:
		r.pool.TryFailed(c.pooled, errNothingToAccept, pool.FaultPeer)
	case err != nil:
		// Whatever the cause, trying again at once would spin.
		r.pool.TryFailed(c.pooled, err, pool.FaultDescriptors)
	case r.takeSocket(c, polledFDOf(s), false):
		ln, name := from.Owner.(*Listener), s.Remote.IP.String()
		if from.Local.Path != "" {
			name = fmt.Sprintf("%s#%d", from.Local.Path, c.pooled.ID())
		}
		if c.listener = ln; ln.server != nil {
			// A server interrupts its own reads with deadlines.
			c.socket.AllowTimeouts()
			c.pooled.SetRoundTrip(netpoll.RoundTrip(s.FD))
			r.shakeHands(c, Link{Peer: name, Server: true}, nil)
		} else {
			r.shakeHands(c, Link{Peer: name, Server: true, Watch: true}, r.handshakeFor(ln.handshake))
		}
	}
}

// A portsHost is the reactor as package ports sees it.
type portsHost struct {
	ports.System
	r *reactor
}

func (h portsHost) Now() time.Duration { return h.r.now }

func (h portsHost) Watch(s *ports.Socket, interest netpoll.Interest, ready func()) error {
	e := polledFDOf(*s)
	err := h.r.poller.register(&e, readyFunc(ready), interest)
	s.Token = e.token
	return err
}

func (h portsHost) Discard(s ports.Socket) { h.r.poller.discard(polledFDOf(s)) }

func (h portsHost) SetArrivals(n int) {
	if h.r.unfinished = h.r.unfinished || h.r.arrivals.accepts >= acceptsPerTick; h.r.unfinished {
		n = 0
	}
	h.r.pool.SetArrivals(n)
}

type readyFunc func()

func (f readyFunc) ready(*reactor, netpoll.Event) { f() }

func polledFDOf(s ports.Socket) polledFD { return polledFD{s.FD, s.Token, s.Local, s.Remote} }

// An acceptQueue matches the connections of a ListenContext with calls of Accept.
// It is the reactor's, but for crowdedUntil. At most one of its slices is not empty.
type acceptQueue struct {
	leases []*Conn
	calls  []*acceptCall
	closed bool
	// crowdedUntil is a flag that expires, so that an idle loop need not wake to clear it.
	crowdedUntil atomic.Int64
}

// An acceptCall is answered with no lease once its listener is closed.
type acceptCall struct {
	queue    *acceptQueue
	lease    *Conn
	answered chan struct{}
}

func (call *acceptCall) handle(*reactor) {
	q := call.queue
	q.calls = append(q.calls, call)
	q.match()
}

func (q *acceptQueue) add(lease *Conn) {
	q.leases = append(q.leases, lease)
	q.match()
}

func (q *acceptQueue) match() {
	for len(q.calls) > 0 && (len(q.leases) > 0 || q.closed) {
		call := q.calls[0]
		q.calls = slices.Delete(q.calls, 0, 1)
		if !q.closed {
			call.lease, q.leases[0], q.leases = q.leases[0], nil, q.leases[1:]
		}
		call.answered <- struct{}{}
	}
}

// closeQueue fails the calls of Accept, and closes the connections that none has taken.
func (r *reactor) closeQueue(q *acceptQueue) {
	q.closed = true
	q.crowdedUntil.Store(0)
	q.match()
	for _, lease := range q.leases {
		r.discardLease(lease)
	}
	q.leases = nil
	r.arrivals.queues = slices.DeleteFunc(r.arrivals.queues, func(other *acceptQueue) bool { return other == q })
}

// deliverLease gives the application a lease that it did not ask for.
func (r *reactor) deliverLease(c *connection, lease *Conn) {
	if ln := c.listener; ln != nil && ln.server != nil {
		ln.server.add(lease)
	} else {
		r.loop.incoming <- lease // Deliver was told how much room there is
	}
}
