package libp2ppool

import (
	"bytes"
	"context"
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/berth/berth/loop"
)

// In DCUtR two peers that share a relayed connection dial each other at once, one as the
// handshake's client and one as its server. If the other end's dial gets through before this
// end has started, the listener accepts it. So this file finds out, for an accepted connection,
// that it is a punch and which part this end must play.

// clientPunchWait is how long a caller that plays the server waits for this end's punch to start.
const clientPunchWait = 2 * time.Second

// A punch is a simultaneous dial in progress.
type punch struct {
	peer     peer.ID
	remote   netip.AddrPort
	isClient bool
	cancel   context.CancelFunc
}

// A serverArrival is an accepted connection whose other end plays the server.
type serverArrival struct {
	remote netip.AddrPort
	// claimed gets the peer of the punch that it belongs to.
	claimed chan peer.ID
}

// punches is part of the manager's state.
type punches struct {
	running  []*punch
	arrivals []*serverArrival
}

func (ps *punches) aimAt(id peer.ID) bool {
	return slices.ContainsFunc(ps.running, func(p *punch) bool { return p.peer == id })
}

func (ps *punches) cancel(id peer.ID) {
	for _, p := range ps.running {
		if p.peer == id {
			p.cancel()
		}
	}
}

// match gives arrivals to the punches that play the client. A NAT may have changed the port,
// so failing the exact address, the same host will do. The handshake checks the peer's ID.
func (ps *punches) match() {
	for _, exact := range [...]bool{true, false} {
		ps.arrivals = slices.DeleteFunc(ps.arrivals, func(a *serverArrival) bool {
			for _, p := range ps.running {
				if p.isClient && (p.remote == a.remote || !exact && p.remote.Addr() == a.remote.Addr()) {
					a.claimed <- p.peer
					return true
				}
			}
			return false
		})
	}
}

// beginPunch returns a context that is cancelled once the swarm has accepted a connection
// from the peer. The swarm then answers the dial with that one.
func (m *manager) beginPunch(ctx context.Context, id peer.ID, remote netip.AddrPort, isClient bool) (_ context.Context, end func()) {
	ctx, cancel := context.WithCancel(ctx)
	started := &punch{id, remote, isClient, cancel}
	m.withPeer(id, func(p *peerState) {
		m.punches.running = append(m.punches.running, started)
		m.punches.match()
		for _, c := range p.pooled {
			c.handle.SetKind(loop.HolePunched) // it came in since DCUtR looked for a direct connection
		}
		if slices.ContainsFunc(p.inSwarm, isAccepted) {
			cancel()
		}
	})
	return ctx, func() {
		cancel()
		m.do(func() { m.punches.running = without(m.punches.running, started) })
	}
}

func isRelayed(c network.Conn) bool {
	_, err := c.RemoteMultiaddr().ValueForProtocol(ma.P_CIRCUIT)
	return err == nil
}

func isAccepted(c network.Conn) bool {
	return c.Stat().Direction == network.DirInbound && !isRelayed(c)
}

// chooseRole says which part this end plays on an accepted connection, and as the client with
// whom. It sends nothing, so the loop may still give the socket to a punch. A client opens with
// the multistream header and a proposal. A server sends the header alone, and waits.
func (m *manager) chooseRole(raw manet.Conn) (_ manet.Conn, role network.Direction, id peer.ID, err error) {
	first := make([]byte, len(header)+1)
	n, err := raw.Read(first)
	if err != nil {
		return nil, 0, "", err
	}
	c := &rewound{Conn: raw, unread: bytes.NewReader(first[:n])}
	if string(first[:n]) != header {
		return c, network.DirInbound, "", nil
	}

	arrival := &serverArrival{remote: addrPortOf(raw.RemoteAddr()), claimed: make(chan peer.ID, 1)}
	m.do(func() {
		m.punches.arrivals = append(m.punches.arrivals, arrival)
		m.punches.match()
	})
	defer m.do(func() { m.punches.arrivals = without(m.punches.arrivals, arrival) })
	next := readAhead(raw)
	c.unread = io.MultiReader(c.unread, next)
	select {
	case id = <-arrival.claimed:
		return c, network.DirOutbound, id, nil
	case <-next.done: // a client after all, or a hang-up
	case <-time.After(clientPunchWait): // perhaps a client that wants this end's header first
	}
	return c, network.DirInbound, "", nil
}

// A rewound connection gives back what was read from it before.
type rewound struct {
	manet.Conn
	unread io.Reader
}

func (c *rewound) Read(p []byte) (int, error) {
	if c.unread != nil {
		if n, err := c.unread.Read(p); err != io.EOF {
			return n, err
		}
		c.unread = nil
	}
	return c.Conn.Read(p)
}

// A nextByte is a read of one byte that runs in the background.
type nextByte struct {
	done chan struct{}
	got  bytes.Buffer
}

func readAhead(r io.Reader) *nextByte {
	next := &nextByte{done: make(chan struct{})}
	go func() {
		defer close(next.done)
		_, _ = io.CopyN(&next.got, r, 1) // the next Read of the connection fails too
	}()
	return next
}

func (next *nextByte) Read(p []byte) (int, error) {
	<-next.done
	return next.got.Read(p)
}
