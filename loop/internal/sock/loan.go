package sock

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
)

// A loan's state word holds these flags, and above them its calls in flight.
const (
	loanRecalled uint32 = 1 << iota
	// loanSettled says that it has been decided who closes the descriptor.
	loanSettled
	loanCall
)

// A Loan is the syscall.RawConn of a socket that is not connected yet. Unlike an
// os.File, it can be taken back from the user's code without waiting for that.
type Loan struct {
	state      atomic.Uint32
	fd         int
	closedLate func()
}

// Lend lends out fd. See Recall for closedLate.
func Lend(fd int, closedLate func()) *Loan { return &Loan{fd: fd, closedLate: closedLate} }

// Recall ends the loan, and is called once. If it reports true, the descriptor is
// the caller's again. If not, a call of Control is using it: the last such call
// closes it, and then calls closedLate.
func (l *Loan) Recall() bool { return l.state.Or(loanRecalled) < loanCall && l.settle() }

func (l *Loan) settle() bool { return l.state.Or(loanSettled)&loanSettled == 0 }

// Control calls f with the descriptor, which stays open meanwhile.
func (l *Loan) Control(f func(fd uintptr)) error {
	defer l.endCall()
	if l.state.Add(loanCall)&loanRecalled != 0 {
		return net.ErrClosed
	}
	f(uintptr(l.fd))
	return nil
}

func (l *Loan) endCall() {
	if l.state.Add(^(loanCall-1)) == loanRecalled && l.settle() {
		_ = syscall.Close(l.fd) // the descriptor is gone whatever it says
		l.closedLate()
	}
}

// Read calls f once. A socket that is not connected has nothing to wait for.
func (l *Loan) Read(f func(fd uintptr) (done bool)) error {
	done := true
	err := l.Control(func(fd uintptr) { done = f(fd) })
	if !done {
		return syscall.ENOTCONN
	}
	return err
}

// Write is as Read.
func (l *Loan) Write(f func(fd uintptr) (done bool)) error { return l.Read(f) }

var errHidden = fmt.Errorf("the connection has no SyscallConn or NetConn method to find its socket by: %w", errors.ErrUnsupported)

// hidden is the syscall.RawConn of a connection that does not show its descriptor.
type hidden struct{}

func (hidden) Control(func(uintptr)) error    { return errHidden }
func (hidden) Read(func(uintptr) bool) error  { return errHidden }
func (hidden) Write(func(uintptr) bool) error { return errHidden }

// Dialled describes an adopted socket for a control hook. raw's methods fail if it
// does not show its descriptor. remote is nil if it is no socket at all, like a pipe.
func (s *Socket) Dialled() (remote net.Addr, raw syscall.RawConn) {
	remote = s.stream.(net.Conn).RemoteAddr()
	if s.raw != nil || remote == nil {
		return remote, s.raw
	}
	// A wrapper may have a type of address of its own.
	switch strings.TrimRight(remote.Network(), "46") {
	case "tcp", "udp", "unix", "unixgram", "unixpacket":
		return remote, hidden{}
	}
	return nil, nil
}
