package netpoll_test

import (
	"math"
	"testing"
	"time"

	"github.com/berth/berth/netpoll"
	"golang.org/x/sys/unix"
)

func TestHangingConnectIsPendingAndSilent(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		full := listen(t, loopback, false)
		must(t, unix.Listen(full.fd, 0))
		connect(t, full.local, netpoll.Options{})
		full.await(unix.POLLIN)

		s := startConnect(t, full.local, netpoll.Options{})
		r.add(s, 1, netpoll.Writable)
		r.wantSilence()
		_, _, err := netpoll.Connected(s.fd)
		wantErrno(t, err, unix.EINPROGRESS)
	})
}

func TestAbstractSocketKeepsItsName(t *testing.T) {
	name := netpoll.Addr{Path: "@" + socketPath(t).Path}
	if ln, s := listen(t, name, false), connect(t, name, netpoll.Options{}); ln.local != name || s.remote != name {
		t.Errorf("listener %v, remote %v; want %v", ln.local, s.remote, name)
	}
}

func TestKeepAlivePeriodIsWholeSecondsWithinTheLimit(t *testing.T) {
	for period, want := range map[time.Duration]int{1: 1, 15 * time.Second: 15, 1500 * time.Millisecond: 2, math.MaxInt64: 32767} {
		s, _ := tcpPair(t)
		must(t, netpoll.Tune(s.fd, period))
		tcp := func(name int) int { return s.option(unix.IPPROTO_TCP, name) }
		if got := [...]int{tcp(unix.TCP_KEEPIDLE), tcp(unix.TCP_KEEPINTVL), tcp(unix.TCP_KEEPCNT)}; got != [...]int{want, want, 3} {
			t.Errorf("%v gives idle, interval and count %v", period, got)
		}
	}
}
