package loop_test

import (
	"net"
	"net/netip"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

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
	a, absent := p2pEnds(t, capped(8))
	pending, slowWay := a.punch(absent), refusingAddr(t)
	a.granted(a.punch(&p2pEnd{name: "neighbour", addr: echoServer(t).addr}, slowWay))
	p2pWantHangUp(t, p2pDialFrom(t, slowWay, a.addr))
	a.stillWaiting(pending)
	far := p2pDialFrom(t, absent.addr, a.addr)
	p2pWantJoined(t, a.granted(pending), far)
}
