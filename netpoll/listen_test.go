package netpoll_test

import (
	"testing"

	"github.com/berth/berth/netpoll"
	"golang.org/x/sys/unix"
)

func TestPendingAndAcceptFollowTheQueue(t *testing.T) {
	ln := listen(t, loopback, false)
	for range 2 {
		_, _, _, err := netpoll.Accept(ln.fd)
		wantErrno(t, err, unix.EAGAIN)
		if netpoll.Pending(ln.fd) {
			t.Fatal("Pending with an empty queue")
		}
		connect(t, ln.local, netpoll.Options{})
		if ln.await(unix.POLLIN); !netpoll.Pending(ln.fd) {
			t.Fatal("Pending misses a connection")
		}
		ln.accept()
	}
}

func TestAcceptGetsPastAConnectionResetInTheQueue(t *testing.T) {
	ln := listen(t, loopback, false)
	connect(t, ln.local, netpoll.Options{}).reset()
	live := connect(t, ln.local, netpoll.Options{})
	got := ln.accept()
	if got.remote != live.local { // Linux hands out the dead one too
		got = ln.accept()
	}
	if got.remote != live.local {
		t.Error("the live connection was not accepted")
	}
}

func TestOnlyASharingListenerJoinsAPort(t *testing.T) {
	for _, firstShares := range []bool{false, true} {
		first := listen(t, loopback, firstShares)
		var err error
		if left := openedBy(func() { _, _, err = netpoll.Listen(first.local, false) }); len(left) > 0 {
			t.Errorf("left descriptors %v", left)
		}
		wantSyscallError(t, err, unix.EADDRINUSE)
		listen(t, first.local, true)
	}
}

func TestConnectCanShareAListenersPort(t *testing.T) {
	for _, share := range []bool{false, true} {
		source := listen(t, loopback, share).local
		for range 2 {
			target := listen(t, loopback, false)
			connect(t, target.local, netpoll.Options{Local: source.IP, Share: true})
			if from := target.accept().remote; from != source {
				t.Errorf("came from %v, want %v", from, source)
			}
		}
	}
}

func TestListenerRestartsWhileItsConnectionsRemain(t *testing.T) {
	ln := listen(t, loopback, false)
	connect(t, ln.local, netpoll.Options{})
	ln.accept()
	ln.close()
	listen(t, ln.local, false)
}
