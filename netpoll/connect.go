package netpoll

import (
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Options shape the socket that Connect makes. Local and Share do not apply to
// Unix sockets.
type Options struct {
	// Datagram selects a datagram socket in place of a stream.
	Datagram bool
	// Local, if valid, is the address to connect from. An unspecified IP of either
	// family stands for that of the remote's family.
	Local netip.AddrPort
	// Share lets other sockets use the local port: SO_REUSEADDR and SO_REUSEPORT.
	Share bool
}

// Connect starts a connect on a new non-blocking socket. Watch it for Writable,
// then call Connected. On an error there is no socket to close.
func Connect(remote Addr, o Options) (fd int, err error) {
	if fd, err = Socket(remote, o); err != nil {
		return -1, err
	}
	if err := ConnectSocket(fd, remote, o); err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// Socket is the first half of Connect. It returns the socket before it is bound,
// so that options can be set on it.
func Socket(remote Addr, o Options) (fd int, err error) {
	_, family, err := remote.sockaddr()
	if err != nil {
		return -1, err
	}
	kind := unix.SOCK_STREAM
	if o.Datagram {
		kind = unix.SOCK_DGRAM
	}
	return socket(family, kind)
}

// ConnectSocket is the second half of Connect. It leaves fd open on an error.
func ConnectSocket(fd int, remote Addr, o Options) error {
	to, family, err := remote.sockaddr()
	if err != nil {
		return err
	}
	if family != unix.AF_UNIX {
		if err := prepareSource(fd, family, o); err != nil {
			return err
		}
	}
	err = syscall.Connect(fd, to)
	if err == unix.EINPROGRESS || err == unix.EINTR { // an interrupted connect carries on
		return nil
	}
	return os.NewSyscallError("connect", err)
}

// prepareSource shares a port of the kernel's choosing only once it is bound, or
// the kernel could choose one that other sockets share already.
func prepareSource(fd, family int, o Options) error {
	var before, after []option
	switch sharing := []option{reuseAddress, reusePort}; {
	case !o.Share:
	case o.Local.Port() != 0:
		before = sharing
	default:
		after = sharing
	}
	if err := setOptions(fd, before...); err != nil {
		return err
	}
	if o.Local.IsValid() {
		if err := bindSource(fd, family, o.Local); err != nil {
			return err
		}
	}
	return setOptions(fd, after...)
}

func bindSource(fd, family int, source netip.AddrPort) error {
	ip := source.Addr().Unmap()
	if ip.IsUnspecified() {
		ip = netip.IPv4Unspecified()
		if family == unix.AF_INET6 {
			ip = netip.IPv6Unspecified()
		}
	}
	from, sourceFamily, err := Addr{IP: netip.AddrPortFrom(ip, source.Port())}.sockaddr()
	if err != nil {
		return err
	}
	if sourceFamily != family {
		return os.NewSyscallError("bind", unix.EAFNOSUPPORT)
	}
	return os.NewSyscallError("bind", syscall.Bind(fd, from))
}

// Connected returns the outcome of Connect: the socket's two ends, a bare
// EINPROGRESS while it is pending, or the cause of its failure. The kernel gives
// that cause only once. A socket that connected to itself counts as ECONNREFUSED.
func Connected(fd int) (local, remote Addr, err error) {
	// SO_ERROR is read second, so that it explains a missing remote end.
	to, remoteErr := syscall.Getpeername(fd)
	failure, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)
	switch {
	case err != nil:
		return Addr{}, Addr{}, os.NewSyscallError("getsockopt", err)
	case failure != 0:
		return Addr{}, Addr{}, os.NewSyscallError("connect", unix.Errno(failure))
	case remoteErr == unix.ENOTCONN:
		return Addr{}, Addr{}, unix.EINPROGRESS
	case remoteErr != nil:
		return Addr{}, Addr{}, os.NewSyscallError("getpeername", remoteErr)
	}
	if local, err = localAddr(fd); err != nil {
		return Addr{}, Addr{}, err
	}
	remote = addrOf(to)
	// The kernel may pick a dead local port as the source of a connect to that port.
	if local.IP.IsValid() && local == remote {
		// An orderly close would leave the port in TIME_WAIT and keep its server from
		// coming back. This fails only if the socket has been reset already.
		unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
		return Addr{}, Addr{}, os.NewSyscallError("connect", unix.ECONNREFUSED)
	}
	return local, remote, nil
}
