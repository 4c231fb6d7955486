package netpoll

import "golang.org/x/sys/unix"

func sendQueueLength(fd int) (int, error) {
	return unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE)
}

func queueLength(int) (n int, counted bool) { return 0, false }
