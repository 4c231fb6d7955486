package loop_test

import (
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/loop"
)

// A p2pUDPPeer is a plain UDP socket that a test speaks through.
type p2pUDPPeer struct {
	*net.UDPConn
	t *testing.T
}

func p2pListenUDP(t *testing.T) p2pUDPPeer {
	c, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return p2pUDPPeer{c, t}
}

func (p p2pUDPPeer) addr() string { return p.LocalAddr().String() }

func (p p2pUDPPeer) send(to string, datagrams ...string) {
	p.t.Helper()
	for _, d := range datagrams {
		_, err := p.WriteToUDPAddrPort([]byte(d), netip.MustParseAddrPort(to))
		check(p.t, err)
	}
}

func (p p2pUDPPeer) connect(r *rig, peer string) *loop.Conn {
	p.t.Helper()
	return r.granted(r.send(loop.Request{Peer: peer, Contact: &loop.Contact{Network: "udp", Addrs: []string{p.addr()}}}))
}

// answerPunch plays the other end of e's punch.
func (p p2pUDPPeer) answerPunch(e *p2pEnd, answer string) *loop.Conn {
	p.t.Helper()
	reply := e.punch(&p2pEnd{name: "punched", addr: p.addr()})
	for range 2 {
		equal(p.t, "a punch's datagram", p2pDatagram(p.t, p), "")
	}
	e.stillWaiting(reply)
	p.send(e.addr, answer)
	return e.granted(reply)
}

func p2pDatagram(t *testing.T, c net.Conn) string {
	t.Helper()
	check(t, c.SetReadDeadline(time.Now().Add(patience)))
	buffer := make([]byte, 64)
	n, err := c.Read(buffer)
	check(t, err)
	return string(buffer[:n])
}

// p2pUnusedUDPAddr holds a port with a socket that is connected to itself, and so
// takes nobody's datagrams.
func p2pUnusedUDPAddr(t *testing.T) string {
	fd, addr := p2pBindShared(t, unix.SOCK_DGRAM)
	t.Cleanup(func() { unix.Close(fd) })
	self, err := unix.Getsockname(fd)
	check(t, err)
	check(t, unix.Connect(fd, self))
	return addr
}

func p2pUDPEnds(t *testing.T, cfg loop.Config, opts ...loop.Option) (client, server *p2pEnd) {
	client, server = p2pEnds(t, cfg, opts...)
	for _, e := range []*p2pEnd{client, server} {
		e.network, e.addr = "udp", p2pUnusedUDPAddr(t)
	}
	return client, server
}

func TestUDPReadReturnsOneDatagramAndSkipsEmptyOnes(t *testing.T) {
	r, far := start(t, capped(2)), p2pListenUDP(t)
	c := far.connect(r, "peer")
	p2pSay(t, c, "question")
	equal(t, "first datagram out", p2pDatagram(t, far), "question")
	far.send(c.LocalAddr().String(), "one", "", "", "two")
	equal(t, "first datagram in", p2pDatagram(t, c), "one")
	equal(t, "second datagram in", p2pDatagram(t, c), "two")
	c.Release()
	equal(t, "connection", r.checkout("peer").ID(), c.ID())
}

func TestUDPConnectionToAClosedPortIsDropped(t *testing.T) {
	r := start(t, capped(2))
	c, err := r.Connect(t.Context(), "peer", loop.Contact{Network: "udp", Addrs: []string{p2pUnusedUDPAddr(t)}})
	check(t, err)
	p2pSay(t, c, "anyone?")
	check(t, c.SetReadDeadline(time.Now().Add(patience)))
	_, err = c.Read(make([]byte, 8))
	wantError(t, err, syscall.ECONNREFUSED)
	c.Release()
	r.untilOpen(0)
}

func TestUDPSharesTheCapAndTheTiers(t *testing.T) {
	recordEvents(t)
	e, _ := p2pUDPEnds(t, capped(2), echoServer(t).forAll())
	punched := p2pListenUDP(t).answerPunch(e, "")
	punched.Release()
	far := p2pListenUDP(t)
	direct := far.connect(e.rig, "direct")
	direct.Release()

	e.use("tcp")
	e.closes(direct.ID(), loop.ReasonEvicted)
	p2pSay(t, e.checkout("direct"), "from the cache")
	equal(t, "datagram", p2pDatagram(t, far), "from the cache")
	equal(t, "punched connection", e.checkout("punched").ID(), punched.ID())
	equal(t, "most slots held", e.stats().PeakOpen, 2)
}

func TestUDPPunchJoinsEndsThatStartApart(t *testing.T) {
	t.Parallel()
	a, b := p2pUDPEnds(t, capped(1))
	first := a.punch(b)
	time.Sleep(500 * time.Millisecond) // several datagrams are refused
	a.stillWaiting(first)
	second := b.punch(a)
	p2pWantOneSocket(t, a, b, a.granted(first), b.granted(second))
	equal(t, "failed tries", a.stats().DialFailures, 0)
}

func TestUDPPunchKeepsTheDatagramThatEndedIt(t *testing.T) {
	t.Parallel()
	e, _ := p2pUDPEnds(t, capped(1))
	equal(t, "datagram", p2pDatagram(t, p2pListenUDP(t).answerPunch(e, "early")), "early")
}

func TestHopelessUDPPunchSaysSo(t *testing.T) {
	t.Parallel()
	cfg := capped(1)
	cfg.ConnectTimeout, cfg.ConnectRetries = 300*time.Millisecond, 0
	a, absent := p2pUDPEnds(t, cfg)
	wantText(t, a.refused(a.punch(absent), loop.ErrTimeout), "hole punch failed")
	a.untilOpen(0)
}

func TestKeepAliveSendsEmptyDatagramsOnPunchedUDPOnly(t *testing.T) {
	t.Parallel()
	cfg := capped(2)
	cfg.KeepAlive = 20 * time.Millisecond
	e, _ := p2pUDPEnds(t, cfg)
	farDirect, farPunched := p2pListenUDP(t), p2pListenUDP(t)
	farDirect.connect(e.rig, "direct").Release()
	c := farPunched.answerPunch(e, "")
	p2pSay(t, c, "the punch is over")
	for p2pDatagram(t, farPunched) == "" {
	}
	c.Release()
	for range 5 {
		equal(t, "keep-alive", p2pDatagram(t, farPunched), "")
	}
	p2pSay(t, e.checkout("direct"), "first")
	equal(t, "first direct datagram", p2pDatagram(t, farDirect), "first")
}

func TestWatchedUDPIsDeliveredForDataButNotForKeepAlives(t *testing.T) {
	e, _ := p2pUDPEnds(t, capped(2), withLink(func(link *loop.Link) { link.Watch = true }))
	roundTrip := e.adoptEcho("other", loop.Direct)
	far := p2pListenUDP(t)
	far.answerPunch(e, "").Release()
	far.send(e.addr, "", "", "")
	roundTrip()
	equal(t, "deliveries", len(e.Incoming()), 0)
	far.send(e.addr, "", "news")
	equal(t, "datagram", p2pDatagram(t, receive(t, e.Incoming())), "news")
}

func TestUDPCannotListen(t *testing.T) {
	_, err := start(t, capped(1)).Listen(t.Context(), loop.Contact{Network: "udp", LocalAddr: "127.0.0.1:0"})
	wantText(t, err, "UDP has no connections to accept")
}

// Between bind and connect, a socket takes datagrams from anyone.
func TestUDPPunchIsNotEndedByAnotherPeersDatagram(t *testing.T) {
	t.Parallel()
	e, _ := p2pUDPEnds(t, capped(1))
	other, to := p2pListenUDP(t), netip.MustParseAddrPort(e.addr)
	go func() {
		for range 1_000_000 {
			if _, err := other.WriteToUDPAddrPort([]byte("other"), to); err != nil {
				return
			}
		}
	}()
	for range 100 {
		far := p2pListenUDP(t)
		reply := e.punch(&p2pEnd{name: "punched", addr: far.addr()})
		p2pDatagram(t, far)
		until(t, "the punch to end", func() bool {
			far.send(e.addr, "expected") // lost while the other's fill the socket
			return len(reply) > 0
		})
		c := e.granted(reply)
		equal(t, "first datagram", p2pDatagram(t, c), "expected")
		c.Close()
		far.Close()
	}
}
