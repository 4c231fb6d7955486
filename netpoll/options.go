package netpoll

import (
	"math"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	keepAliveProbes = 3
	// Linux refuses a longer idle time or interval.
	maxKeepAlive = math.MaxInt16 * time.Second
)

// An option is an integer socket option with its value.
type option struct{ level, name, value int }

var (
	reuseAddress = option{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1}
	reusePort    = option{unix.SOL_SOCKET, unix.SO_REUSEPORT, 1}
	dualStack    = option{unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0}
	noDelay      = option{unix.IPPROTO_TCP, unix.TCP_NODELAY, 1}
	keepAliveOn  = option{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1}
	keepAliveOff = option{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0}
)

func setOptions(fd int, options ...option) error {
	for _, o := range options {
		if err := unix.SetsockoptInt(fd, o.level, o.name, o.value); err != nil {
			return os.NewSyscallError("setsockopt", err)
		}
	}
	return nil
}

// Tune sets TCP_NODELAY and keep-alive on a TCP socket. Probes begin after
// keepAlive of silence and repeat at that interval; three unanswered ones end the
// connection. Zero turns them off. The time is rounded up to whole seconds, at most
// 32,767. OpenBSD has only system-wide timing, and uses that.
func Tune(fd int, keepAlive time.Duration) error {
	if keepAlive <= 0 {
		return setOptions(fd, noDelay, keepAliveOff)
	}
	if runtime.GOOS == "openbsd" {
		return setOptions(fd, noDelay, keepAliveOn)
	}
	unit := time.Second
	if runtime.GOOS == "netbsd" {
		unit /= 2 // it counts ticks of TCP's slow timer
	}
	period := int(wholeSeconds(keepAlive) / unit)
	return setOptions(fd, noDelay,
		option{unix.IPPROTO_TCP, tcpKeepIdle, period},
		option{unix.IPPROTO_TCP, tcpKeepInterval, period},
		option{unix.IPPROTO_TCP, tcpKeepCount, keepAliveProbes},
		keepAliveOn)
}

func wholeSeconds(keepAlive time.Duration) time.Duration {
	return (min(keepAlive, maxKeepAlive) + time.Second - 1).Truncate(time.Second)
}

// StopLingering makes sure that closing fd cannot block, as SO_LINGER makes it do
// even on a non-blocking socket. A linger of zero, which asks for a reset, stays.
func StopLingering(fd int) error {
	linger, err := unix.GetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER)
	if err != nil || linger.Onoff == 0 || linger.Linger == 0 {
		return os.NewSyscallError("getsockopt", err)
	}
	err = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{})
	return os.NewSyscallError("setsockopt", err)
}
