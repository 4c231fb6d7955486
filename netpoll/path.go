package netpoll

import "time"

// A PathState is what [CheckPath] finds.
type PathState uint8

const (
	// PathCovered means that keep-alive will notice if the path dies before the next write.
	PathCovered PathState = iota
	// PathPending means that data is outstanding. Check again.
	PathPending
	// PathDead means that the other end has been silent for as long as keep-alive allows.
	PathDead
)

// CheckPath stands in for the keep-alive of [Tune] on Linux, which sends no probe
// while data is outstanding. Call it a part of a period after a write, and again
// while it says PathPending. Elsewhere keep-alive carries on under outstanding
// data, and the answer is always PathCovered.
//
// From Linux 6.15 it also has a stalled connection retried at least once a period,
// and not ever more rarely, up to two minutes apart. A keepAlive of zero undoes
// that, which lets the kernel go on sending for longer after a close.
func CheckPath(fd int, keepAlive time.Duration) PathState {
	return checkPath(fd, wholeSeconds(keepAlive))
}

// Abort ends a connection that [CheckPath] found dead, and leaves fd open. Reads and
// writes fail as after a reset, blocked ones too, and a Poller reports a hang-up.
// Only Linux can do this, or needs to; elsewhere the error is EOPNOTSUPP.
func Abort(fd int) error { return abort(fd) }

// RoundTrip returns the kernel's estimate of a TCP connection's round trip. It is 0 if the
// system cannot say, as only Linux can.
func RoundTrip(fd int) time.Duration { return roundTrip(fd) }
