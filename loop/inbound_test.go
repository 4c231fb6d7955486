package loop_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// p2pReadName names a peer by the first three bytes that it sends.
func p2pReadName(_ context.Context, link loop.Link) (loop.Link, error) {
	name := make([]byte, 3)
	_, err := io.ReadFull(link.Conn, name)
	link.Peer = string(name)
	return link, err
}

// p2pArrive connects to r and waits until r has the connection.
func p2pArrive(r *rig, addr, greeting string) (c net.Conn, id uint64) {
	r.t.Helper()
	r.happened()
	c = p2pDial(r.t, "tcp", addr)
	p2pSay(r.t, c, greeting)
	return c, r.next(loop.EventConnReady).ConnID
}

func TestInboundPeerIsNamedByItsAddressAndDeliveredEachTimeItSpeaks(t *testing.T) {
	recordEvents(t)
	r := start(t, capped(4))
	far, id := p2pArrive(r, p2pListen(r, nil), "")
	equal(t, "deliveries while it is silent", len(r.Incoming()), 0)
	for _, text := range []string{"one", "two"} {
		p2pSay(t, far, text)
		c := receive(t, r.Incoming())
		equal(t, "connection", c.ID(), id)
		equal(t, "peer", c.Peer(), far.LocalAddr().String())
		p2pHear(t, c, text)
		c.Release()
	}
	far.Close()
	r.closes(id, loop.ReasonHungUp)
}

func TestInboundDataLeftUnreadIsDeliveredAgainEvenAfterAHangUp(t *testing.T) {
	recordEvents(t)
	r := start(t, capped(4))
	addr := p2pListen(r, nil)
	far, _ := p2pArrive(r, addr, "ab")
	for _, want := range []string{"a", "b"} {
		c := receive(t, r.Incoming())
		p2pHear(t, c, want)
		c.Release()
	}
	p2pSay(t, far, "bye")
	far.Close()
	p2pHear(t, receive(t, r.Incoming()), "bye")
}

func TestCheckoutUsesTheInboundConnectionThatAHandshakeNamed(t *testing.T) {
	recordEvents(t)
	r := start(t, capped(4))
	far, _ := p2pArrive(r, p2pListen(r, p2pReadName), "ann")
	p2pWantJoined(t, r.checkout("ann"), far)
	equal(t, "dials", r.stats().Dials, 0)
}

func TestFailedInboundHandshakeFreesItsSlot(t *testing.T) {
	r := start(t, capped(1))
	addr := p2pListen(r, func(_ context.Context, link loop.Link) (loop.Link, error) { return link, errors.New("no") })
	for range 3 {
		p2pWantHangUp(t, p2pDial(t, "tcp", addr))
	}
	r.untilOpen(0)
}

func TestEvictedInboundPeerIsCachedOnlyWithAContact(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	r, home := start(t, capped(1)), echoServer(t).contact()
	addr := p2pListen(r, func(ctx context.Context, link loop.Link) (_ loop.Link, err error) {
		if link, err = p2pReadName(ctx, link); link.Peer == "ann" {
			link.Contact = &home
		}
		return link, err
	})
	for _, name := range []string{"ann", "bob", "cyd"} {
		p2pArrive(r, addr, name)
	}
	equal(t, "bob", r.peer("bob"), loop.PeerStats{})
	r.use("ann")
}

func TestMaxInboundPausesAcceptingAndThenEvictsOnlyInbound(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	cfg := capped(8)
	cfg.MaxInbound = 2
	r := start(t, cfg)
	roundTrip, addr := r.adoptEcho("outbound", loop.Direct), p2pListen(r, nil)
	var held []*loop.Conn
	for range 2 {
		p2pArrive(r, addr, "x")
		held = append(held, receive(t, r.Incoming()))
	}
	p2pSay(t, p2pDial(t, "tcp", addr), "third")
	outbound := roundTrip()
	equal(t, "connections while both are leased", r.stats().Open, 3)

	p2pHear(t, held[1], "x")
	held[1].Release()
	r.closes(held[1].ID(), loop.ReasonEvicted)
	p2pHear(t, receive(t, r.Incoming()), "third")
	equal(t, "outbound connection", roundTrip(), outbound)
	equal(t, "most slots held", r.stats().PeakOpen, 3)
}

func TestFloodOfInboundPeersKeepsTheCapAndSparesPunchedConnections(t *testing.T) {
	const slots, flood = 4, 300
	cfg := capped(slots)
	cfg.MaxInbound = slots
	a, b := p2pEnds(t, cfg)
	a.addr = p2pListen(a.rig, nil)
	first := a.punch(b)
	a.untilWaiting(loop.StagePunch, 1)
	far, near := b.granted(b.punch(a)), a.granted(first)
	near.Release()
	go func() {
		for {
			select {
			case c := <-a.Incoming():
				c.Read(make([]byte, 1))
				c.Release()
			case <-a.Done():
				return
			}
		}
	}()
	for accepted := 0; accepted < flood; {
		for range 50 {
			c := p2pDial(t, "tcp", a.addr)
			p2pSay(t, c, "x")
			go func() { // answers the goodbye
				c.Read(make([]byte, 1))
				c.Close()
			}()
			accepted++
		}
		until(t, "the wave to pass", func() bool { return a.stats().EvictedDirect == uint64(accepted-(slots-1)) })
	}
	equal(t, "most slots held", a.stats().PeakOpen, slots)
	equal(t, "cached contacts", a.stats().CachedContacts, 0)
	p2pWantJoined(t, a.checkout(b.name), far)
}

func TestPoolOfPunchedConnectionsStillAccepts(t *testing.T) {
	r := start(t, capped(1))
	r.adoptEcho("punched", loop.HolePunched)
	p2pSay(t, p2pDial(t, "tcp", p2pListen(r, nil)), "knock")
	p2pHear(t, receive(t, r.Incoming()), "knock")
	equal(t, "punched evictions", r.stats().EvictedPunched, 1)
}

func TestConnectionsWaitUnevictedWhileIncomingIsFull(t *testing.T) {
	recordEvents(t)
	probe := prepare(t, capped(1))
	peers := cap(probe.Incoming()) + 8
	cfg := capped(peers + 1)
	cfg.MaxInbound = peers
	r := start(t, cfg, echoServer(t).forAll())
	addr := p2pListen(r, nil)
	for range peers {
		far, _ := p2pArrive(r, addr, "")
		p2pSay(t, far, "hi")
	}
	until(t, "Incoming to fill", func() bool { return len(r.Incoming()) == cap(r.Incoming()) })
	// The reactor sees this hang-up after the data that was sent before it.
	marker := echoServer(t)
	r.adopt(marker, "marker", loop.Direct)
	receive(t, marker.accepted).Close()
	r.untilOpen(peers)
	r.checkout("holder of the last slot")
	r.timesOut("outbound", loop.StageSlot)

	// No release wakes the loop meanwhile.
	seen := map[uint64]bool{}
	for range peers {
		c := receive(t, r.Incoming())
		p2pHear(t, c, "hi")
		seen[c.ID()] = true
	}
	equal(t, "connections delivered", len(seen), peers)
}

func TestReadIdleDrainsWhatTLSHoldsAndLeavesTheConnectionReusable(t *testing.T) {
	serverTLS, clientTLS := p2pCertificates()
	r := start(t, capped(2))
	far := tls.Client(p2pDial(t, "tcp", p2pListen(r, func(ctx context.Context, link loop.Link) (loop.Link, error) {
		secure := tls.Server(link.Conn, serverTLS)
		link.Conn = secure
		return link, secure.HandshakeContext(ctx)
	})), clientTLS)
	for _, wait := range []time.Duration{0, time.Millisecond, 0} {
		const record = "one record, read four bytes at a time"
		p2pSay(t, far, record)
		c, got := receive(t, r.Incoming()), ""
		for piece := make([]byte, 4); ; {
			n, err := c.ReadIdle(piece, wait)
			check(t, err)
			if got += string(piece[:n]); n == 0 {
				break
			}
		}
		equal(t, "what was read", got, record)
		equal(t, "connection", c.ID(), 1)
		c.Release()
	}
}

func TestClosedListenerRefusesButKeepsWhatItAccepted(t *testing.T) {
	recordEvents(t)
	r := start(t, capped(4))
	ln, err := r.Listen(t.Context(), loop.Contact{LocalAddr: "127.0.0.1:0"})
	check(t, err)
	far, _ := p2pArrive(r, ln.Addr().String(), "")
	check(t, ln.Close())
	_, err = net.Dial("tcp", ln.Addr().String())
	wantError(t, err, syscall.ECONNREFUSED)
	p2pWantJoined(t, r.checkout(far.LocalAddr().String()), far)
}

func TestDrainClosesListeners(t *testing.T) {
	r, addr := start(t, capped(4)), refusingAddr(t)
	_, err := r.Listen(t.Context(), loop.Contact{LocalAddr: addr})
	check(t, err)
	check(t, r.Drain(within(t, patience)))
	_, err = net.Dial("tcp", addr)
	wantError(t, err, syscall.ECONNREFUSED)
	_, err = r.Listen(t.Context(), loop.Contact{LocalAddr: addr})
	wantError(t, err, loop.ErrClosed)
}

func TestListenRefusesAPortThatAnotherListenerHas(t *testing.T) {
	addr := p2pListen(start(t, capped(1)), nil)
	_, err := start(t, capped(1)).Listen(t.Context(), loop.Contact{LocalAddr: addr})
	wantError(t, err, syscall.EADDRINUSE)
}
