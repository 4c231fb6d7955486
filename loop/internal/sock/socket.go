// Package sock is the net.Conn at the bottom of each pooled connection. It keeps
// the state that leases, wrappers and the reactor share without a lock.
package sock

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berth/berth/loop/internal/address"
	"github.com/berth/berth/netpoll"
)

// A socket's state word holds these flags, and above them its calls in flight.
const (
	socketBroken uint64 = 1 << iota
	socketClosed
	socketHasDeadline
	// socketExposed says that the descriptor was lent out, and may now linger.
	socketExposed
	// socketSpoken says that a byte has been read, or a Write has begun.
	socketSpoken
	// socketAllowsTimeouts says that a timeout does not spoil the socket, and socketExcused
	// that there has been one.
	socketAllowsTimeouts
	socketExcused
	// socketTrying says that a read which finds nothing is no fault.
	// socketInstant says that such a read must not wait, and socketMuted that it is
	// to find nothing. socketAsked says that there has been a muted read.
	socketTrying
	socketInstant
	socketMuted
	socketAsked
	// These are input.go's.
	socketUsed
	socketWroteLast
	socketAnswered

	// socketWritten says that there may be unacknowledged data.
	socketWritten
	socketWrittenUnseen
	// socketChecking says that pathTimer runs, and socketNewWrite that there was a
	// write since it last fired. The next two are what its checks have found.
	socketChecking
	socketNewWrite
	socketWasPending
	socketTimedOut

	socketGentle
	// socketAbandoned says that its flush is not to wait any more.
	socketAbandoned
	socketGoodbye
	socketHalfClosed

	// These are hangup.go's. socketSpokeFirst says that an unprompted write has begun.
	socketHungUp
	socketUnprompted
	socketSpokeFirst

	// These are traffic.go's.
	socketReceived
	socketSent
	socketReporting
	socketReclaimed

	// A Read adds socketCall and a Write socketWriteCall, which leaves room for
	// 65,535 of each at once.
	socketCall
	socketWriteCall = socketCall << 16
)

// A stream is an *os.File for the pool's own sockets, which unlike net.FileConn
// needs no second descriptor, or else the innermost layer of an adopted net.Conn.
type stream interface {
	io.ReadWriteCloser
	SetDeadline(time.Time) error
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// A Socket is the net.Conn at the bottom of a connection. It tells its Owner of
// its first error and of its closing, whatever has been wrapped around it.
//
// The reactor may call Control, CloseIfQuiet, Tune and the methods that only report
// or record state. The others can block, or call the Owner.
type Socket struct {
	state             atomic.Uint64
	datagram, adopted bool
	// layered says that Adopt was given a wrapper.
	layered, tcp bool
	stream       stream
	// raw is nil for an adopted connection that does not show its descriptor.
	raw syscall.RawConn
	// beneath is the pool's own socket under such a connection, if that is known.
	beneath       *Socket
	local, remote netpoll.Addr
	owner         Owner
	// pathTimer is nil if the path needs no checks.
	pathTimer *time.Timer
	keepAlive time.Duration
	// trustedUntil is when Unheard must next ask the kernel, counted from origin.
	trustedUntil atomic.Int64
}

// An Owner hears what becomes of a socket, on whichever goroutine saw it.
type Owner interface {
	// Spoiled reports the first I/O error, which may be io.EOF, or with nil a half-close.
	Spoiled(err error)
	// Flushing reports that Flush has to wait.
	Flushing()
	// FlushPaused reports each second without progress, and then the end of that pause.
	// The answer may be a call of AbandonFlush.
	FlushPaused(paused bool)
	// Stopping is closed when every flush must end.
	Stopping() <-chan struct{}
	// Traffic reports that bytes have passed; see ReportTraffic.
	Traffic()
	// Closed reports that Close has closed the descriptor.
	Closed()
}

// New takes over fd, a connected non-blocking socket.
func New(fd int, local, remote netpoll.Addr, datagram bool, owner Owner) *Socket {
	file := os.NewFile(uintptr(fd), "socket")
	raw, _ := file.SyscallConn() // fails only for a nil file
	tcp := remote.IP.IsValid() && !datagram
	return &Socket{datagram: datagram, tcp: tcp, stream: file, raw: raw, local: local, remote: remote, owner: owner}
}

// Datagram reports whether each Read returns one datagram.
func (s *Socket) Datagram() bool { return s.datagram }

// Lent reports whether other code has had the descriptor, and so may have
// duplicated it or set options on it.
func (s *Socket) Lent() bool { return s.adopted || s.is(socketExposed) }

// Broken reports whether the socket has seen an I/O error or a half-close.
func (s *Socket) Broken() bool { return s.is(socketBroken) }

// Closed reports whether closing has begun.
func (s *Socket) Closed() bool { return s.is(socketClosed) }

// Spoken reports whether a byte has been read, or a Write has begun.
func (s *Socket) Spoken() bool { return s.is(socketSpoken) }

func (s *Socket) noteSpoken() {
	if !s.Spoken() {
		s.state.Or(socketSpoken)
	}
}

// Ends returns the addresses of one of the pool's own sockets.
func (s *Socket) Ends() (local, remote netpoll.Addr) { return s.local, s.remote }

// HasDeadline reports whether a deadline was set since the last TakeDeadline.
func (s *Socket) HasDeadline() bool { return s.is(socketHasDeadline) }

// Control calls f with the descriptor, which stays open meanwhile. It reports
// false if there is none.
func (s *Socket) Control(f func(fd int)) bool {
	return s.raw != nil && s.raw.Control(func(fd uintptr) { f(int(fd)) }) == nil
}

func (s *Socket) is(flags uint64) bool { return s.state.Load()&flags != 0 }

// set costs only a load when it clears a flag that is clear already.
func (s *Socket) set(flag uint64, on bool) {
	if on {
		s.state.Or(flag)
	} else if s.is(flag) {
		s.state.And(^flag)
	}
}

// Busy reports whether a Read or Write is running.
func (s *Socket) Busy() bool { return s.state.Load() >= socketCall }

func (s *Socket) beginCall(call uint64) (open bool) { return s.state.Add(call)&socketClosed == 0 }

func (s *Socket) endCall(call uint64) { s.state.Add(-call) }

func (s *Socket) Read(p []byte) (n int, err error) {
	if err = net.ErrClosed; s.beginCall(socketCall) {
		n, err = s.read(p)
		// An empty datagram holds a NAT mapping open, and is not the end.
		for s.datagram && err == io.EOF {
			n, err = s.read(p)
		}
	}
	s.endCall(socketCall)
	if err == nil {
		s.NoteRead()
		s.noteSpoken()
		s.noteTraffic(socketReceived)
		return n, nil
	}
	if s.is(socketTrying) && os.IsTimeout(err) {
		return n, os.ErrDeadlineExceeded
	}
	if err != io.EOF {
		err = s.OpError("read", err)
	}
	s.Spoil(err)
	return n, err
}

func (s *Socket) read(p []byte) (int, error) {
	switch state := s.state.Load(); {
	case state&socketMuted != 0:
		s.state.Or(socketAsked)
		return 0, os.ErrDeadlineExceeded
	case state&socketInstant != 0:
		return s.readNow(p)
	}
	n, err := s.stream.Read(p)
	if err != nil && s.is(socketTrying) && os.IsTimeout(err) {
		// A short wait can be over before the first look.
		return s.readNow(p)
	}
	return n, err
}

func (s *Socket) Write(p []byte) (n int, err error) {
	s.noteSpoken()
	if s.Unheard() {
		return 0, s.OpError("write", syscall.EPIPE)
	}
	if err = net.ErrClosed; s.beginCall(socketWriteCall) {
		s.NoteWritten()
		s.noteWrite()
		s.noteTraffic(socketSent)
		n, err = s.stream.Write(p)
	}
	s.endCall(socketWriteCall)
	if err = s.OpError("write", err); err != nil && !s.InGoodbye() && !s.Unheard() {
		s.Spoil(err)
	}
	return n, err
}

// CloseWrite half-closes the socket, which is then never reused.
func (s *Socket) CloseWrite() error {
	s.Spoil(nil)
	return s.OpError("close", s.Shutdown())
}

// SyscallConn lends out the descriptor, as for setting an option.
func (s *Socket) SyscallConn() (syscall.RawConn, error) {
	s.state.Or(socketExposed)
	return s.raw, nil
}

func (s *Socket) SetDeadline(t time.Time) error {
	return s.noteDeadline(t, s.stream.SetDeadline(t))
}

func (s *Socket) SetReadDeadline(t time.Time) error {
	return s.noteDeadline(t, s.stream.SetReadDeadline(t))
}

func (s *Socket) SetWriteDeadline(t time.Time) error {
	return s.noteDeadline(t, s.stream.SetWriteDeadline(t))
}

func (s *Socket) noteDeadline(t time.Time, err error) error {
	if !t.IsZero() {
		s.state.Or(socketHasDeadline)
	}
	return s.OpError("set", err)
}

// TakeDeadline reports whether a deadline was set since the last call.
func (s *Socket) TakeDeadline() bool {
	return s.is(socketHasDeadline) && s.state.And(^socketHasDeadline) != 0
}

func (s *Socket) LocalAddr() net.Addr { return address.NetAddr(s.local, s.datagram) }

func (s *Socket) RemoteAddr() net.Addr { return address.NetAddr(s.remote, s.datagram) }

// OpError gives an error of package os the shape that package net would.
func (s *Socket) OpError(op string, err error) error {
	if err == nil {
		return nil
	}
	if path, ok := err.(*os.PathError); ok {
		err = path.Err
	}
	if s.is(socketTimedOut) {
		err = syscall.ETIMEDOUT // the kernel knows only that it was reset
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

// Spoil marks the socket as unfit for reuse, and tells its Owner the first time.
// err is nil for a half-close.
func (s *Socket) Spoil(err error) {
	switch {
	case s.excuses(err), err == nil && s.InGoodbye():
		return
	case err == nil:
		s.state.Or(socketHalfClosed)
	}
	if s.state.Or(socketBroken)&(socketBroken|socketClosed) == 0 {
		s.owner.Spoiled(err)
	}
}

// AllowTimeouts makes Spoil ignore a deadline that has passed.
func (s *Socket) AllowTimeouts() { s.state.Or(socketAllowsTimeouts) }

// RejectTimeouts undoes AllowTimeouts, for the timeouts that it has let pass too.
func (s *Socket) RejectTimeouts() {
	if s.state.And(^socketAllowsTimeouts)&socketExcused != 0 {
		s.Spoil(os.ErrDeadlineExceeded)
	}
}

func (s *Socket) excuses(err error) bool {
	return s.is(socketAllowsTimeouts) && deadlinePassed(err) && s.state.Or(socketExcused)&socketAllowsTimeouts != 0
}

// deadlinePassed leaves out ETIMEDOUT, with which the kernel gives a connection up.
func deadlinePassed(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout() && !errors.Is(err, syscall.ETIMEDOUT)
}
