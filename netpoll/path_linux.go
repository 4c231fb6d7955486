package netpoll

import (
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// longestRetry is the default of TCP_RTO_MAX_MS, and the most that it takes.
const longestRetry = 2 * time.Minute

// TCP_USER_TIMEOUT would need no checks, but it also ends a connection whose live
// peer has stopped reading.
func checkPath(fd int, period time.Duration) PathState {
	if period <= 0 {
		retryEvery(fd, longestRetry)
		return PathCovered
	}
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.State == unix.BPF_TCP_CLOSE || info.Unacked == 0 && info.Notsent_bytes == 0 {
		return PathCovered
	}
	return judgePath(info, period, func() bool { return retryEvery(fd, period) })
}

// judgePath is for a socket with outstanding data. hurry bounds the time between retries, if it can.
func judgePath(info *unix.TCPInfo, period time.Duration, hurry func() bool) PathState {
	// Backoff alone is not enough: each ICMP "unreachable" takes a step of it back (RFC 6069).
	if info.Backoff == 0 && info.Retransmits == 0 && info.Probes == 0 {
		return PathPending
	}
	// Silence proves nothing unless the other end has been asked often enough.
	asked := hurry() || info.Retransmits > 0 || info.Probes >= keepAliveProbes
	silence := time.Duration(min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond
	if asked && silence >= (1+keepAliveProbes)*period {
		return PathDead
	}
	return PathPending
}

// retryEvery bounds the time between retransmissions, and between probes of a
// closed window. It reports false if the kernel is too old for that.
func retryEvery(fd int, period time.Duration) bool {
	return setOptions(fd, option{unix.IPPROTO_TCP, unix.TCP_RTO_MAX_MS, int(min(period, longestRetry).Milliseconds())}) == nil
}

// abort connects to AF_UNSPEC, for which package unix has no Sockaddr. A shutdown
// would look to a reader like a clean end.
func abort(fd int) error {
	nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	_, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere))
	if errno != 0 {
		return os.NewSyscallError("connect", errno)
	}
	return nil
}

func roundTrip(fd int) time.Duration {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return 0
	}
	return time.Duration(info.Rtt) * time.Microsecond
}
