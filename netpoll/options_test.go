package netpoll_test

import (
	"testing"
	"time"

	"github.com/berth/berth/netpoll"
	"golang.org/x/sys/unix"
)

func TestTuneTurnsKeepAliveOnAndOff(t *testing.T) {
	for _, periods := range [][]time.Duration{{time.Minute, 0}, {0, time.Nanosecond}} {
		s, _ := tcpPair(t)
		for _, period := range periods {
			must(t, netpoll.Tune(s.fd, period))
			if on := s.option(unix.SOL_SOCKET, unix.SO_KEEPALIVE) != 0; on != (period > 0) {
				t.Errorf("keep-alive is %v for a period of %v", on, period)
			}
			if s.option(unix.IPPROTO_TCP, unix.TCP_NODELAY) == 0 {
				t.Errorf("TCP_NODELAY is off for a period of %v", period)
			}
		}
	}
}

func TestStopLingeringKeepsOnlyAReset(t *testing.T) {
	for before, wantOn := range map[unix.Linger]bool{{}: false, {Onoff: 1, Linger: 30}: false, {Onoff: 1}: true} {
		s, _ := tcpPair(t)
		must(t, unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &before))
		must(t, netpoll.StopLingering(s.fd))
		after, err := unix.GetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER)
		must(t, err)
		if on := after.Onoff != 0; on != wantOn || on && after.Linger != 0 {
			t.Errorf("%+v became %+v", before, *after)
		}
	}
}

func TestHelpersReportAClosedDescriptor(t *testing.T) {
	_, peekErr := netpoll.Peek(-1)
	_, _, connectedErr := netpoll.Connected(-1)
	_, _, _, acceptErr := netpoll.Accept(-1)
	for _, err := range []error{peekErr, connectedErr, acceptErr, netpoll.Tune(-1, 0), netpoll.StopLingering(-1)} {
		wantSyscallError(t, err, unix.EBADF)
	}
}
