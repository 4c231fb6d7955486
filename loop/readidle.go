package loop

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

// ReadIdle is Read, except that it returns 0, nil if nothing comes within wait,
// and the connection stays reusable. With a wait of 0 it takes only what has
// arrived. It may clear the read deadline, and must not run beside another read.
// It fails on a shared connection; see [Link.MaxLeases].
//
// TLS can hold data that the socket no longer shows, so read until 0 before
// releasing a watched connection.
func (c *Conn) ReadIdle(p []byte, wait time.Duration) (int, error) {
	if !c.beginCall() {
		return 0, net.ErrClosed
	}
	if c.conn.shared {
		c.endCall(nil)
		return 0, errors.New("berth: ReadIdle needs the whole connection, but its Link.MaxLeases is above 1")
	}
	if c.conn.hasPeeked {
		n, err := c.conn.read(p)
		return n, c.endCall(err)
	}
	n, err := c.conn.socket.probe(c.conn.wire, p, wait)
	return n, c.endCall(err)
}

// read starts with the byte that was taken to learn whether a wrapper held data.
func (c *connection) read(p []byte) (int, error) {
	if !c.hasPeeked || len(p) == 0 {
		return c.wire.Read(p)
	}
	c.hasPeeked = false
	p[0] = c.peeked[0]
	// An error here has been noted by the socket, or will come again.
	n, _ := c.socket.probe(c.wire, p[1:], 0)
	return 1 + n, nil
}

// probe reads from wire, which lies on s, and takes silence for no fault.
func (s *socket) probe(wire net.Conn, p []byte, wait time.Duration) (int, error) {
	mode := socketProbing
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

// A rawRead is the closure of one read, kept so that a probe allocates nothing.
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
func (s *socket) readNow(p []byte) (int, error) {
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
