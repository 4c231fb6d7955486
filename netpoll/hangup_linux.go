package netpoll

import "golang.org/x/sys/unix"

// HungUp reports whether the other end of a stream has closed, half-closed or gone,
// even if input is still unread. It never blocks, and leaves the socket's error in place.
func HungUp(fd int) bool {
	asked := [1]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
	_, err := uninterrupted(func() (int, error) { return unix.Poll(asked[:], 0) })
	return err == nil && asked[0].Revents&(unix.POLLRDHUP|unix.POLLHUP) != 0
}
