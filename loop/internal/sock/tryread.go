package sock

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// minAdoptedWait lets an adopted connection's Read start before its deadline.
const minAdoptedWait = time.Millisecond

// TryRead reads from wire, which is s or a wrapper around it. If nothing comes
// within wait it returns 0, nil: that timeout does not break the connection.
func (s *Socket) TryRead(wire net.Conn, p []byte, wait time.Duration) (int, error) {
	mode := socketTrying
	if s.adopted {
		wait = max(wait, minAdoptedWait)
	}
	if wait <= 0 {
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

// A rawRead is the closure of one read, kept so that TryRead allocates nothing.
type rawRead struct {
	call func(fd uintptr)
	p    []byte
	n    int
	err  error
}

var spareReads = sync.Pool{New: func() any {
	read := &rawRead{}
	read.call = func(fd uintptr) { read.n, read.err = syscall.Read(int(fd), read.p) }
	return read
}}

// readNow neither waits nor heeds a deadline.
func (s *Socket) readNow(p []byte) (int, error) {
	read := spareReads.Get().(*rawRead)
	defer spareReads.Put(read)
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
