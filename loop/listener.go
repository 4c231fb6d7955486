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
	// These are the reactor's. server is set by ListenContext.
	port   *ports.Listener
	server *acceptQueue
}

// Listen accepts TCP or Unix connections on c.LocalAddr, and runs c.Handshake, or
// else the loop's, on each for up to 10 seconds. They join the pool watched (see
// [Loop.Incoming]) and named by their remote address, unless the handshake changes
// that. An accept takes a free slot or evicts an idle connection, a punched one only
// if no direct one remains; while it can do neither, connections wait in the kernel's
// queue. A new connection is not evicted before its first lease or a second of silence.
//
// Of c's other fields only Network counts. ctx bounds only this call. Punches may
// use the listener's port.
func (l *Loop) Listen(ctx context.Context, c Contact) (*Listener, error) {
	local, err := listenAddr(c.Network, c.LocalAddr)
	if c.LocalAddr == "" {
		err = errors.New(`the contact has no LocalAddr; set one such as "127.0.0.1:0"`)
	}
	if err != nil {
		return nil, fmt.Errorf("berth: cannot listen: %w", err)
	}
	ln := &Listener{loop: l, handshake: c.Handshake}
	if err := ln.open(ctx, local); err != nil {
		return nil, err
	}
	return ln, nil
}

func listenAddr(network, addr string) (address.Endpoint, error) {
	if strings.HasPrefix(network, "udp") {
		return address.Endpoint{}, errors.New("UDP has no connections to accept; have both ends Connect, each with a LocalAddr")
	}
	return address.ParseLocal(network, addr)
}

func (ln *Listener) open(ctx context.Context, local address.Endpoint) error {
	return ln.loop.call(ctx, func(r *reactor) error { return r.listen(ln, local.SocketAddr()) })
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
