package netpoll_test

import (
	"testing"
	"time"

	"github.com/berth/berth/netpoll"
	"golang.org/x/sys/unix"
)

func TestPathIsPendingOnlyWhileDataIsOutstanding(t *testing.T) {
	near, far := tcpPair(t)
	state := func() netpoll.PathState { return netpoll.CheckPath(near.fd, time.Minute) }
	if near.fill(); state() != netpoll.PathPending {
		t.Fatalf("a full socket is in state %d", state())
	}
	until(t, "keep-alive to take over", func() bool {
		far.drain()
		return state() == netpoll.PathCovered
	})
	near.fill()
	far.reset()
	until(t, "a reset to end the checks", func() bool { return state() == netpoll.PathCovered })
}

func TestAbortIsAHangupAndAnError(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		near, _ := tcpPair(t)
		r.add(near, 1, netpoll.Hangup)
		must(t, netpoll.Abort(near.fd))
		r.wantHangup(1)
		_, err := netpoll.Peek(near.fd)
		wantSyscallError(t, err, unix.ECONNRESET)
	})
}

func TestRoundTripIsKnownFromTheConnect(t *testing.T) {
	near, _ := tcpPair(t)
	if got := netpoll.RoundTrip(near.fd); got <= 0 || got > time.Minute {
		t.Errorf("the round trip on loopback is %v", got)
	}
}
