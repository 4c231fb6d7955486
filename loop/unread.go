package loop

import (
	"bufio"
	"net"
	"time"

	"github.com/berth/berth/loop/internal/sock"
)

// Input can be left over when a lease ends. On a watched connection it is the next
// message, and must be delivered even if the poller cannot see it. On any other it is
// stray, and the next holder would take it for a reply.

// strayRest is how long a connection must have rested to be checked for stray bytes,
// unless its last holder wrote last. So a hot request and reply makes no system call.
const strayRest = time.Millisecond

// readAhead is a watched connection's input that has left the socket.
type readAhead struct {
	// buffered says that a wrapper or Link.Value holds some, or may.
	buffered bool
	// peeked is a byte that was taken from a wrapper to find out.
	hasPeeked bool
	peeked    [1]byte
}

// find looks for input in value and in wire, which lies on s. It may take a byte from
// wire only if mayTake says that the next read will go through a lease. It reports
// false if it had no way to look into wire.
func (a *readAhead) find(s *sock.Socket, wire net.Conn, value any, mayTake bool) (sure bool) {
	a.buffered = bufferedIn(value)
	peeker, peeks := value.(interface{ Peek(int) ([]byte, error) })
	// An error in these reads will come again.
	switch {
	case a.buffered, a.hasPeeked, s.Datagram(), !s.WrappedBy(wire):
	case mayTake:
		s.FromBuffers(wire, func() {
			n, _ := wire.Read(a.peeked[:])
			a.hasPeeked = n > 0
		})
	case peeks:
		s.FromBuffers(wire, func() {
			first, _ := peeker.Peek(1)
			a.buffered = len(first) > 0
		})
	default:
		return false
	}
	return true
}

// bufferedIn reports whether a Link.Value says that it holds input.
func bufferedIn(value any) bool {
	switch v := value.(type) {
	case *bufio.Writer:
	case *bufio.ReadWriter:
		return v.Reader.Buffered() > 0
	case interface{ Buffered() int }:
		return v.Buffered() > 0
	}
	return false
}

// beginRest runs on Release. The reactor's clock would not do: it may hear of that much later.
func (c *leaseView) beginRest() {
	if c.socket.Adopted() && c.value != nil {
		c.socket.NoteUse() // through Value, which the socket does not see
	}
	if c.socket.Used() {
		c.restingSince = max(time.Since(c.loop.origin), 1)
	}
}

// mayHaveStray is the part of hasStray that the reactor may call.
func (c *Conn) mayHaveStray() bool { return c.reused && c.conn.checksStray && c.conn.socket.Used() }

// hasStray reports whether a new lease has input that was meant for an earlier one, or
// has failed. It runs the user's code.
func (c *Conn) hasStray() bool {
	v := c.conn
	return bufferedIn(v.value) || v.looksStale(time.Since(v.loop.origin)) && !v.socket.Clean(v.wire, v.ahead.peeked[:])
}

func (c *leaseView) looksStale(now time.Duration) bool {
	return c.socket.WroteLast() || now-c.restingSince >= strayRest
}

// dropIfStray closes a new lease that has stray bytes, and reports whether it did.
func (c *Conn) dropIfStray() bool { return c.mayHaveStray() && c.hasStray() && c.Close() == nil }
