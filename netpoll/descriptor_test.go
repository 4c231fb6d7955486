package netpoll_test

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/berth/berth/netpoll"
	"golang.org/x/sys/unix"
)

func hasFlag(t *testing.T, fd, get, flag int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), get, 0)
	must(t, err)
	return flags&flag != 0
}

func TestPollerHoldsItsStatedDescriptorsUntilClose(t *testing.T) {
	want := 4
	if runtime.GOOS == "linux" {
		want = 1
	}
	left := openedBy(func() {
		var p *netpoll.Poller
		var err error
		held := openedBy(func() { p, err = netpoll.Open() })
		must(t, err)
		if len(held) != want {
			t.Errorf("holds descriptors %v, want %d", held, want)
		}
		for _, fd := range held {
			if !hasFlag(t, fd, unix.F_GETFD, unix.FD_CLOEXEC) {
				t.Errorf("descriptor %d would survive an exec", fd)
			}
		}
		must(t, p.Close())
	})
	if len(left) > 0 {
		t.Errorf("Close left descriptors %v", left)
	}
}

func TestSocketsAreNonBlockingAndCloseOnExec(t *testing.T) {
	dialled, accepted := tcpPair(t)
	datagram, _ := udpPair(t)
	for name, s := range map[string]*socket{"dialled": dialled, "accepted": accepted, "datagram": datagram, "listening": listen(t, loopback, false)} {
		if !hasFlag(t, s.fd, unix.F_GETFD, unix.FD_CLOEXEC) || !hasFlag(t, s.fd, unix.F_GETFL, unix.O_NONBLOCK) {
			t.Errorf("the %s socket lacks FD_CLOEXEC or O_NONBLOCK", name)
		}
	}
}

func TestPeekConsumesNothing(t *testing.T) {
	for network, pair := range streams {
		t.Run(network, func(t *testing.T) {
			near, far := pair(t)
			_, err := netpoll.Peek(near.fd)
			wantErrno(t, err, unix.EAGAIN)
			far.send("x")
			near.await(unix.POLLIN)
			wantPeek(t, near, 1)
			wantPeek(t, near, 1)
			near.drain()
			far.close()
			near.await(unix.POLLIN)
			wantPeek(t, near, 0)
		})
	}
}

func TestPeekSeesAnEmptyDatagram(t *testing.T) {
	near, far := udpPair(t)
	far.send("")
	near.await(unix.POLLIN)
	wantPeek(t, near, 0)
}

func wantPeek(t *testing.T, s *socket, want int) {
	t.Helper()
	if n, err := netpoll.Peek(s.fd); n != want || err != nil {
		t.Fatalf("Peek = %d, %v; want %d", n, err, want)
	}
}

// ranInChild runs t in a process of its own, and reports false inside that one.
func ranInChild(t *testing.T) bool {
	const inChild = "NETPOLL_TEST_CHILD"
	if os.Getenv(inChild) != "" {
		return false
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	child.Env = append(os.Environ(), inChild+"=1")
	if output, err := child.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return true
}

func TestSocketsKeepOffClosedStandardStreams(t *testing.T) {
	if ranInChild(t) {
		return
	}
	must(t, errors.Join(unix.Close(0), unix.Close(1), unix.Close(2)))
	dialled, accepted := tcpPair(t)
	for _, s := range []*socket{dialled, accepted, listen(t, loopback, false)} {
		if s.fd <= 2 || !hasFlag(t, s.fd, unix.F_GETFD, unix.FD_CLOEXEC) || !hasFlag(t, s.fd, unix.F_GETFL, unix.O_NONBLOCK) {
			t.Errorf("descriptor %d is a standard stream, or has lost its flags", s.fd)
		}
	}
}

func TestWithNoDescriptorLeft(t *testing.T) {
	const limit = 64
	if ranInChild(t) {
		return
	}
	ln := listen(t, loopback, false)
	for range 2 { // macOS drops a connection that it could not accept
		connect(t, ln.local, netpoll.Options{})
	}
	ln.await(unix.POLLIN)
	must(t, syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: limit}))
	if got, err := netpoll.DescriptorLimit(); got != limit || err != nil {
		t.Fatalf("DescriptorLimit = %d, %v; want %d", got, err, limit)
	}
	spare, _ := unixPair(t)
	for fd, err := unix.Dup(ln.fd); err == nil; fd, err = unix.Dup(ln.fd) {
		own(t, fd)
	}

	_, openErr := netpoll.Open()
	_, connectErr := netpoll.Connect(ln.local, netpoll.Options{})
	_, _, listenErr := netpoll.Listen(loopback, false)
	if !netpoll.Pending(ln.fd) {
		t.Error("Pending misses the connections")
	}
	_, _, _, acceptErr := netpoll.Accept(ln.fd)
	for _, err := range []error{openErr, connectErr, listenErr, acceptErr} {
		wantSyscallError(t, err, unix.EMFILE)
	}
	spare.close()
	ln.accept()
}
