package libp2ppool_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/libp2ppool"
)

// rowOf returns what the live page shows of other.
func (h pooledHost) rowOf(t *testing.T, other host.Host) (row loop.PeerSnapshot) {
	t.Helper()
	for _, p := range looptest.Must(h.loop.Snapshot(t.Context(), loop.SnapshotOptions{})).Peers {
		if p.Name == other.ID().String() {
			row = p
		}
	}
	return row
}

func TestTalksToStockHostsInBothDirections(t *testing.T) {
	for name, opts := range map[string][]libp2p.Option{
		"defaults":        nil,
		"noise":           {libp2p.Security(noise.ID, noise.New)},
		"private network": {libp2p.PrivateNetwork(make([]byte, 32))},
		"AutoNAT":         {libp2p.EnableNATService(), libp2p.EnableAutoNATv2()}, // each builds another transport
	} {
		t.Run(name, func(t *testing.T) {
			h, callee, caller := newPooledHost(t, 4, opts...), newStockHost(t, opts...), newStockHost(t, opts...)
			connect(t, h, callee)
			connect(t, caller, h)
			for other, origin := range map[host.Host]string{callee: "dialled", caller: "accepted"} {
				openEcho(t, other, h).Close()
				openEcho(t, h, other).Close()
				row := h.rowOf(t, other)
				looptest.Equal(t, "connections in the peer's row", len(row.Conns), 1)
				looptest.Equal(t, "origin", row.Conns[0].Origin, origin)
				looptest.Equal(t, "class", row.Class, "libp2p")
				looptest.Equal(t, "the port that it sees", other.Network().ConnsToPeer(h.ID())[0].RemoteMultiaddr().String(), h.Addrs()[0].String())
			}
			h.Close()
			h.awaitIdle(t, 0)
		})
	}
}

func TestOpenStreamsDoNotKeepAConnection(t *testing.T) {
	h, first, second := newPooledHost(t, 1), newStockHost(t), newStockHost(t)
	connect(t, h, first)
	ours, theirs := openEcho(t, h, first), openEcho(t, first, h)
	go io.Copy(io.Discard, ours)
	h.awaitIdle(t, 1)
	connect(t, h, second)
	_, err := theirs.Read(make([]byte, 1))
	if !errors.Is(err, &network.ConnError{Remote: true, ErrorCode: network.ConnGarbageCollected}) {
		t.Errorf("the evicted peer read %v, want the code of a trimmed connection", err)
	}
	h.awaitIdle(t, 1)
	openEcho(t, h, first) // it dials again
}

func TestCeaselessPubsubDoesNotKeepAConnection(t *testing.T) {
	h, listener := newPooledHost(t, 1), newStockHost(t)
	topic := looptest.Must(looptest.Must(pubsub.NewGossipSub(t.Context(), h)).Join("news"))
	feed := looptest.Must(looptest.Must(looptest.Must(pubsub.NewGossipSub(t.Context(), listener)).Join("news")).Subscribe())
	connect(t, h, listener)
	go func() {
		for t.Context().Err() == nil {
			topic.Publish(t.Context(), []byte("chatter"))
			time.Sleep(2 * time.Millisecond)
		}
	}()
	for range 200 {
		looptest.Must(feed.Next(looptest.Within(t, patience)))
	}
	connect(t, h, newStockHost(t))
}

// Each round's requests evict the connections that the others are about to use.
func TestBurstOfRequestsToMorePeersThanSlotsLosesNone(t *testing.T) {
	h := newPooledHost(t, 6)
	var others []host.Host
	for i := range 12 {
		other := newStockHost(t)
		if i%2 == 0 {
			other = newPooledHost(t, 4)
		}
		h.Peerstore().AddAddrs(other.ID(), other.Addrs(), time.Hour)
		others = append(others, other)
	}
	for round := range 20 {
		var requests sync.WaitGroup
		for i := range others {
			requests.Go(func() {
				s, err := h.NewStream(looptest.Within(t, patience), others[(i+round)%len(others)].ID(), echoProtocol)
				if err == nil {
					defer s.Close()
					s.Write([]byte{'x'})
					_, err = io.ReadFull(s, make([]byte, 1))
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		requests.Wait()
		h.awaitIdle(t, 6)
	}
}

// askSlowly sends a request that is answered only when the returned function is called.
func askSlowly(t *testing.T, from, to host.Host) (finish func()) {
	asked, answer, got := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	to.SetStreamHandler("/test/slow", func(s network.Stream) {
		defer s.Close()
		io.ReadFull(s, make([]byte, 1))
		close(asked)
		select {
		case <-answer:
			s.Write([]byte{'a'})
		case <-t.Context().Done():
		}
	})
	s := looptest.Must(from.NewStream(t.Context(), to.ID(), "/test/slow"))
	looptest.Must(s.Write([]byte{'q'}))
	go func() {
		defer s.Close()
		_, err := io.ReadFull(s, make([]byte, 1))
		got <- err
	}()
	looptest.Receive(t, asked)
	return func() {
		close(answer)
		looptest.Check(t, looptest.Receive(t, got))
	}
}

func TestRequestKeepsItsConnectionAndTheWaitCausesNoBackoff(t *testing.T) {
	for _, asks := range []bool{true, false} {
		t.Run(map[bool]string{true: "asking", false: "answering"}[asks], func(t *testing.T) {
			t.Parallel()
			const longerThanAnyPause = 3500 * time.Millisecond
			h := newPooledHost(t, 1, libp2p.SwarmOpts(swarm.WithDialTimeoutLocal(longerThanAnyPause)))
			busy, healthy := newStockHost(t), newStockHost(t)
			connect(t, h, busy)
			from, to := host.Host(h), busy
			if !asks {
				from, to = to, from
			}
			finish := askSlowly(t, from, to)
			if h.Connect(t.Context(), infoOf(healthy)) == nil {
				t.Fatal("a dial took the slot of a request")
			}
			looptest.Equal(t, "in backoff", swarmOf(h).Backoff().Backoff(healthy.ID(), healthy.Addrs()[0]), false)

			dialled := make(chan error, 1)
			go func() { dialled <- h.Connect(t.Context(), infoOf(healthy)) }()
			looptest.Until(t, "the dial waits", func() bool { return looptest.Stats(t, h.loop).Waiting == 1 })
			finish()
			looptest.Check(t, looptest.Receive(t, dialled))
		})
	}
}

func TestDeadAndSilentAddressesGoIntoBackoffAfterOneTry(t *testing.T) {
	for _, silent := range []bool{false, true} {
		h, absent := newPooledHost(t, 4, libp2p.SwarmOpts(swarm.WithDialTimeoutLocal(time.Second))), newStockHost(t)
		ln := looptest.Must(net.Listen("tcp", "127.0.0.1:0"))
		defer ln.Close()
		if !silent {
			ln.Close()
		}
		addr := looptest.Must(manet.FromNetAddr(ln.Addr()))
		if h.Connect(t.Context(), peer.AddrInfo{ID: absent.ID(), Addrs: []ma.Multiaddr{addr}}) == nil {
			t.Fatal("connected to nobody")
		}
		looptest.Equal(t, "in backoff", swarmOf(h).Backoff().Backoff(absent.ID(), addr), true)
		looptest.Equal(t, "dials", looptest.Stats(t, h.loop).Dials, 1)
		h.awaitIdle(t, 0)
	}
}

func TestAddressOfAnotherPeerIsDialledOnce(t *testing.T) {
	h, wanted, other := newPooledHost(t, 4), newStockHost(t), newStockHost(t)
	if h.Connect(t.Context(), peer.AddrInfo{ID: wanted.ID(), Addrs: other.Addrs()}) == nil {
		t.Fatal("connected to the wrong peer")
	}
	looptest.Equal(t, "dials", looptest.Stats(t, h.loop).Dials, 1)
}

func TestProtectedPeersYieldLastButDoYield(t *testing.T) {
	h := newPooledHost(t, 3)
	early, late, plain := newStockHost(t), newStockHost(t), newStockHost(t)
	manager := h.ConnManager()
	manager.Protect(early.ID(), "a")
	for i, other := range []host.Host{early, late, plain} {
		connect(t, h, other)
		h.awaitIdle(t, i+1)
		manager.Protect(late.ID(), "a")
	}
	manager.Protect(early.ID(), "b")
	looptest.Equal(t, "protected by its other tag", manager.Unprotect(early.ID(), "b"), true)
	evicts := func(victim host.Host) {
		t.Helper()
		next := newStockHost(t)
		manager.Protect(next.ID(), "a")
		connect(t, h, next)
		h.awaitIdle(t, 3)
		looptest.Equal(t, "the victim is connected", connected(h, victim), false)
		looptest.Equal(t, "the newcomer is protected", manager.IsProtected(next.ID(), ""), true)
	}
	evicts(plain)
	looptest.Equal(t, "still protected", manager.Unprotect(late.ID(), "a"), false)
	evicts(late)
	evicts(early)
}

func TestTagsAreKeptWhileAPeerIsConnected(t *testing.T) {
	h, other := newPooledHost(t, 2), newStockHost(t)
	manager := h.ConnManager()
	manager.TagPeer(other.ID(), "a", 1)
	connect(t, h, other)
	manager.TagPeer(other.ID(), "b", 10)
	manager.TagPeer(other.ID(), "c", 100)
	manager.UpsertTag(other.ID(), "a", func(n int) int { return n + 1 })
	manager.UntagPeer(other.ID(), "c")
	info := manager.GetTagInfo(other.ID())
	looptest.Equal(t, "value", info.Value, 12)
	looptest.Equal(t, "connections", len(info.Conns), 1)
	other.Close()
	looptest.Until(t, "the peer is forgotten", func() bool { return manager.GetTagInfo(other.ID()) == nil })
}

// A gater refuses at one step, and counts that.
type gater struct {
	step     string
	refusals atomic.Int32
}

var _ connmgr.ConnectionGater = (*gater)(nil)

func (g *gater) allows(step string) bool { return step != g.step || g.refusals.Add(1) == 0 }

func (g *gater) InterceptPeerDial(peer.ID) bool               { return true }
func (g *gater) InterceptAddrDial(peer.ID, ma.Multiaddr) bool { return true }
func (g *gater) InterceptAccept(network.ConnMultiaddrs) bool  { return g.allows("accept") }
func (g *gater) InterceptSecured(network.Direction, peer.ID, network.ConnMultiaddrs) bool {
	return g.allows("secured")
}
func (g *gater) InterceptUpgraded(network.Conn) (bool, control.DisconnectReason) {
	return g.allows("upgraded"), 0
}

func TestGaterIsAskedAtEveryStep(t *testing.T) {
	for _, step := range []string{"accept", "secured", "upgraded"} {
		g := &gater{step: step}
		h := newPooledHost(t, 2, libp2p.ConnectionGater(g))
		newStockHost(t).Connect(t.Context(), infoOf(h)) // a late refusal gives the caller no error
		looptest.Until(t, "the gater refuses at "+step, func() bool { return g.refusals.Load() == 1 })
		h.awaitIdle(t, 0)
		looptest.Equal(t, "connections", len(h.Network().Conns()), 0)
	}
}

func TestResourceManagerCountsAndLimitsConnections(t *testing.T) {
	limits := rcmgr.PartialLimitConfig{System: rcmgr.ResourceLimits{ConnsInbound: 1, ConnsOutbound: 1}}.Build(rcmgr.InfiniteLimits)
	resources := looptest.Must(rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits)))
	h := newPooledHost(t, 8, libp2p.ResourceManager(resources))
	callee, caller := newStockHost(t), newStockHost(t)
	connect(t, h, callee)
	connect(t, caller, h)
	if err := h.Connect(t.Context(), infoOf(newStockHost(t))); !errors.Is(err, network.ErrResourceLimitExceeded) {
		t.Errorf("a second dial: got %v, want the resource manager's refusal", err)
	}
	looptest.Equal(t, "dials", looptest.Stats(t, h.loop).Dials, 2)
	if newStockHost(t).Connect(t.Context(), infoOf(h)) == nil {
		t.Error("a second caller was let in")
	}
	for _, other := range []host.Host{callee, caller} {
		looptest.Check(t, h.loop.Clear(t.Context(), other.ID().String(), loop.ClearOptions{Interrupt: true}))
	}
	looptest.Until(t, "every scope has ended", func() bool {
		return resources.(rcmgr.ResourceManagerState).Stat().System.NumFD == 0
	})
}

func TestPeerSettingsApplyToAPeerID(t *testing.T) {
	h, other := newPooledHost(t, 4), newStockHost(t)
	name := other.ID().String()
	dial := func() error {
		_, err := transportOf(h).Dial(t.Context(), other.Addrs()[0], other.ID())
		return err
	}
	looptest.Check(t, h.loop.SetPeer(t.Context(), name, loop.PeerConfig{Paused: true}))
	looptest.Equal(t, "refused as paused", errors.Is(dial(), loop.ErrPaused), true)
	looptest.Check(t, h.loop.SetPeer(t.Context(), name, loop.PeerConfig{Max: 2}))
	looptest.Check(t, dial())
	looptest.Check(t, dial()) // from another port
	looptest.Equal(t, "a third dial", dial(), context.Canceled)
	looptest.Equal(t, "connections", len(h.rowOf(t, other).Conns), 2)
}

func TestQUICRunsBesideItAndTakesNoSlot(t *testing.T) {
	const quicAddr = "/ip4/127.0.0.1/udp/0/quic-v1"
	withQUIC := libp2p.Transport(quic.NewTransport)
	h := newPooledHost(t, 1, withQUIC, libp2p.ListenAddrStrings(quicAddr))
	for _, other := range []host.Host{newStockHost(t), newHostAt(t, quicAddr, withQUIC), newHostAt(t, quicAddr, withQUIC)} {
		connect(t, h, other)
		openEcho(t, h, other).Close()
	}
	looptest.Equal(t, "peers", len(h.Network().Peers()), 3)
	h.awaitIdle(t, 1)
}

func TestWhatItReplacesIsRefusedBesideIt(t *testing.T) {
	l := looptest.Start(t, looptest.Capped(2))
	for want, opts := range map[string][]libp2p.Option{
		"multiple connection managers": {libp2ppool.Option(l), libp2p.ConnectionManager(connmgr.NullConnMgr{})},
		"already registered":           {libp2ppool.Option(l), stockTCP},
		"ShareTCPListener":             {libp2ppool.Option(l), libp2p.ShareTCPListener()},
		"the loop is nil":              {libp2ppool.Option(nil)},
	} {
		if _, err := libp2p.New(append(opts, libp2p.NoListenAddrs)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestHostClosesAfterItsLoopHasStopped(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	l := looptest.Must(loop.New(looptest.Capped(2)))
	go l.Run(ctx)
	h, other := newHostOn(t, l), newStockHost(t)
	connect(t, h, other)
	stop()
	looptest.Receive(t, l.Done())
	looptest.Until(t, "the peer is gone", func() bool { return !connected(other, h) && !connected(h, other) })
	looptest.Equal(t, "refused as closed", errors.Is(h.Connect(t.Context(), infoOf(other)), loop.ErrClosed), true)
	looptest.Check(t, h.Close())
}
