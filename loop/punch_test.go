package loop_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
)

func TestPunchIsASimultaneousOpenWhenNeitherSYNIsAccepted(t *testing.T) {
	t.Parallel()
	a, b := p2pEnds(t, capped(8))
	b.addr = p2pDeafAddr(t)
	// a's socket is left waiting for an answer, so b's SYN meets it and not a listener.
	first := a.punch(b)
	a.untilWaiting(loop.StagePunch, 1)
	equal(t, "slots of a punch", a.stats().Open, 3)
	second := b.punch(a)
	p2pWantOneSocket(t, a, b, a.granted(first), b.granted(second))
}

func TestPunchOutlastsRefusalsUntilTheOtherEndStarts(t *testing.T) {
	t.Parallel()
	for _, serverFirst := range []bool{false, true} {
		t.Run(fmt.Sprint("server first ", serverFirst), func(t *testing.T) {
			t.Parallel()
			early, late := p2pEnds(t, capped(8))
			if serverFirst {
				early, late = late, early
			}
			first := early.punch(late)
			time.Sleep(1200 * time.Millisecond) // past the point at which a try is stalled
			early.stillWaiting(first)
			second := late.punch(early)
			p2pWantOneSocket(t, early, late, early.granted(first), late.granted(second))
			equal(t, "failed tries", early.stats().DialFailures, 0)
		})
	}
}

func TestPunchTakesAConnectionFromAnotherPortOfThePeersHost(t *testing.T) {
	t.Parallel()
	a, absent := p2pEnds(t, capped(8))
	reply := a.punch(absent)
	a.untilWaiting(loop.StagePunch, 1)
	remapped := p2pDial(t, "tcp", a.addr)
	c := a.granted(reply)
	equal(t, "kind", c.Kind(), loop.HolePunched)
	p2pWantJoined(t, c, remapped)
}

func TestPunchCarriesTLS(t *testing.T) {
	t.Parallel()
	serverTLS, clientTLS := p2pCertificates()
	a, b := p2pEnds(t, capped(8), loop.WithHandshake(func(ctx context.Context, link loop.Link) (loop.Link, error) {
		secure := tls.Client(link.Conn, clientTLS)
		if link.Server {
			secure = tls.Server(link.Conn, serverTLS)
		}
		link.Conn, link.Value = secure, secure
		return link, secure.HandshakeContext(ctx)
	}))
	near, far := p2pPunch(a, b)
	equal(t, "verified chains", len(near.Value().(*tls.Conn).ConnectionState().VerifiedChains), 1)
	p2pWantOneSocket(t, a, b, near, far)
}

func TestHopelessPunchSaysSoAndFreesItsSlotsAndPort(t *testing.T) {
	t.Parallel()
	cfg := capped(8)
	cfg.ConnectTimeout, cfg.ConnectRetries = 600*time.Millisecond, 1
	a, absent := p2pEnds(t, cfg)
	failure := a.refused(a.punch(absent), loop.ErrTimeout)
	equal(t, "stage", failure.Stage, loop.StagePunch)
	wantText(t, failure, "hole punch failed", "the other end must punch", "symmetric NATs")
	a.untilOpen(0)
	_, err := a.Listen(t.Context(), loop.Contact{LocalAddr: a.addr})
	check(t, err)
}

func TestPunchMakesDoWithOneSlot(t *testing.T) {
	t.Parallel()
	a, b := p2pEnds(t, capped(1))
	b.rig = start(t, capped(8))
	near, far := p2pPunch(a, b)
	p2pWantOneSocket(t, a, b, near, far)
	equal(t, "most slots held", a.stats().PeakOpen, 1)
}

func TestPunchFindsTheOneAddressThatWorks(t *testing.T) {
	t.Parallel()
	a, b := p2pEnds(t, capped(8))
	first, second := a.punch(b, refusingAddr(t), silentAddr(t)), b.punch(a, silentAddr(t), refusingAddr(t))
	p2pWantOneSocket(t, a, b, a.granted(first), b.granted(second))
	equal(t, "most slots held", a.stats().PeakOpen, 5)
}

// p2pTwoWays has e punch to two listeners, and returns their ends of it.
func p2pTwoWays(t *testing.T, e *p2pEnd) (reply <-chan loop.Result, far [2]net.Conn) {
	hold := func(net.Conn) { <-t.Context().Done() }
	one, two := serve(t, "tcp", "127.0.0.1:0", hold), serve(t, "tcp", "127.0.0.1:0", hold)
	reply = e.punch(&p2pEnd{name: "other", addr: two.addr}, one.addr)
	return reply, [2]net.Conn{receive(t, one.accepted), receive(t, two.accepted)}
}

func TestPunchClientKeepsOneSocketAndClosesTheRest(t *testing.T) {
	t.Parallel()
	client, _ := p2pEnds(t, capped(8))
	reply, far := p2pTwoWays(t, client)
	c := client.granted(reply)
	if c.RemoteAddr().String() != far[0].LocalAddr().String() {
		far[0], far[1] = far[1], far[0]
	}
	p2pWantJoined(t, c, far[0])
	p2pWantHangUp(t, far[1])
}

func TestPunchServerFollowsTheClientsChoice(t *testing.T) {
	t.Parallel()
	for kept := range 2 {
		t.Run(fmt.Sprint("by closing, keeping ", kept), func(t *testing.T) {
			_, server := p2pEnds(t, capped(8))
			reply, far := p2pTwoWays(t, server)
			time.Sleep(400 * time.Millisecond) // longer than it waits with one socket
			server.stillWaiting(reply)
			far[1-kept].Close()
			p2pWantJoined(t, server.granted(reply), far[kept])
		})
		t.Run(fmt.Sprint("by speaking, keeping ", kept), func(t *testing.T) {
			_, server := p2pEnds(t, capped(8))
			reply, far := p2pTwoWays(t, server)
			p2pSay(t, far[kept], "this one")
			p2pHear(t, server.granted(reply), "this one")
			p2pWantHangUp(t, far[1-kept])
		})
	}
}

func TestNodesThatPunchEachOtherAtOnceKeepTheSameSocket(t *testing.T) {
	const pairs, rounds = 16, 4
	type way struct{ detours bool }
	looptest.SideBySide(t, []way{{false}, {true}}, func(t *testing.T, w way) {
		for range rounds {
			var ends [pairs][2]*p2pEnd
			var replies [pairs][2]<-chan loop.Result
			for i := range ends {
				ends[i][0], ends[i][1] = p2pEnds(t, capped(8))
				replies[i] = p2pPunchAtOnce(t, ends[i], w.detours)
			}
			for i, e := range ends {
				near, far := e[0].granted(replies[i][0]), e[1].granted(replies[i][1])
				p2pWantOneSocket(t, e[0], e[1], near, far)
				e[0].stop()
				e[1].stop()
			}
		}
	})
}

// p2pPunchAtOnce starts both ends. With detours, up to three connections come up.
func p2pPunchAtOnce(t *testing.T, ends [2]*p2pEnd, detours bool) (replies [2]<-chan loop.Result) {
	var extra [2][]string
	listening := newGate(t)
	for i := range ends {
		if detours {
			extra[i] = []string{p2pRelay(t, ends[1-i].addr, listening)}
		}
	}
	for i, e := range ends {
		replies[i] = e.punch(ends[1-i], extra[i]...)
	}
	ends[0].stats()
	ends[1].stats()
	listening.open()
	return replies
}

func p2pRelay(t *testing.T, to string, g *gate) string {
	return serve(t, "tcp", "127.0.0.1:0", func(in net.Conn) {
		if g.pass(t.Context()) != nil {
			return
		}
		out, err := net.Dial("tcp", to)
		if err != nil {
			return
		}
		defer out.Close()
		go func() {
			io.Copy(struct{ io.Writer }{in}, struct{ io.Reader }{out})
			in.Close()
		}()
		io.Copy(struct{ io.Writer }{out}, struct{ io.Reader }{in})
	}).addr
}

func TestEvictedPunchIsNotCachedAndSucceedsAgainOnTheSamePorts(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "freebsd" {
		t.Skip("FreeBSD keeps a pair of ports in TIME_WAIT for a minute")
	}
	a, b := p2pEnds(t, capped(1))
	b.rig = start(t, capped(8))
	for round := range uint64(3) {
		near, far := p2pPunch(a, b)
		p2pWantOneSocket(t, a, b, near, far)
		near.Release()
		far.Release()

		other := &p2pEnd{name: "other", addr: echoServer(t).addr}
		a.granted(a.punch(other)).Close()
		equal(t, "punched evictions", a.stats().EvictedPunched, round+1)
		equal(t, "its contact is cached", a.peer(b.name).HasContact, false)
		a.untilOpen(0)
		b.untilOpen(0)
	}
}

func TestSecondCheckoutWaitsForThePunchedConnection(t *testing.T) {
	t.Parallel()
	a, b := p2pEnds(t, capped(8))
	first, second := a.punch(b), a.punch(b)
	b.granted(b.punch(a))
	c := a.granted(first)
	a.stillWaiting(second)
	equal(t, "tries", a.stats().Dials, 1)
	c.Release()
	equal(t, "connection", a.granted(second).ID(), c.ID())
}

func TestPunchSharesItsPortWithAListener(t *testing.T) {
	t.Parallel()
	a, b := p2pEnds(t, capped(8))
	a.addr = p2pListen(a.rig, nil)
	first := a.punch(b)
	a.untilWaiting(loop.StagePunch, 1)
	second := b.punch(a)
	p2pWantOneSocket(t, a, b, a.granted(first), b.granted(second))
	equal(t, "inbound connections", a.stats().Inbound, 0)

	caller := p2pDial(t, "tcp", a.addr)
	p2pSay(t, caller, "after")
	c := receive(t, a.Incoming())
	equal(t, "kind", c.Kind(), loop.Direct)
	p2pHear(t, c, "after")
}

func TestListenerServesOtherHostsDuringAPunch(t *testing.T) {
	t.Parallel()
	a, absent := p2pEnds(t, capped(8))
	a.addr = p2pListen(a.rig, nil)
	// Nothing answers there, whether or not the system has that loopback address.
	absent.addr = strings.Replace(absent.addr, "127.0.0.1", "127.0.0.2", 1)
	reply := a.punch(absent)
	a.untilWaiting(loop.StagePunch, 1)
	for range 3 {
		p2pSay(t, p2pDial(t, "tcp", a.addr), "hello")
	}
	for range 3 {
		c := receive(t, a.Incoming())
		equal(t, "kind", c.Kind(), loop.Direct)
		p2pHear(t, c, "hello")
	}
	a.stillWaiting(reply)
}

// The other end's socket would wait behind them all.
func TestFullPoolClearsTheListenersQueueDuringAPunch(t *testing.T) {
	const callers = 100
	cfg := capped(3)
	// That is too short to give each caller its own 100 ms.
	cfg.ConnectTimeout, cfg.ConnectRetries = 9*time.Second, 0
	a, absent := p2pEnds(t, cfg)
	a.addr = p2pListen(a.rig, nil)
	absent.addr = strings.Replace(absent.addr, "127.0.0.1", "127.0.0.2", 1)
	reply := a.punch(absent)
	a.untilWaiting(loop.StagePunch, 1)
	var last net.Conn
	for range callers {
		last = p2pDialDuringPunch(t, a.addr)
	}
	p2pWantHangUp(t, last)
	a.stillWaiting(reply)
}

// p2pDialFrom connects as the other end of a punch does, from a shared port.
func p2pDialFrom(t *testing.T, from, to string) net.Conn {
	t.Helper()
	d := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.MustParseAddrPort(from))}
	d.Control = func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			check(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
			check(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1))
		})
	}
	c, err := d.Dial("tcp", to)
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func TestLateSocketOfAWonPunchIsNotTakenByAnotherPunchToItsHost(t *testing.T) {
	t.Parallel()
	a, absent := p2pEnds(t, capped(8))
	pending, slowWay := a.punch(absent), refusingAddr(t)
	a.granted(a.punch(&p2pEnd{name: "neighbour", addr: echoServer(t).addr}, slowWay))
	p2pWantHangUp(t, p2pDialFrom(t, slowWay, a.addr))
	a.stillWaiting(pending)
	far := p2pDialFrom(t, absent.addr, a.addr)
	p2pWantJoined(t, a.granted(pending), far)
}

// On FreeBSD a punch's socket refuses the port's callers between its bind and its connect.
func p2pDialDuringPunch(t *testing.T, addr string) net.Conn {
	c, err := net.Dial("tcp", addr)
	if runtime.GOOS == "freebsd" && errors.Is(err, syscall.ECONNREFUSED) {
		return p2pDial(t, "tcp", addr)
	}
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func TestPunchCarriesTLSWhenTheServerEndReachesAListenerFirst(t *testing.T) {
	t.Parallel()
	serverTLS, clientTLS := p2pCertificates()
	cfg := capped(8)
	cfg.ConnectRetries = 0
	shaking := make(chan bool, 8)
	client, server := p2pEnds(t, cfg, loop.WithHandshake(func(ctx context.Context, link loop.Link) (loop.Link, error) {
		secure := tls.Client(link.Conn, clientTLS)
		if link.Server {
			secure = tls.Server(link.Conn, serverTLS)
		}
		link.Conn = secure
		shaking <- link.Server
		return link, secure.HandshakeContext(ctx)
	}))
	client.addr = p2pListen(client.rig, nil)
	first := server.punch(client)
	equal(t, "servers at first", [2]bool{receive(t, shaking), receive(t, shaking)}, [2]bool{true, true})
	p2pWantOneSocket(t, client, server, client.granted(client.punch(server)), server.granted(first))
}

func TestPunchFromThePortOfAnEarlierConnection(t *testing.T) {
	for _, network := range []string{"tcp", "udp"} {
		a, b := p2pEnds(t, capped(8))
		stun := echoServer(t).addr
		for _, e := range []*p2pEnd{a, b} {
			c, err := e.Connect(t.Context(), "stun", loop.Contact{Network: network, Addrs: []string{stun}, LocalAddr: "127.0.0.1:0"})
			check(t, err)
			e.network, e.addr = network, c.LocalAddr().String()
		}
		near, far := p2pPunch(a, b)
		p2pWantJoined(t, near, far)
	}
}
