// Package netpoll reports the readiness of sockets, through epoll on Linux and
// kqueue on macOS and the BSDs, and makes non-blocking sockets to watch.
//
// Every descriptor it makes is close-on-exec, and no socket gets the number of a
// standard stream. A failure is an [*os.SyscallError], except for the bare errors
// that a function names.
package netpoll

import (
	"os"
	"syscall"
)

// A Token names a registration in its events. Descriptor numbers are reused,
// even while one batch of events is being handled, so never use a token twice.
type Token uint64

// An Interest says what a registration reports. It is exactly one of the constants.
type Interest uint8

const (
	// Hangup reports a close, half-close or reset by the other end, even behind
	// unread data. It is silent under ordinary traffic.
	Hangup Interest = iota
	// Readable reports data or a connection to accept, and hang-ups.
	Readable
	// Writable reports the end of a connect or room to write, and hang-ups.
	Writable
)

// An Event says that what a registration is interested in has happened.
type Event struct {
	Token Token
	// Hangup is also set for a socket error, except that kqueue sets it for a datagram
	// socket only if that is the interest. [Peek] or [Connected] returns the error.
	Hangup bool
}

// A Poller watches sockets. It is edge-triggered: a condition is reported when
// it arises, and not again merely because it still holds.
//
// One goroutine calls every method but Wait, which one other goroutine may call.
type Poller struct {
	backend backend
}

// backend is what epoll and kqueue provide. The methods of Poller state the contract.
type backend interface {
	add(fd int, t Token, in Interest) error
	modify(fd int, t Token, in Interest) error
	remove(fd int) error
	poll(events []Event) (int, error)
	wait() error
	interrupt()
	close() error
}

// Open returns a Poller. It holds one descriptor on Linux and four elsewhere.
func Open() (*Poller, error) {
	b, err := openBackend()
	if err != nil {
		return nil, err
	}
	return &Poller{b}, nil
}

// Add watches fd, or fails with EEXIST if it is watched already. A condition that
// already holds is reported. Add a connecting socket after its connect has begun.
func (p *Poller) Add(fd int, t Token, in Interest) error {
	if in > Writable {
		return errUnknownInterest
	}
	return p.backend.add(fd, t, in)
}

// Modify replaces the token and interest of a watched descriptor. A condition
// that already holds is reported, even if it was reported before.
func (p *Poller) Modify(fd int, t Token, in Interest) error {
	if in > Writable {
		return errUnknownInterest
	}
	return p.backend.modify(fd, t, in)
}

var errUnknownInterest = os.NewSyscallError("unknown interest", syscall.EINVAL)

// Remove stops watching fd and drops its pending events. Closing fd does the
// same, unless it has been duplicated: then call Remove first.
func (p *Poller) Remove(fd int) error { return p.backend.remove(fd) }

// Poll stores pending events, at most one for each registration, and returns
// their number. It never blocks. Fewer than len(events) means that none is left.
func (p *Poller) Poll(events []Event) (int, error) {
	if len(events) == 0 {
		return 0, nil
	}
	return p.backend.poll(events)
}

// Wait blocks until Poll has something to collect, and consumes nothing. That
// Poll may still find no event. After Interrupt or Close, Wait returns a bare
// [net.ErrClosed].
func (p *Poller) Wait() error { return p.backend.wait() }

// Interrupt ends the current Wait and every later one. The other methods still work.
func (p *Poller) Interrupt() { p.backend.interrupt() }

// Close ends Wait and frees the Poller's own descriptors; the watched ones stay
// open. Afterwards the other methods fail with EBADF.
func (p *Poller) Close() error { return p.backend.close() }
