package loop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/berth/berth/loop/internal/address"
	"github.com/berth/berth/loop/internal/ports"
)

// Listener accepts connections into the pool. Make one with [Loop.Listen].
type Listener struct {
	loop      *Loop
	addr      net.Addr
	handshake Handshake
	// port is the reactor's.
	port *ports.Listener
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
	local, err := address.ParseLocal(c.Network, c.LocalAddr)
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
	if err := l.call(ctx, func(r *reactor) error { return r.listen(ln, local.SocketAddr()) }); err != nil {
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
