package loop_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

type servedConn interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
	Park()
	Unpark() bool
}

func (r *rig) listenContext(network, addr string) net.Listener {
	r.t.Helper()
	ln, err := r.ListenContext(r.t.Context(), network, addr)
	check(r.t, err)
	return ln
}

// acceptOne connects to ln, and returns both ends.
func acceptOne(t *testing.T, ln net.Listener) (near servedConn, far net.Conn) {
	t.Helper()
	far = p2pDial(t, ln.Addr().Network(), ln.Addr().String())
	c, err := ln.Accept()
	check(t, err)
	return c.(servedConn), far
}

func acceptAside(ln net.Listener) <-chan error {
	return aside(func() error {
		_, err := ln.Accept()
		return err
	})
}

func TestServedConnectionHoldsASlotUntilItIsClosed(t *testing.T) {
	for network, addr := range map[string]string{"tcp": "localhost:0", "unix": socketPath(t)} {
		cfg := capped(4)
		cfg.MaxInbound, cfg.MaxPerPeer = 2, 1
		r := start(t, cfg, loop.WithHandshake(func(context.Context, loop.Link) (loop.Link, error) { panic("it ran") }))
		ln := r.listenContext(network, addr)
		first, far := acceptOne(t, ln)
		acceptOne(t, ln)
		p2pWantJoined(t, first, far)
		p2pDial(t, network, ln.Addr().String())
		third := acceptAside(ln)
		p2pWantJoined(t, first, far)
		equal(t, "inbound connections", r.stats().Inbound, 2)
		equal(t, "accepts past max_inbound", len(third), 0)
		check(t, first.Close())
		check(t, receive(t, third))
		p2pWantHangUp(t, far)
		equal(t, "most slots held", r.stats().PeakOpen, 2)
	}
}

func TestServedConnectionOutlivesATimeoutAndGivesWayWhenParked(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), echoServer(t).forAll())
	near, far := acceptOne(t, r.listenContext("tcp", "127.0.0.1:0"))
	check(t, near.SetReadDeadline(time.Now()))
	_, err := near.Read(make([]byte, 1))
	wantError(t, err, os.ErrDeadlineExceeded)
	p2pWantJoined(t, near, far)
	r.timesOut("outbound", loop.StageSlot)
	p2pSay(t, near, "last words")
	near.Park()
	r.use("outbound")
	equal(t, "Unpark", near.Unpark(), false)
	p2pHear(t, far, "last words")
	p2pWantHangUp(t, far)
}

func TestRequestInTheServersBufferDoesNotGiveWay(t *testing.T) {
	t.Parallel()
	const pipelined = 20
	r := start(t, capped(1), echoServer(t).forAll())
	near, far := acceptOne(t, r.listenContext("tcp", "127.0.0.1:0"))
	p2pSay(t, far, strings.Repeat("?", pipelined))
	requests := bufio.NewReader(near)
	_, err := requests.Peek(pipelined)
	check(t, err)
	rival := aside(func() error {
		_, err := r.Checkout(within(t, patience), "outbound")
		return err
	})
	for range pipelined {
		parked := time.Now()
		near.Park()
		r.stats() // the loop has its chance
		_, err := requests.ReadByte()
		check(t, err)
		// On a loaded machine this goroutine may overstay the 100 ms that a server gets.
		if kept := near.Unpark(); !kept && time.Since(parked) < 100*time.Millisecond {
			t.Fatal("it was evicted with a request to answer")
		} else if !kept {
			break
		}
	}
	near.Park()
	if _, err := requests.ReadByte(); err == nil || err == io.EOF {
		t.Errorf("the idle connection's Read got %v", err)
	}
	near.Close()
	check(t, receive(t, rival))
}

func TestAcceptEndsWithItsListener(t *testing.T) {
	for name, end := range map[string]func(*rig, net.Listener){
		"Close": func(_ *rig, ln net.Listener) { ln.Close() },
		"Drain": func(r *rig, _ net.Listener) { check(r.t, r.Drain(within(r.t, patience))) },
		"stop":  func(r *rig, _ net.Listener) { r.stop() },
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, capped(4))
			ln := r.listenContext("tcp", "127.0.0.1:0")
			waiting := acceptAside(ln)
			end(r, ln)
			wantError(t, receive(t, waiting), net.ErrClosed)
			wantError(t, receive(t, acceptAside(ln)), net.ErrClosed)

			r = start(t, capped(4))
			ln = r.listenContext("tcp", "127.0.0.1:0")
			untaken := p2pDial(t, "tcp", ln.Addr().String())
			r.untilOpen(1)
			end(r, ln)
			p2pWantHangUp(t, untaken)
		})
	}
}

func TestListenContextSaysWhatIsWrongWithAnAddress(t *testing.T) {
	r := start(t, capped(1))
	taken := r.listenContext("tcp", "127.0.0.1:0").Addr().String()
	for _, bad := range []struct{ network, addr, want string }{
		{"udp", "127.0.0.1:0", "UDP has no connections"},
		{"tcp", "example.invalid:80", "a host name cannot be bound"},
		{"tcp", taken, "address already in use"},
	} {
		_, err := r.ListenContext(t.Context(), bad.network, bad.addr)
		wantText(t, err, bad.want)
		_, isOpError := errors.AsType[*net.OpError](err)
		equal(t, "it is an OpError", isOpError, true)
	}
}

func TestEmptyHostListensOnBothFamilies(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "openbsd" {
		t.Skip("OpenBSD has no sockets for both families")
	}
	r := start(t, capped(8))
	served, err := r.ListenContext(t.Context(), "tcp", ":0")
	check(t, err)
	pooled, err := r.Listen(t.Context(), loop.Contact{LocalAddr: ":0"})
	check(t, err)
	for _, addr := range []net.Addr{served.Addr(), pooled.Addr()} {
		for _, ip := range []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback} {
			c, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: ip, Port: addr.(*net.TCPAddr).Port})
			check(t, err)
			c.Close()
		}
	}
}
