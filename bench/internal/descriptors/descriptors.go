// Package descriptors asks the kernel about this process's file descriptors. It
// opens none itself, so it also works when they have run out.
package descriptors

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxScanned bounds a scan under a limit that runs to millions.
const maxScanned = 1 << 17

// SetLimit sets the soft RLIMIT_NOFILE and returns a function that puts it back.
// The hard limit stays, so a child written in Go raises its own again.
func SetLimit(n int) (restore func(), err error) {
	var was syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &was); err != nil {
		return nil, err
	}
	if uint64(n) > uint64(was.Max) {
		return nil, fmt.Errorf("the hard descriptor limit (ulimit -Hn) is %d; ask for that or less", was.Max)
	}
	limit := was
	assign(&limit.Cur, n)
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return nil, fmt.Errorf("setting the descriptor limit: %w", err)
	}
	return func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &was) }, nil
}

// assign exists because a limit is signed on FreeBSD and unsigned elsewhere.
func assign[T int64 | uint64](field *T, n int) { *field = T(n) }

func scanned() int {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // fails only for an unknown resource
	return int(min(limit.Cur, maxScanned))
}

func isOpen(fd int) bool {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil
}

func isSocket(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFSOCK
}

func matching(is func(fd int) bool) (fds []int) {
	for fd := range scanned() {
		if is(fd) {
			fds = append(fds, fd)
		}
	}
	return fds
}

// Open counts the open descriptors.
func Open() int { return len(matching(isOpen)) }

// Sockets counts the open sockets. While only sockets come and go, the count is
// never more than were open at one instant: the scan runs upwards, and a new
// socket lands ahead of it only if every number behind it is taken.
func Sockets() int { return len(matching(isSocket)) }
