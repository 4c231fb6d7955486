package netpoll_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/berth/berth/netpoll"
	"golang.org/x/sys/unix"
)

// until polls for a state that no event announces.
func until(t *testing.T, what string, reached func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !reached(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func TestUnsentFallsAsTheOtherEndReads(t *testing.T) {
	near, far := tcpPair(t)
	near.fill()
	if n := netpoll.Unsent(near.fd); (n > 0) != (runtime.GOOS != "openbsd") {
		t.Fatalf("a full socket has %d bytes unsent", n)
	}
	until(t, "an empty send queue", func() bool {
		far.drain()
		return netpoll.Unsent(near.fd) == 0
	})
}

func TestCloseAfterDiscardInputIsNoReset(t *testing.T) {
	near, far := tcpPair(t)
	far.send("unread")
	near.await(unix.POLLIN)
	if netpoll.DiscardInput(near.fd) {
		t.Error("an open stream counts as ended")
	}
	near.close()
	far.await(unix.POLLIN)
	wantPeek(t, far, 0)
}

func TestDiscardInputFindsTheEndBehindData(t *testing.T) {
	near, far := unixPair(t)
	far.fill()
	far.close()
	if !netpoll.DiscardInput(near.fd) {
		t.Error("a closed stream counts as open")
	}
}

func TestQueuedCountsWhatAListenerHasToAccept(t *testing.T) {
	const waiting = 3
	want := 1
	if runtime.GOOS == "linux" || runtime.GOOS == "freebsd" {
		want = waiting
	}
	ln := listen(t, loopback, false)
	for range waiting {
		connect(t, ln.local, netpoll.Options{})
	}
	until(t, "the queue to fill", func() bool { return netpoll.Queued(ln.fd) == want })
	for range waiting {
		ln.accept()
	}
	local := listen(t, socketPath(t), false)
	connect(t, local.local, netpoll.Options{})
	if got := [2]int{netpoll.Queued(ln.fd), netpoll.Queued(local.fd)}; got != [2]int{0, 1} {
		t.Errorf("an empty listener and a Unix one with one connection have %v", got)
	}
}
