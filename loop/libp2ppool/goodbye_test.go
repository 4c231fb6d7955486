package libp2ppool_test

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
)

// connectByWire connects two hosts through a proxy. hold keeps back what from sends, until resume.
func connectByWire(t *testing.T, from, to host.Host) (hold, resume func()) {
	ln := looptest.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer ln.Close()
	var held sync.Mutex
	go func() {
		near, err := ln.Accept()
		if err != nil {
			return
		}
		defer near.Close()
		far := looptest.Must(manet.Dial(to.Addrs()[0]))
		defer far.Close()
		go func() {
			io.Copy(near, far)
			near.(*net.TCPConn).CloseWrite()
		}()
		for buf := make([]byte, 4096); err == nil; {
			var n int
			n, err = near.Read(buf)
			held.Lock()
			far.Write(buf[:n])
			held.Unlock()
		}
	}()
	addr := looptest.Must(manet.FromNetAddr(ln.Addr()))
	looptest.Check(t, from.Connect(t.Context(), peer.AddrInfo{ID: to.ID(), Addrs: []ma.Multiaddr{addr}}))
	return held.Lock, held.Unlock
}

// evict has h, whose cap is 1, dial another host, and returns once it has chosen its victim.
func (h pooledHost) evict(t *testing.T, victim host.Host) (dialled <-chan error) {
	next, done := newStockHost(t), make(chan error, 1)
	go func() { done <- h.Connect(t.Context(), infoOf(next)) }()
	looptest.Until(t, "the eviction has begun", func() bool { return !connected(h, victim) })
	return done
}

func TestRequestThatCrossesAnEvictionIsAnswered(t *testing.T) {
	t.Parallel()
	asker, h := newPooledHost(t, 4), newPooledHost(t, 1)
	h.SetStreamHandler("/test/slow", func(s network.Stream) {
		defer s.Close()
		time.Sleep(100 * time.Millisecond) // far longer than the goodbye itself
		s.Write([]byte("answer"))
	})
	hold, resume := connectByWire(t, asker, h)
	h.awaitIdle(t, 1)
	hold()
	s := looptest.Must(asker.NewStream(t.Context(), h.ID(), "/test/slow"))
	looptest.Must(s.Write([]byte("request")))
	dialled := h.evict(t, asker)
	resume()
	answer, err := io.ReadAll(s)
	looptest.Check(t, err)
	looptest.Equal(t, "answer", string(answer), "answer")
	s.Close()
	looptest.Check(t, looptest.Receive(t, dialled))
}

func TestGoodbyeWaitsForASlowReaderWhileNewStreamsRedial(t *testing.T) {
	t.Parallel()
	asker, h := newPooledHost(t, 4), newPooledHost(t, 2)
	connect(t, asker, h)
	old := openEcho(t, asker, h)
	h.awaitIdle(t, 1)
	looptest.Must(old.Write([]byte("late")))
	looptest.Check(t, old.CloseWrite())
	looptest.Check(t, h.loop.Clear(t.Context(), asker.ID().String(), loop.ClearOptions{}))
	looptest.Until(t, "the asker has heard the goodbye", func() bool { return !connected(asker, h) })

	if fresh := openEcho(t, asker, h); fresh.Conn() == old.Conn() {
		t.Error("a new stream took the connection that is leaving")
	}
	echo, err := io.ReadAll(old)
	looptest.Check(t, err)
	looptest.Equal(t, "echo", string(echo), "late")
	old.Close()
	looptest.Until(t, "the old connection has gone", func() bool { return len(asker.Network().Conns()) == 1 })
}

func TestSilentPeerDelaysAnEvictionOnlyBriefly(t *testing.T) {
	t.Parallel()
	silent, h := newPooledHost(t, 4), newPooledHost(t, 1)
	hold, resume := connectByWire(t, silent, h)
	ours := openEcho(t, h, silent)
	h.awaitIdle(t, 1)
	hold()
	defer resume()
	dialled := h.evict(t, silent)
	if _, err := ours.Write([]byte{'x'}); !errors.Is(err, network.ErrReset) {
		t.Errorf("a write after the goodbye: got %v, want a reset", err)
	}
	looptest.Check(t, looptest.Receive(t, dialled)) // within the swarm's limit for a local dial
}

// heldConnection returns h, whose one slot has an idle connection to other. It hears nothing on that until resume.
func heldConnection(t *testing.T) (h, other pooledHost, conn network.Conn, resume func()) {
	h, other = newPooledHost(t, 1), newPooledHost(t, 4)
	hold, resume := connectByWire(t, other, h)
	h.awaitIdle(t, 1)
	conn = h.Network().ConnsToPeer(other.ID())[0]
	hold()
	return h, other, conn, resume
}

func TestStreamOnAConnectionThatHasJustLeftRedialsOnlyIfItsCallerMayDial(t *testing.T) {
	t.Parallel()
	h, other, chosen, resume := heldConnection(t)
	dialled := h.evict(t, other)
	opens := func(ctx context.Context) bool { _, err := chosen.NewStream(ctx); return err == nil }
	looptest.Equal(t, "opened", opens(network.WithNoDial(t.Context(), "the user's")), false)
	looptest.Equal(t, "connected", connected(h, other), false)
	resume()
	looptest.Check(t, looptest.Receive(t, dialled))
	looptest.Equal(t, "opened", opens(network.WithNoDial(t.Context(), "already dialed")), false)
	looptest.Equal(t, "connected", connected(h, other), true)
}

func TestRedialDoesNotDelayTheGoodbyeWhoseSlotItNeeds(t *testing.T) {
	t.Parallel()
	h, other, chosen, resume := heldConnection(t)
	looptest.Check(t, h.loop.Clear(t.Context(), other.ID().String(), loop.ClearOptions{}))
	looptest.Until(t, "the goodbye has begun", func() bool { return !connected(h, other) })

	const lessThanTheLongestGoodbye = 4 * time.Second
	redialled := looptest.Aside(func() error {
		_, err := chosen.NewStream(network.WithNoDial(looptest.Within(t, lessThanTheLongestGoodbye), "already dialed"))
		return err
	})
	looptest.Until(t, "the redial has begun", func() bool { return looptest.Stats(t, h.loop).Waiting == 1 || connected(h, other) })
	resume()
	looptest.Receive(t, redialled)
	looptest.Equal(t, "connected", connected(h, other), true)
}
