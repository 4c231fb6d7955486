package loop

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"

	"github.com/berth/berth/loop/internal/address"
	"github.com/berth/berth/netpoll"
	"github.com/berth/berth/pool"
)

// acceptsPerTick keeps a flood of connections from holding up the inbox.
const acceptsPerTick = 16

var errNothingToAccept = errors.New("the connection left the listener's queue")

type arrivals struct {
	ports []*port
	// queue holds the listeners that have a connection waiting, in turn.
	queue   []*port
	accepts int
}

func (p *port) ready(r *reactor, _ netpoll.Event) {
	r.acceptForPunches(p)
	r.updateQueue(p)
}

// hasArrival reports whether p's Listener has a connection waiting. While there
// are punches on the port, only what they have passed over counts.
func (p *port) hasArrival() bool {
	return p.listener != nil && (p.parked != nil || len(p.punches) == 0 && netpoll.Pending(p.fd))
}

func (r *reactor) updateQueue(p *port) {
	if waiting := p.hasArrival(); waiting && !p.queued {
		p.queued, r.queue = true, append(r.queue, p)
	} else if !waiting && p.queued {
		p.queued, r.queue = false, slices.DeleteFunc(r.queue, func(other *port) bool { return other == p })
	}
	if r.accepts >= acceptsPerTick {
		r.unfinished = true
	}
	r.pool.SetArrival(len(r.queue) > 0 && !r.unfinished)
}

func (r *reactor) resumeAccepting() {
	r.unfinished, r.accepts = false, 0
	r.pool.SetArrival(len(r.queue) > 0)
	r.settle()
}

// accept gives c the next connection of the listener whose turn it is.
func (r *reactor) accept(c *connection) {
	if len(r.queue) == 0 {
		r.pool.TryFailed(c.pooled, errNothingToAccept, pool.FaultPeer)
		return
	}
	p := r.queue[0]
	p.queued, r.queue = false, slices.Delete(r.queue, 0, 1)
	r.accepts++
	defer r.updateQueue(p)
	switch e, err := r.nextArrival(p); {
	case err == syscall.EAGAIN:
		r.pool.TryFailed(c.pooled, errNothingToAccept, pool.FaultPeer)
	case err != nil:
		// Whatever the cause, trying again at once would spin.
		r.pool.TryFailed(c.pooled, err, pool.FaultDescriptors)
	case r.takeSocket(c, e, false):
		name := e.remote.IP.String()
		if p.local.Path != "" {
			name = fmt.Sprintf("%s#%d", p.local.Path, c.pooled.ID())
		}
		r.shakeHands(c, Link{Peer: name, Server: true, Watch: true}, r.handshakeFor(p.listener.handshake))
	}
}

func (r *reactor) nextArrival(p *port) (e polledFD, err error) {
	if p.parked != nil {
		e, p.parked = *p.parked, nil
		r.acceptForPunches(p)
		return e, nil
	}
	if len(p.punches) > 0 {
		return e, syscall.EAGAIN
	}
	if e.fd, e.local, e.remote, err = netpoll.Accept(p.fd); err == nil && r.lostPunch(p, e) {
		r.discard(e)
		return e, syscall.EAGAIN
	}
	return e, err
}

// A port is a listening socket. A Listener and any number of punches share it.
type port struct {
	polledFD
	listener *Listener
	// queued says that it is in arrivals.queue.
	queued bool
	punchPort
}

func (r *reactor) listen(ln *Listener, local netpoll.Addr) error {
	if r.draining || isClosed(r.drained) {
		return ErrClosed
	}
	i := slices.IndexFunc(r.ports, func(p *port) bool { return p.local == local && p.listener == nil })
	if i >= 0 {
		ln.port = r.ports[i]
	} else {
		var err error
		if ln.port, err = r.openPort(local, false); err != nil {
			return err
		}
	}
	ln.port.listener, ln.addr = ln, address.NetAddr(ln.port.local, false)
	return nil
}

func (r *reactor) openPort(local netpoll.Addr, share bool) (*port, error) {
	p := &port{}
	var err error
	if p.fd, p.local, err = netpoll.Listen(local, share); err == nil {
		if err = r.register(&p.polledFD, p, netpoll.Readable); err != nil {
			r.closePort(p)
		}
	}
	if err != nil {
		addr := address.NetAddr(local, false)
		return nil, &net.OpError{Op: "listen", Net: addr.Network(), Addr: addr, Err: err}
	}
	r.ports = append(r.ports, p)
	return p, nil
}

func (r *reactor) closeListener(ln *Listener) {
	if p := ln.port; p != nil {
		ln.port, p.listener = nil, nil
		r.dropParked(p)
		r.tidyPort(p)
	}
}

func (r *reactor) closeListeners() {
	for _, p := range slices.Clone(r.ports) {
		if p.listener != nil {
			r.closeListener(p.listener)
		}
	}
}

// tidyPort runs when one of p's users has left.
func (r *reactor) tidyPort(p *port) {
	if p.listener == nil && len(p.punches) == 0 {
		r.closePort(p)
	}
	r.updateQueue(p)
}

func (r *reactor) closePort(p *port) {
	if path := p.local.Path; path != "" && path[0] != '@' {
		_ = syscall.Unlink(path) // someone else may have removed it
	}
	r.discard(p.polledFD)
	r.ports = slices.DeleteFunc(r.ports, func(other *port) bool { return other == p })
}
