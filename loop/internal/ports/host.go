// Package ports keeps a loop's listening sockets and runs its hole punches, which
// share them. It reaches the clock, the poller and the kernel only through a [Host],
// so that its timing rules can be tested on virtual time. One goroutine makes all
// calls.
package ports

import (
	"time"

	"github.com/berth/berth/netpoll"
)

// A Socket is a non-blocking descriptor. It has a Token once it is watched.
type Socket struct {
	FD            int
	Token         netpoll.Token
	Local, Remote netpoll.Addr
}

// A Host is what a [Set] runs on.
type Host interface {
	Kernel
	// Now is never 0.
	Now() time.Duration
	// Watch has ready called on s's events, in place of any earlier function.
	Watch(s *Socket, interest netpoll.Interest, ready func()) error
	// Discard closes s.
	Discard(s Socket)
	// SetArrivals passes on [Set.Arrivals] when it may have changed.
	SetArrivals(n int)
}

// A Kernel makes the system calls. Those that netpoll has mean what they do there.
type Kernel interface {
	Listen(local netpoll.Addr, share bool) (Socket, error)
	Accept(listener int) (Socket, error)
	Pending(listener int) bool
	Queued(listener int) int
	// Connected fills in s's addresses. On Linux it succeeds as soon as s has
	// answered the other end's SYN, which is before s is writable.
	Connected(s *Socket) error
	Peek(fd int) (int, error)
	// RoundTrip returns a connected stream's round-trip time, or 0 if it is unknown.
	RoundTrip(fd int) time.Duration
	// IgnoreResets starts or stops dropping the resets that reach fd, where that can be done.
	IgnoreResets(fd int, on bool)
	// SendEmpty sends a datagram that opens a NAT mapping, and that no Read returns.
	SendEmpty(fd int)
	// SendEmptyNear sends one over IPv4 with the given TTL.
	SendEmptyNear(fd, ttl int)
	// HeardFromPeer reports whether a datagram from fd's remote address waits.
	HeardFromPeer(fd int) bool
}

// A Try is the connection that a punch is for.
type Try interface {
	// Slots returns how many sockets the punch may hold. It never falls.
	Slots() int
	// Dial starts a connect to the punch's address number addr. It calls opened, at
	// once or later, unless cancel comes first. The descriptor is -1 if there is
	// none. With an error other than ErrPairInUse the address is of no use; otherwise it may
	// be dialled again.
	// prepare, if not nil, gets the socket before it connects.
	Dial(addr int, prepare func(fd int), opened func(fd int, err error)) (cancel func())
	// Won hands over the one socket that is left of the punch.
	Won(Socket)
	// Failed says that the punch has ended, and holds no socket.
	Failed(error)
}
