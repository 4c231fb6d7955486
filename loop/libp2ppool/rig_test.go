package libp2ppool_test

import (
	"io"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/libp2ppool"
)

const (
	loopback     = "/ip4/127.0.0.1/tcp/0"
	echoProtocol = "/test/echo"
	patience     = 30 * time.Second
)

var stockTCP = libp2p.Transport(tcp.NewTCPTransport)

// newHostAt returns a host that echoes. It reaches nothing that the test does not name.
func newHostAt(tb testing.TB, addr string, opts ...libp2p.Option) host.Host {
	tb.Helper()
	h, err := libp2p.New(append(opts, libp2p.ListenAddrStrings(addr), libp2p.DisableMetrics())...)
	looptest.Check(tb, err)
	tb.Cleanup(func() { h.Close() })
	h.SetStreamHandler(echoProtocol, func(s network.Stream) {
		defer s.Close()
		io.CopyBuffer(s, s, make([]byte, 1024))
	})
	return h
}

func newStockHost(tb testing.TB, opts ...libp2p.Option) host.Host {
	return newHostAt(tb, loopback, append(opts, stockTCP)...)
}

// A pooledHost is a host on a loop of its own.
type pooledHost struct {
	host.Host
	loop *loop.Loop
}

func newPooledHost(tb testing.TB, maxConnections int, opts ...libp2p.Option) pooledHost {
	return newHostOn(tb, looptest.Start(tb, looptest.Capped(maxConnections)), opts...)
}

func newHostOn(tb testing.TB, l *loop.Loop, opts ...libp2p.Option) pooledHost {
	return pooledHost{newHostAt(tb, loopback, append(opts, libp2ppool.Option(l))...), l}
}

func (h pooledHost) awaitIdle(tb testing.TB, conns int) {
	tb.Helper()
	looptest.Until(tb, "the connections are idle", func() bool {
		s := looptest.Stats(tb, h.loop)
		return s.Idle == conns && s.Open == conns
	})
}

func infoOf(h host.Host) peer.AddrInfo { return peer.AddrInfo{ID: h.ID(), Addrs: h.Addrs()} }

func swarmOf(h host.Host) *swarm.Swarm { return h.Network().(*swarm.Swarm) }

func transportOf(h host.Host) transport.Transport {
	return swarmOf(h).TransportForListening(ma.StringCast(loopback))
}

func connected(a, b host.Host) bool { return a.Network().Connectedness(b.ID()) == network.Connected }

func connect(tb testing.TB, from, to host.Host) {
	tb.Helper()
	looptest.Check(tb, from.Connect(looptest.Within(tb, patience), infoOf(to)))
}

// openEcho returns a stream that has carried one byte each way.
func openEcho(tb testing.TB, from, to host.Host) network.Stream {
	tb.Helper()
	s, err := from.NewStream(looptest.Within(tb, patience), to.ID(), echoProtocol)
	looptest.Check(tb, err)
	roundTrip(tb, s)
	return s
}

func roundTrip(tb testing.TB, s network.Stream) {
	tb.Helper()
	word := []byte{'x'}
	_, err := s.Write(word)
	if err == nil {
		_, err = io.ReadFull(s, word)
	}
	looptest.Check(tb, err)
}
