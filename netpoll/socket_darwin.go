package netpoll

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// A write to a dead socket must fail with EPIPE and raise no signal, which would
// kill a host program that is not written in Go. Accepted sockets inherit this.
var noSigpipe = option{unix.SOL_SOCKET, unix.SO_NOSIGPIPE, 1}

func socket(family, kind int) (int, error) {
	fd, err := withFlags(func() (int, error) { return unix.Socket(family, kind, 0) })
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	if err := setOptions(fd, noSigpipe); err != nil {
		unix.Close(fd)
		return -1, err
	}
	return aboveStandardStreams(fd)
}

func accept(fd int) (conn int, from syscall.Sockaddr, err error) {
	conn, err = withFlags(func() (conn int, err error) {
		conn, from, err = syscall.Accept(fd)
		return conn, err
	})
	return conn, from, err
}

// withFlags makes the socket that open returns close-on-exec and non-blocking.
// macOS cannot do that in one step, so forks are held off as package net does it.
func withFlags(open func() (int, error)) (int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := open()
	if err != nil {
		return -1, err
	}
	unix.CloseOnExec(fd)
	if err := unix.SetNonblock(fd, true); err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}
