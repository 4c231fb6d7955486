//go:build !darwin

package netpoll

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const socketFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC

func socket(family, kind int) (int, error) {
	fd, err := unix.Socket(family, kind|socketFlags, 0)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	return aboveStandardStreams(fd)
}

// Package unix has no Accept4 for NetBSD and OpenBSD; package syscall does.
func accept(fd int) (int, syscall.Sockaddr, error) { return syscall.Accept4(fd, socketFlags) }
