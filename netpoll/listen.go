package netpoll

import (
	"math"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// The kernel lowers this to its own limit.
const backlog = math.MaxUint16

// Listen returns a non-blocking stream listener and the address it is bound to.
// "::" takes IPv4 as well, except on OpenBSD, which has no dual-stack sockets.
//
// With share it may join other sockets on the port. Without, it fails on a port
// that is in use. Either way, Connect with Options.Share can then use the port.
// The caller removes the file of a Unix socket.
func Listen(local Addr, share bool) (fd int, bound Addr, err error) {
	at, family, err := local.sockaddr()
	if err != nil {
		return -1, Addr{}, err
	}
	if fd, err = socket(family, unix.SOCK_STREAM); err != nil {
		return -1, Addr{}, err
	}
	if bound, err = startListening(fd, family, at, share); err != nil {
		unix.Close(fd)
		return -1, Addr{}, err
	}
	return fd, bound, nil
}

func startListening(fd, family int, at syscall.Sockaddr, share bool) (Addr, error) {
	before, after := listenerOptions(family, share)
	if err := setOptions(fd, before...); err != nil {
		return Addr{}, err
	}
	if err := syscall.Bind(fd, at); err != nil {
		return Addr{}, os.NewSyscallError("bind", err)
	}
	if err := unix.Listen(fd, backlog); err != nil {
		return Addr{}, os.NewSyscallError("listen", err)
	}
	if err := setOptions(fd, after...); err != nil {
		return Addr{}, err
	}
	return localAddr(fd)
}

// listenerOptions returns what to set before bind and after listen. Setting
// SO_REUSEPORT late opens the port to others without joining an earlier listener.
func listenerOptions(family int, share bool) (before, after []option) {
	if family == unix.AF_UNIX {
		return nil, nil
	}
	before = []option{reuseAddress}
	if family == unix.AF_INET6 && runtime.GOOS != "openbsd" {
		before = append(before, dualStack)
	}
	if share {
		return append(before, reusePort), nil
	}
	return before, []option{reusePort}
}

// Accept takes the next connection from a listener, as a non-blocking socket. It
// returns a bare EAGAIN when there is none. After any other error, such as EMFILE,
// a Poller does not report the waiting connections again: try later, unprompted.
func Accept(fd int) (conn int, local, remote Addr, err error) {
	for {
		conn, from, err := accept(fd)
		switch err {
		case nil:
		case unix.EINTR, unix.ECONNABORTED: // aborted: that connection died in the queue
			continue
		case unix.EAGAIN:
			return -1, Addr{}, Addr{}, err
		default:
			return -1, Addr{}, Addr{}, os.NewSyscallError("accept", err)
		}
		if conn, err = aboveStandardStreams(conn); err != nil {
			return -1, Addr{}, Addr{}, err
		}
		if local, err = localAddr(conn); err == nil {
			return conn, local, addrOf(from), nil
		}
		unix.Close(conn) // on the BSDs a socket that was just reset has no address
	}
}

// Pending reports whether a listener has a connection to accept. It needs no
// free descriptor.
func Pending(fd int) bool {
	ready, _ := hasInput(fd) // a listener that cannot be polled has nothing to give
	return ready
}

// Queued returns how many connections a listener has to accept. Only Linux and
// FreeBSD count them, and Linux only for TCP; elsewhere it is at most 1.
func Queued(fd int) int {
	if n, counted := queueLength(fd); counted {
		return n
	}
	if Pending(fd) {
		return 1
	}
	return 0
}
