package sock

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/berth/berth/netpoll"
)

// An adopted connection's Read has to start before its deadline. minAdoptedWait is usually
// enough for that, and maxAdoptedWait is the most that a goroutine which is held up gets.
const minAdoptedWait, maxAdoptedWait = time.Millisecond, 256 * time.Millisecond

// TryRead reads from wire, which is s or a wrapper around it. If nothing comes
// within wait it returns 0, nil: that timeout does not break the connection.
func (s *Socket) TryRead(wire net.Conn, p []byte, wait time.Duration) (int, error) {
	n, err := s.readWithin(wire, p, wait)
	// A timeout that leaves input in the kernel came before the Read had looked.
	for wait = 4 * minAdoptedWait; n == 0 && err == nil && len(p) > 0 && s.adopted && s.HasUnread(); wait *= 4 {
		if wait > maxAdoptedWait {
			return 0, os.ErrDeadlineExceeded
		}
		n, err = s.readWithin(wire, p, wait)
	}
	return n, err
}

func (s *Socket) readWithin(wire net.Conn, p []byte, wait time.Duration) (int, error) {
	mode := socketTrying
	switch {
	case !s.adopted:
	case wait <= 0 && s.isPlain(wire):
		n, err := s.readNow(p)
		if err == os.ErrDeadlineExceeded {
			return 0, nil
		}
		return n, err
	case wait <= 0 && s.knownEmpty():
		// A deadline that has passed yields only what the wrapper already holds.
		wait = -time.Second
	default:
		wait = max(wait, minAdoptedWait)
	}
	if wait <= 0 && !s.adopted {
		mode |= socketInstant
	} else {
		if err := wire.SetReadDeadline(time.Now().Add(wait)); err != nil {
			return 0, err
		}
		defer wire.SetReadDeadline(time.Time{})
	}
	s.state.Or(mode)
	defer s.state.And(^mode)
	n, err := wire.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return n, nil
	}
	return n, err
}

// isPlain reports whether reading the descriptor is the same as reading wire.
func (s *Socket) isPlain(wire net.Conn) bool {
	switch wire.(type) {
	case *net.TCPConn, *net.UnixConn:
		return !s.datagram && stream(wire) == s.stream
	}
	return false
}

func (s *Socket) knownEmpty() (empty bool) {
	s.Control(func(fd int) {
		_, err := netpoll.Peek(fd)
		empty = err == syscall.EAGAIN
	})
	return empty
}

// A rawRead is the closure of one read, kept so that TryRead allocates nothing.
type rawRead struct {
	call func(fd uintptr)
	p    []byte
	n    int
	err  error
}

var freeReads = sync.Pool{New: func() any {
	read := &rawRead{}
	read.call = func(fd uintptr) { read.n, read.err = syscall.Read(int(fd), read.p) }
	return read
}}

// readNow neither waits nor heeds a deadline.
func (s *Socket) readNow(p []byte) (int, error) {
	read := freeReads.Get().(*rawRead)
	defer freeReads.Put(read)
	read.p = p
	closed := s.raw.Control(read.call) != nil
	read.p = nil
	switch {
	case closed:
		return 0, net.ErrClosed
	case read.err == syscall.EAGAIN:
		return 0, os.ErrDeadlineExceeded
	case read.err != nil:
		return 0, os.NewSyscallError("read", read.err)
	case read.n == 0 && len(p) > 0:
		return 0, io.EOF
	}
	return read.n, nil
}
