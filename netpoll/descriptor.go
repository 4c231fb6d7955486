package netpoll

import (
	"os"

	"golang.org/x/sys/unix"
)

// DescriptorLimit returns how many descriptors the process may have open: the
// soft RLIMIT_NOFILE.
func DescriptorLimit() (uint64, error) {
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return uint64(limit.Cur), os.NewSyscallError("getrlimit", err)
}

// Peek looks for input on a socket and consumes none. It returns 1 for data, 0
// for the end of the stream or an empty datagram, and a bare EAGAIN for nothing.
// Linux returns a socket's error once. The BSDs leave it for the next call.
func Peek(fd int) (int, error) {
	var first [1]byte
	n, err := uninterrupted(func() (int, error) {
		n, _, err := unix.Recvfrom(fd, first[:], unix.MSG_PEEK|unix.MSG_DONTWAIT)
		return n, err
	})
	switch err {
	case nil:
		return n, nil
	case unix.EAGAIN:
		return 0, err
	}
	return 0, os.NewSyscallError("recvfrom", err)
}

// aboveStandardStreams renumbers a socket that took the place of a closed standard
// stream. There it would get whatever the program prints, and package os would
// end the program at a write to a dead peer. On an error fd has been closed.
func aboveStandardStreams(fd int) (int, error) {
	if fd > 2 {
		return fd, nil
	}
	defer unix.Close(fd)
	moved, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
	return moved, os.NewSyscallError("fcntl", err)
}

// hasInput reports whether fd is readable now.
func hasInput(fd int) (bool, error) {
	query := [1]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	_, err := uninterrupted(func() (int, error) { return unix.Poll(query[:], 0) })
	return query[0].Revents&unix.POLLIN != 0, os.NewSyscallError("poll", err)
}

// uninterrupted repeats a system call that a signal cut short.
func uninterrupted(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); err != unix.EINTR {
			return n, err
		}
	}
}
