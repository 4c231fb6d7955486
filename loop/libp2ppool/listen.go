package libp2ppool

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/libp2p/go-libp2p/core/transport"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/berth/berth/loop"
)

type listener struct {
	transport *tcpTransport
	port      *loop.Listener
	addr      ma.Multiaddr
	ready     chan *conn
	// open ends with Close.
	open      context.Context
	setClosed context.CancelFunc
}

func (t *tcpTransport) Listen(addr ma.Multiaddr) (transport.Listener, error) {
	if !t.CanDial(addr) {
		return nil, fmt.Errorf("libp2ppool: cannot listen on %s, which is not an IP address and a TCP port", addr)
	}
	family, hostPort, err := manet.DialArgs(addr)
	if err != nil {
		return nil, err
	}
	ln := &listener{transport: t, ready: make(chan *conn)}
	ln.open, ln.setClosed = context.WithCancel(context.Background())
	ln.port, err = t.loop.Listen(ln.open, loop.Contact{Class: class, Network: family, LocalAddr: hostPort, Handshake: ln.handshake})
	if err != nil {
		return nil, err
	}
	if ln.addr, err = manet.FromNetAddr(ln.Addr()); err != nil {
		ln.Close()
		return nil, err
	}
	t.manager.addListener(ln)
	return ln, nil
}

func (ln *listener) Addr() net.Addr          { return ln.port.Addr() }
func (ln *listener) Multiaddr() ma.Multiaddr { return ln.addr }

func (ln *listener) Close() error {
	ln.setClosed()
	ln.transport.manager.removeListener(ln)
	return ln.port.Close()
}

func (ln *listener) Accept() (transport.CapableConn, error) {
	select {
	case c := <-ln.ready:
		return c, nil
	case <-ln.open.Done():
	case <-ln.transport.loop.Done():
	}
	return nil, transport.ErrListenerClosed
}

var errRefused = errors.New("libp2ppool: the gater or the resource manager refused the connection")

func (ln *listener) handshake(ctx context.Context, link loop.Link) (loop.Link, error) {
	t := ln.transport
	socket := link.Conn
	defer context.AfterFunc(ln.open, func() { socket.Close() })()
	raw, err := manet.WrapNetConn(socket)
	if err != nil {
		return link, err
	}
	raw, scope, err := t.upgrader.GateMaListener(&oneArrival{conn: raw}).Accept()
	if err != nil {
		return link, err
	}
	raw, role, id, err := t.manager.chooseRole(raw)
	if err != nil {
		scope.Done()
		return link, err
	}
	if link, err = t.upgrade(ctx, link, raw, role, id, scope); err != nil {
		return link, err
	}
	firstLease := make(chan *loop.Conn, 1)
	link.FirstLease = firstLease
	go ln.handOver(link.Value.(*conn), firstLease)
	return link, nil
}

// handOver gives c to Accept once the pool has taken it in.
func (ln *listener) handOver(c *conn, firstLease <-chan *loop.Conn) {
	select {
	case lease := <-firstLease:
		ln.transport.join(lease)
	case <-c.open.Done():
		select {
		case lease := <-firstLease:
			lease.Release()
		default:
		}
		return
	}
	select {
	case ln.ready <- c:
	case <-c.open.Done():
	case <-ln.open.Done():
		c.Close()
	}
}

// A oneArrival shows the upgrader one connection as if a listener had accepted it, which is
// the only way to have it ask its gater.
type oneArrival struct {
	manet.Listener
	conn manet.Conn
}

func (a *oneArrival) Accept() (conn manet.Conn, err error) {
	if conn, a.conn = a.conn, nil; conn == nil {
		return nil, errRefused
	}
	return conn, nil
}

func addrPortOf(addr net.Addr) netip.AddrPort {
	a := addr.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
}
