package loop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"

	"github.com/berth/berth/netpoll"
)

// Listener accepts connections into the pool. Make one with [Loop.Listen].
type Listener struct {
	loop      *Loop
	addr      net.Addr
	handshake Handshake
	// port is the reactor's, and nil once the listener is closed.
	port *port
}

// Listen accepts TCP or Unix connections on c.LocalAddr, and runs c.Handshake, or
// else the loop's, on each for up to 10 seconds. They join the pool watched (see
// [Loop.Incoming]) and named by their remote address, unless the handshake changes
// that. An accept takes a free slot or evicts an idle direct connection; while it
// can do neither, connections wait in the kernel's queue.
//
// Of c's other fields only Network counts. ctx bounds only this call. Punches may
// use the listener's port.
func (l *Loop) Listen(ctx context.Context, c Contact) (*Listener, error) {
	local, err := parseLocalAddr(c.Network, c.LocalAddr)
	switch {
	case c.LocalAddr == "":
		err = errors.New(`the contact has no LocalAddr; set one such as "127.0.0.1:0"`)
	case strings.HasPrefix(c.Network, "udp"):
		err = errors.New("UDP has no connections to accept; have both ends Connect, each with a LocalAddr")
	}
	if err != nil {
		return nil, fmt.Errorf("berth: cannot listen: %w", err)
	}
	ln := &Listener{loop: l, handshake: c.Handshake}
	if err := l.call(ctx, func(r *reactor) error { return r.listen(ln, local.socketAddr()) }); err != nil {
		return nil, err
	}
	return ln, nil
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

// A port is a listening socket. A Listener and any number of punches share it.
type port struct {
	established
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
	ln.port.listener, ln.addr = ln, netAddr(ln.port.local, false)
	return nil
}

func (r *reactor) openPort(local netpoll.Addr, share bool) (*port, error) {
	p := &port{}
	var err error
	if p.fd, p.local, err = netpoll.Listen(local, share); err == nil {
		if err = r.register(&p.established, p, netpoll.Readable); err != nil {
			r.closePort(p)
		}
	}
	if err != nil {
		addr := netAddr(local, false)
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
	r.discard(p.established)
	r.ports = slices.DeleteFunc(r.ports, func(other *port) bool { return other == p })
}
