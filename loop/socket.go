package loop

import (
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berth/berth/netpoll"
	"github.com/berth/berth/pool"
)

// A socket's state word holds these flags, and above them its calls in flight.
const (
	socketBroken uint32 = 1 << iota
	socketClosed
	socketHasDeadline
	// socketExposed says that the descriptor was lent out, and may now linger.
	socketExposed
	// socketProbing says that a read which finds nothing is no fault.
	// socketInstant says that such a read must not wait.
	socketProbing
	socketInstant
	socketCall
)

// A stream is an *os.File for the pool's own sockets, which unlike net.FileConn
// needs no second descriptor, or else the innermost layer of an adopted net.Conn.
type stream interface {
	io.ReadWriteCloser
	SetDeadline(time.Time) error
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// A socket is the net.Conn at the bottom of a connection. It tells the reactor
// of its first error and of its closing, whatever has been wrapped around it.
// The reactor must not call its exported methods.
type socket struct {
	state             atomic.Uint32
	datagram, adopted bool
	stream            stream
	// raw is nil for an adopted connection that does not show its descriptor.
	raw           syscall.RawConn
	local, remote netpoll.Addr
	loop          *Loop
	owner         *connection
}

func (r *reactor) newSocket(c *connection, e established, datagram bool) *socket {
	file := os.NewFile(uintptr(e.fd), "socket")
	raw, _ := file.SyscallConn() // fails only for a nil file
	return &socket{datagram: datagram, stream: file, raw: raw, local: e.local, remote: e.remote, loop: r.Loop, owner: c}
}

// control calls f with the descriptor, which stays open meanwhile. It reports
// false if there is none.
func (s *socket) control(f func(fd int)) bool {
	return s.raw != nil && s.raw.Control(func(fd uintptr) { f(int(fd)) }) == nil
}

func (s *socket) is(flags uint32) bool { return s.state.Load()&flags != 0 }

func (s *socket) busy() bool { return s.state.Load() >= socketCall }

func (s *socket) beginCall() (open bool) { return s.state.Add(socketCall)&socketClosed == 0 }

func (s *socket) endCall() { s.state.Add(^(socketCall - 1)) }

func (s *socket) Read(p []byte) (n int, err error) {
	if err = net.ErrClosed; s.beginCall() {
		n, err = s.read(p)
		// An empty datagram holds a NAT mapping open, and is not the end.
		for s.datagram && err == io.EOF {
			n, err = s.read(p)
		}
	}
	s.endCall()
	if err == nil {
		return n, nil
	}
	if s.is(socketProbing) && os.IsTimeout(err) {
		return n, os.ErrDeadlineExceeded
	}
	if err != io.EOF {
		err = s.opError("read", err)
	}
	s.fail(err)
	return n, err
}

func (s *socket) read(p []byte) (int, error) {
	if s.is(socketInstant) {
		return s.readNow(p)
	}
	n, err := s.stream.Read(p)
	if err != nil && s.is(socketProbing) && os.IsTimeout(err) {
		// A short wait can be over before the first look.
		return s.readNow(p)
	}
	return n, err
}

func (s *socket) Write(p []byte) (n int, err error) {
	if err = net.ErrClosed; s.beginCall() {
		n, err = s.stream.Write(p)
	}
	s.endCall()
	if err != nil {
		err = s.opError("write", err)
		s.fail(err)
	}
	return n, err
}

// CloseWrite half-closes the socket, which is then never reused.
func (s *socket) CloseWrite() (err error) {
	s.spoil(pool.ReasonDiscarded, nil)
	if !s.control(func(fd int) { err = os.NewSyscallError("shutdown", syscall.Shutdown(fd, syscall.SHUT_WR)) }) {
		err = net.ErrClosed
	}
	return s.opError("close", err)
}

// SyscallConn lends out the descriptor, as for setting an option.
func (s *socket) SyscallConn() (syscall.RawConn, error) {
	s.state.Or(socketExposed)
	return s.raw, nil
}

func (s *socket) SetDeadline(t time.Time) error {
	return s.noteDeadline(t, s.stream.SetDeadline(t))
}

func (s *socket) SetReadDeadline(t time.Time) error {
	return s.noteDeadline(t, s.stream.SetReadDeadline(t))
}

func (s *socket) SetWriteDeadline(t time.Time) error {
	return s.noteDeadline(t, s.stream.SetWriteDeadline(t))
}

func (s *socket) noteDeadline(t time.Time, err error) error {
	if !t.IsZero() {
		s.state.Or(socketHasDeadline)
	}
	return s.opError("set", err)
}

// takeDeadline reports whether a deadline was set since the last call.
func (s *socket) takeDeadline() bool {
	return s.is(socketHasDeadline) && s.state.And(^socketHasDeadline) != 0
}

func (s *socket) LocalAddr() net.Addr  { return netAddr(s.local, s.datagram) }
func (s *socket) RemoteAddr() net.Addr { return netAddr(s.remote, s.datagram) }

func netAddr(a netpoll.Addr, datagram bool) net.Addr {
	switch {
	case !a.IP.IsValid():
		return &net.UnixAddr{Net: "unix", Name: a.Path}
	case datagram:
		return net.UDPAddrFromAddrPort(a.IP)
	}
	return net.TCPAddrFromAddrPort(a.IP)
}

// opError gives an error of package os the shape that package net would.
func (s *socket) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	if path, ok := err.(*os.PathError); ok {
		err = path.Err
	}
	if errno, ok := err.(syscall.Errno); ok {
		err = os.NewSyscallError(op, errno)
	}
	if s.is(socketClosed) {
		err = net.ErrClosed
	}
	remote := s.RemoteAddr()
	return &net.OpError{Op: op, Net: remote.Network(), Source: s.LocalAddr(), Addr: remote, Err: err}
}

func (s *socket) fail(err error) {
	if err == io.EOF {
		s.spoil(pool.ReasonHungUp, nil)
	} else {
		s.spoil(pool.ReasonIOError, err)
	}
}

func (s *socket) spoil(reason pool.Reason, err error) {
	if s.state.Or(socketBroken)&(socketBroken|socketClosed) == 0 {
		s.loop.post(&spoilage{s.owner, reason, err})
	}
}

type spoilage struct {
	conn   *connection
	reason pool.Reason
	err    error
}

func (s *spoilage) handle(r *reactor) { r.pool.Spoil(s.conn.pooled, s.reason, s.err) }
