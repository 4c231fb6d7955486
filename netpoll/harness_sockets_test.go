package netpoll_test

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/berth/berth/netpoll"
	"golang.org/x/sys/unix"
)

var loopback = netpoll.Addr{IP: netip.MustParseAddrPort("127.0.0.1:0")}

// A socket is a descriptor that closes with its test, unless it has already.
type socket struct {
	t             *testing.T
	fd            int
	local, remote netpoll.Addr
}

func own(t *testing.T, fd int) *socket {
	s := &socket{t: t, fd: fd}
	t.Cleanup(s.close)
	return s
}

func (s *socket) close() {
	unix.Close(s.fd)
	s.fd = -1
}

func (s *socket) reset() {
	s.t.Helper()
	must(s.t, unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
	s.close()
}

func (s *socket) send(text string) {
	s.t.Helper()
	_, err := unix.Write(s.fd, []byte(text))
	must(s.t, err)
}

// fill writes until the socket takes no more.
func (s *socket) fill() {
	s.t.Helper()
	for chunk := make([]byte, 4096); ; {
		if _, err := unix.Write(s.fd, chunk); err != nil {
			wantErrno(s.t, err, unix.EAGAIN)
			return
		}
	}
}

func (s *socket) drain() {
	for chunk := make([]byte, 4096); ; {
		if n, _ := unix.Read(s.fd, chunk); n <= 0 {
			return
		}
	}
}

// await blocks until the kernel shows one of the poll(2) states, or an error.
func (s *socket) await(states int16) {
	s.t.Helper()
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: states}}, int(patience.Milliseconds()))
		if n == 1 {
			return
		} else if err != unix.EINTR {
			s.t.Fatalf("poll for %#x: %d, %v", states, n, err)
		}
	}
}

func (s *socket) option(level, name int) int {
	s.t.Helper()
	value, err := unix.GetsockoptInt(s.fd, level, name)
	must(s.t, err)
	return value
}

func wantErrno(t *testing.T, err error, errno unix.Errno) {
	t.Helper()
	if err != errno {
		t.Fatalf("got %#v, want a bare %q", err, errno)
	}
}

func listen(t *testing.T, at netpoll.Addr, share bool) *socket {
	t.Helper()
	fd, bound, err := netpoll.Listen(at, share)
	must(t, err)
	s := own(t, fd)
	s.local = bound
	return s
}

func (s *socket) accept() *socket {
	s.t.Helper()
	s.await(unix.POLLIN)
	fd, local, remote, err := netpoll.Accept(s.fd)
	must(s.t, err)
	conn := own(s.t, fd)
	conn.local, conn.remote = local, remote
	return conn
}

func startConnect(t *testing.T, to netpoll.Addr, o netpoll.Options) *socket {
	t.Helper()
	fd, err := netpoll.Connect(to, o)
	must(t, err)
	return own(t, fd)
}

func (s *socket) finishConnect() (err error) {
	s.t.Helper()
	s.await(unix.POLLOUT)
	s.local, s.remote, err = netpoll.Connected(s.fd)
	return err
}

func connect(t *testing.T, to netpoll.Addr, o netpoll.Options) *socket {
	t.Helper()
	s := startConnect(t, to, o)
	must(t, s.finishConnect())
	return s
}

func tcpPair(t *testing.T) (near, far *socket) {
	t.Helper()
	ln := listen(t, loopback, false)
	defer ln.close()
	return connect(t, ln.local, netpoll.Options{}), ln.accept()
}

// unixPair is for exact counts of events: what one end does has reached the
// other when the call returns, which TCP does not promise.
func unixPair(t *testing.T) (near, far *socket) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	must(t, err)
	must(t, errors.Join(unix.SetNonblock(fds[0], true), unix.SetNonblock(fds[1], true)))
	return own(t, fds[0]), own(t, fds[1])
}

// refusingAddr returns the port of a connected socket. A port that is only
// bound would not do: macOS ignores connects to it.
func refusingAddr(t *testing.T) netpoll.Addr {
	ln := listen(t, loopback, false)
	return connect(t, ln.local, netpoll.Options{Local: loopback.IP}).local
}

func boundUDP(t *testing.T) *socket {
	t.Helper()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	must(t, err)
	s := own(t, fd)
	must(t, unix.Bind(fd, sockaddr4(loopback)))
	bound, err := unix.Getsockname(fd)
	must(t, err)
	s.local.IP = netip.AddrPortFrom(loopback.IP.Addr(), uint16(bound.(*unix.SockaddrInet4).Port))
	return s
}

func sockaddr4(a netpoll.Addr) unix.Sockaddr {
	return &unix.SockaddrInet4{Addr: a.IP.Addr().As4(), Port: int(a.IP.Port())}
}

func udpPair(t *testing.T) (near, far *socket) {
	t.Helper()
	far = boundUDP(t)
	near = connect(t, far.local, netpoll.Options{Datagram: true})
	must(t, unix.Connect(far.fd, sockaddr4(near.local)))
	return near, far
}

// refuseDatagram gives near an error. far keeps its port but turns to another peer.
func refuseDatagram(t *testing.T, near, far *socket) {
	t.Helper()
	must(t, unix.Connect(far.fd, sockaddr4(boundUDP(t).local)))
	near.send("anyone?")
}

// openedBy returns the descriptors that do leaves open.
func openedBy(do func()) []int {
	list := func() (open []int) {
		for fd := range 1024 {
			if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil {
				open = append(open, fd)
			}
		}
		return open
	}
	if r, w, err := os.Pipe(); err == nil { // starts Go's own poller, which stays
		r.Close()
		w.Close()
	}
	before := list()
	do()
	return slices.DeleteFunc(list(), func(fd int) bool { return slices.Contains(before, fd) })
}
