package netpoll

import "golang.org/x/sys/unix"

func sendQueueLength(fd int) (int, error) {
	n, err := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
	return int(n), err
}

// A listener's TCP_INFO has the length of its queue in place of Unacked.
func queueLength(fd int) (n int, counted bool) {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	return int(info.Unacked), err == nil
}
