package libp2ppool

import (
	"context"
	"errors"
	"net/netip"
	"syscall"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/transport/tcpreuse"
	ma "github.com/multiformats/go-multiaddr"
	mafmt "github.com/multiformats/go-multiaddr-fmt"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/berth/berth/loop"
)

// A tcpTransport runs libp2p's upgrader as the handshake of the loop's own sockets.
type tcpTransport struct {
	loop      *loop.Loop
	manager   *manager
	upgrader  transport.Upgrader
	resources network.ResourceManager
	swarm     network.Dialer
}

var _ transport.DialUpdater = (*tcpTransport)(nil)

var tcpFormat = mafmt.And(mafmt.IP, mafmt.Base(ma.P_TCP))

func (t *tcpTransport) CanDial(addr ma.Multiaddr) bool { return tcpFormat.Matches(addr) }
func (t *tcpTransport) Protocols() []int               { return []int{ma.P_TCP} }
func (t *tcpTransport) Proxy() bool                    { return false }
func (t *tcpTransport) String() string                 { return "TCP" }

func (t *tcpTransport) Dial(ctx context.Context, addr ma.Multiaddr, id peer.ID) (transport.CapableConn, error) {
	return t.DialWithUpdates(ctx, addr, id, nil)
}

func (t *tcpTransport) DialWithUpdates(ctx context.Context, addr ma.Multiaddr, id peer.ID, updates chan<- transport.DialUpdate) (transport.CapableConn, error) {
	family, hostPort, err := manet.DialArgs(addr)
	if err != nil {
		return nil, err
	}
	remote, err := netip.ParseAddrPort(hostPort)
	if err != nil {
		return nil, err
	}
	simultaneous, isClient, _ := network.GetSimultaneousConnect(ctx)
	d := dial{transport: t, addr: addr, peer: id, updates: updates, asServer: simultaneous && !isClient}
	contact := loop.Contact{Class: class, Network: family, Addrs: []string{hostPort}, Handshake: d.handshake}

	// Dialling from the listener's port lets identify learn the address that a NAT gives it.
	local, listening := t.manager.listenerFor(t, remote.Addr())
	listening = listening && tcpreuse.ReuseportIsAvailable()
	if simultaneous {
		var end func()
		ctx, end = t.manager.beginPunch(ctx, id, remote, isClient)
		defer end()
		if listening {
			contact.Kind, contact.Server, contact.LocalAddr = loop.HolePunched, d.asServer, local.String()
		}
	} else if listening && t.manager.isLeaving(id) { // that connection may have the port
		contact.LocalAddr = netip.AddrPortFrom(sourceOf(local), 0).String()
	} else if listening {
		contact.LocalAddr = netip.AddrPortFrom(sourceOf(local), local.Port()).String()
	}

	t.manager.countDial(id, 1)
	defer t.manager.countDial(id, -1)
	lease, err := t.loop.ConnectNew(ctx, id.String(), contact)
	if listening && !simultaneous && ctx.Err() == nil && mayBePortClash(err) {
		contact.LocalAddr = netip.AddrPortFrom(sourceOf(local), 0).String()
		lease, err = t.loop.ConnectNew(ctx, id.String(), contact)
	}
	if err == nil {
		return t.join(lease), nil
	}
	if ctx.Err() == context.Canceled || lackedRoom(err) {
		// The swarm backs off from an address after any error but this very one.
		return nil, context.Canceled
	}
	return nil, err
}

// sourceOf returns the address to dial from. Off loopback, the routing table chooses.
func sourceOf(listener netip.AddrPort) netip.Addr {
	switch ip := listener.Addr(); {
	case ip.IsLoopback():
		return ip
	case ip.Is4():
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

// mayBePortClash reports whether a dial might have worked from another port. Two listeners'
// ports carry one connection, which may still be closing. And if both ends dial at once they
// get that one connection, on which both play the client and the handshake fails.
func mayBePortClash(err error) bool {
	if _, wrongPeer := errors.AsType[sec.ErrPeerIDMismatch](err); wrongPeer || errors.Is(err, network.ErrResourceLimitExceeded) {
		return false
	}
	failure, ok := errors.AsType[*loop.CheckoutError](err)
	return ok && !failure.Timeout() && (failure.Stage == loop.StageHandshake || errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EADDRNOTAVAIL))
}

// lackedRoom reports whether a dial failed because of the loop's limits, and not of its peer.
func lackedRoom(err error) bool {
	failure, ok := errors.AsType[*loop.CheckoutError](err)
	if !ok {
		return false
	}
	switch failure.Stage {
	case loop.StageConnect, loop.StagePunch, loop.StageHandshake:
		return failure.Overloaded || errors.Is(err, loop.ErrOverloaded)
	}
	return failure.Timeout() || errors.Is(err, loop.ErrOverloaded)
}

// A dial is what an outbound handshake needs to know.
type dial struct {
	transport *tcpTransport
	addr      ma.Multiaddr
	peer      peer.ID
	updates   chan<- transport.DialUpdate
	asServer  bool
}

func (d dial) handshake(ctx context.Context, link loop.Link) (loop.Link, error) {
	select {
	case d.updates <- transport.DialUpdate{Kind: transport.UpdateKindHandshakeProgressed, Addr: d.addr}:
	default:
	}
	raw, err := manet.WrapNetConn(link.Conn)
	if err != nil {
		return link, err
	}
	// The resource manager is asked only now, or dials that wait for a slot would use up its limits.
	scope, err := d.transport.resources.OpenConnection(network.DirOutbound, true, d.addr)
	if err != nil {
		return link, err
	}
	if err := scope.SetPeer(d.peer); err != nil {
		scope.Done()
		return link, err
	}
	role := network.DirOutbound
	if d.asServer {
		role = network.DirInbound
	}
	return d.transport.upgrade(ctx, link, raw, role, d.peer, scope)
}
