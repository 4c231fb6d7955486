package loop_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func TestSilentHandshakesDoNotShutOthersOut(t *testing.T) {
	t.Parallel()
	r := start(t, capped(8))
	addr := p2pListen(r, p2pReadName)
	for range 4 {
		p2pDial(t, "tcp", addr)
	}
	p2pSay(t, p2pDial(t, "tcp", addr), "annhello")
	p2pHear(t, receive(t, r.Incoming()), "hello")
	equal(t, "handshakes displaced", r.stats().ClosesByReason[loop.ReasonDisplaced.String()], 1)
}

func TestSlowInboundHandshakesAreNotTakenForSilent(t *testing.T) {
	t.Parallel()
	const slow = 1500 * time.Millisecond
	for name, way := range map[string]struct {
		handshake loop.Handshake
		greet     func(*testing.T, net.Conn)
	}{
		"the client is slow": {p2pReadName, func(t *testing.T, c net.Conn) {
			for _, letter := range "ann" {
				p2pSay(t, c, string(letter))
				time.Sleep(slow / 2)
			}
		}},
		"this end is slow": {func(_ context.Context, link loop.Link) (loop.Link, error) {
			time.Sleep(slow)
			return link, nil
		}, func(*testing.T, net.Conn) {}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, capped(1))
			addr := p2pListen(r, way.handshake)
			first := p2pDial(t, "tcp", addr)
			p2pDial(t, "tcp", addr)
			way.greet(t, first)
			p2pSay(t, first, "hello")
			p2pHear(t, receive(t, r.Incoming()), "hello")
		})
	}
}
