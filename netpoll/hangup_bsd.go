//go:build darwin || freebsd || netbsd || openbsd

package netpoll

import "golang.org/x/sys/unix"

// HungUp reports whether the other end of a stream has closed, half-closed or gone. It never
// blocks. Without POLLRDHUP, a hang-up behind unread input is seen only by a [Poller].
func HungUp(fd int) bool {
	n, err := Peek(fd)
	return n == 0 && err != unix.EAGAIN
}
