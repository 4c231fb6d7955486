package loop

import (
	"errors"
	"fmt"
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
	// acceptQueues holds those of the open listeners from ListenContext.
	acceptQueues []*acceptQueue
	// inboundHandshakes holds the accepted connections whose handshake is running.
	inboundHandshakes map[*connection]struct{}
}

func (r *reactor) startPorts() {
	r.ports, r.inboundHandshakes = ports.New(portsHost{r: r}), map[*connection]struct{}{}
}

func (r *reactor) listen(ln *Listener, local netpoll.Addr) (err error) {
	if r.draining || isClosed(r.drained) {
		return ErrClosed
	}
	if ln.port, err = r.ports.Listen(local, ln); err == nil {
		ln.addr = address.NetAddr(ln.port.Local, false)
		if ln.server != nil {
			r.acceptQueues = append(r.acceptQueues, ln.server)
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
	r.ports.CloseListeners()
	for len(r.acceptQueues) > 0 {
		r.closeQueue(r.acceptQueues[0])
	}
}

func (r *reactor) resumeAccepting() {
	r.unfinished, r.accepts = false, 0
	r.pool.SetArrivals(r.ports.Arrivals())
	r.settle()
}

// accept gives c the next connection of the listener whose turn it is.
func (r *reactor) accept(c *connection) {
	r.accepts++
	switch s, from, err := r.ports.Accept(); {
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
		if c.server = ln.server; c.server != nil {
			// A server interrupts its own reads with deadlines.
			c.socket.AllowTimeouts()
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
	err := h.r.register(&e, readyFunc(ready), interest)
	s.Token = e.token
	return err
}

func (h portsHost) Discard(s ports.Socket) { h.r.discard(polledFDOf(s)) }

func (h portsHost) SetArrivals(n int) {
	if h.r.unfinished = h.r.unfinished || h.r.accepts >= acceptsPerTick; h.r.unfinished {
		n = 0
	}
	h.r.pool.SetArrivals(n)
}

type readyFunc func()

func (f readyFunc) ready(*reactor, netpoll.Event) { f() }

func polledFDOf(s ports.Socket) polledFD { return polledFD{s.FD, s.Token, s.Local, s.Remote} }
