package libp2ppool_test

import (
	"context"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	dhtpb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/berth/berth/loop/internal/looptest"
)

func newDHT(tb testing.TB, h host.Host, opts ...dht.Option) *dht.IpfsDHT {
	d := looptest.Must(dht.New(h, append(opts, dht.Mode(dht.ModeServer), dht.ProtocolPrefix("/berth"), dht.BootstrapPeers(), dht.DisableAutoRefresh())...))
	tb.Cleanup(func() { d.Close() })
	return d
}

// A dialGater calls its function before each dial.
type dialGater struct {
	gater
	before func(peer.ID)
}

func (g *dialGater) InterceptPeerDial(id peer.ID) bool { g.before(id); return true }

func TestDHTRequestSurvivesLateNewsOfAnEviction(t *testing.T) {
	g := new(dialGater)
	h, other := newPooledHost(t, 2, libp2p.ConnectionGater(g)), newStockHost(t)
	d := newDHT(t, h)
	newDHT(t, other)
	h.Peerstore().AddAddrs(other.ID(), other.Addrs(), time.Hour)
	changes := looptest.Must(h.EventBus().Subscribe(new(event.EvtPeerConnectednessChanged)))
	defer changes.Close()
	news := looptest.Must(h.EventBus().Emitter(new(event.EvtPeerConnectednessChanged)))
	defer news.Close()
	g.before = func(id peer.ID) {
		news.Emit(event.EvtPeerConnectednessChanged{Peer: id, Connectedness: network.NotConnected})
		looptest.Receive(t, changes.Out()) // other subscribers hear at once
	}
	looptest.Check(t, d.Ping(t.Context(), other.ID()))
}

func TestDHTStreamIsBusyOnlyWhileAnAnswerIsOwed(t *testing.T) {
	t.Parallel()
	asker, h := newPooledHost(t, 2), newPooledHost(t, 2)
	asked, answer := make(chan struct{}), make(chan struct{})
	newDHT(t, h, dht.OnRequestHook(func(_ context.Context, _ network.Stream, m *dhtpb.Message) {
		if m.GetType() == dhtpb.Message_PING {
			close(asked)
			<-answer
		}
	}))
	d := newDHT(t, asker)
	connect(t, asker, h)
	pinged := make(chan error, 1)
	go func() { pinged <- d.Ping(t.Context(), h.ID()) }()
	looptest.Receive(t, asked)
	time.Sleep(2500 * time.Millisecond) // longer than any pause
	for _, end := range []pooledHost{asker, h} {
		looptest.Equal(t, "idle connections", looptest.Stats(t, end.loop).Idle, 0)
	}
	close(answer)
	looptest.Check(t, looptest.Receive(t, pinged))
	messenger := looptest.Must(dhtpb.NewProtocolMessenger(d.MessageSender()))
	looptest.Check(t, messenger.PutProviderAddrs(t.Context(), h.ID(), []byte("gets no answer"), infoOf(asker)))
	asker.awaitIdle(t, 1)
	h.awaitIdle(t, 1)
}
