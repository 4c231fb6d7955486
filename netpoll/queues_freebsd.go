package netpoll

import "golang.org/x/sys/unix"

// fionwrite is _IOR('f', 119, int) in sys/filio.h. Package unix lacks it.
const fionwrite = 0x40046677

func sendQueueLength(fd int) (int, error) { return unix.IoctlGetInt(fd, fionwrite) }

func queueLength(fd int) (n int, counted bool) {
	n, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_LISTENQLEN)
	return n, err == nil
}
