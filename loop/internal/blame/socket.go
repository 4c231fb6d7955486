package blame

import (
	"errors"
	"net/netip"
	"os"
	"syscall"

	"github.com/berth/berth/loop/internal/lookup"
	"github.com/berth/berth/netpoll"
	"github.com/berth/berth/pool"
)

// Socket says whose fault a system call's error is.
func Socket(err error) pool.Fault {
	switch {
	case IsRefusal(err):
		return pool.FaultPermanent
	// ENOSPC is the limit on epoll entries.
	case lookup.OutOfDescriptors(err), errors.Is(err, syscall.ENOBUFS), errors.Is(err, syscall.ENOMEM), errors.Is(err, syscall.ENOSPC):
		return pool.FaultDescriptors
	case errors.Is(err, syscall.EAFNOSUPPORT), errors.Is(err, syscall.EPROTONOSUPPORT):
		// The kernel has no IPv6.
		return pool.FaultPermanent
	case !errors.Is(err, syscall.EADDRNOTAVAIL):
		return pool.FaultPeer
	case failedIn(err, "bind"):
		// LocalAddr is not this host's, and waiting will not make it so.
		return pool.FaultPermanent
	}
	return pool.FaultPorts
}

// Connect is Socket for a connect whose socket has been closed. Kernels
// give one error both for a lack of ports, which passes, and for a lack of any
// address to connect from, which does not.
func Connect(remote netpoll.Addr, local netip.AddrPort, datagram bool, err error) pool.Fault {
	anyPort := local.Port() == 0
	switch {
	case !remote.IP.IsValid(), IsRefusal(err):
	// This is how Linux runs out of ports, for a bind to port 0 and for a datagram socket.
	case anyPort && failedIn(err, "bind") && errors.Is(err, syscall.EADDRINUSE),
		datagram && errors.Is(err, syscall.EAGAIN):
		return pool.FaultPorts
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		if isUnroutable(remote, local.Addr()) {
			return pool.FaultPermanent
		}
		if !anyPort {
			// The pair of ports is in use. The retries allow for a connection that is closing.
			return pool.FaultPeer
		}
		return pool.FaultPorts
	// Many hosts never have a route for IPv6. One for IPv4 is only ever down.
	case remote.IP.Addr().Is6() && isNoRoute(err) && isUnroutable(remote, local.Addr()):
		return pool.FaultPermanent
	}
	return Socket(err)
}

// isUnroutable reports whether this host lacks a route or a source address for remote.
// Connecting a datagram socket asks just that: it sends nothing, and takes its port
// from another supply than streams do. The socket uses the failed one's slot.
func isUnroutable(remote netpoll.Addr, source netip.Addr) bool {
	fd, err := netpoll.Connect(remote, netpoll.Options{Datagram: true, Local: netip.AddrPortFrom(source, 0)})
	if err == nil {
		syscall.Close(fd)
	}
	return errors.Is(err, syscall.EADDRNOTAVAIL) || isNoRoute(err)
}

func isNoRoute(err error) bool {
	return errors.Is(err, syscall.ENETUNREACH) || errors.Is(err, syscall.EHOSTUNREACH)
}

func failedIn(err error, systemCall string) bool {
	call, _ := errors.AsType[*os.SyscallError](err)
	return call != nil && call.Syscall == systemCall
}
