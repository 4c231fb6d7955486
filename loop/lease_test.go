package loop_test

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
)

func wantDead(t *testing.T, c *loop.Conn) {
	t.Helper()
	_, readErr := c.Read(make([]byte, 1))
	_, writeErr := c.Write([]byte("stray"))
	_, idleErr := c.ReadIdle(make([]byte, 1), 0)
	past := time.Unix(1, 0)
	for _, err := range []error{readErr, writeErr, idleErr, c.CloseWrite(), c.SetDeadline(past), c.SetReadDeadline(past), c.SetWriteDeadline(past)} {
		wantError(t, err, net.ErrClosed)
	}
	equal(t, "Value", c.Value(), nil)
	c.Release()
	check(t, c.Close())
}

func TestEndedLeaseCannotTouchTheNextOne(t *testing.T) {
	t.Parallel()
	for reused, end := range map[bool]func(*loop.Conn){true: (*loop.Conn).Release, false: func(c *loop.Conn) { c.Close() }} {
		r := start(t, capped(1), echoServer(t).forAll(), withLink(func(link *loop.Link) { link.Value = "session" }))
		old := r.checkout("db")
		end(old)
		next := r.checkout("db")
		wantDead(t, old)
		equal(t, "Reused", next.Reused(), reused)
		equal(t, "Leased", r.stats().Leased, 1)
		check(t, echo(next))
		next.Release()
		equal(t, "the connection afterwards", r.use("db"), next.ID())
	}
}

func TestLeaseEndedFromManyGoroutinesEndsOnce(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	r := start(t, capped(1), echoServer(t).forAll())
	for range 100 {
		c := r.checkout("db")
		together(t, 4, func(i int) error {
			if i == 0 {
				return c.Close()
			}
			c.Release()
			return nil
		})
		equal(t, "releases", len(r.happened(loop.EventReleased)), 1)
	}
}

// ioSpy tells when a call has got past the lease.
type ioSpy struct {
	net.Conn
	calls chan<- struct{}
}

func (c ioSpy) Read(p []byte) (int, error) {
	c.calls <- struct{}{}
	return c.Conn.Read(p)
}

func (c ioSpy) Write(p []byte) (int, error) {
	c.calls <- struct{}{}
	return c.Conn.Write(p)
}

func TestEndingALeaseDuringIOInterruptsItAndClosesTheConnection(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	// The server's echo fills both buffers, so a long enough write blocks.
	big := make([]byte, 64<<20)
	for name, call := range map[string]func(*loop.Conn, []byte) (int, error){"Read": (*loop.Conn).Read, "Write": (*loop.Conn).Write} {
		for how, end := range map[string]func(*loop.Conn){"Release": (*loop.Conn).Release, "Close": func(c *loop.Conn) { c.Close() }} {
			t.Run(how+" during "+name, func(t *testing.T) {
				calls := make(chan struct{}, 8)
				r := start(t, capped(1), echoServer(t).forAll(), withLink(func(link *loop.Link) { link.Conn = ioSpy{link.Conn, calls} }))
				c := r.checkout("db")
				failed := aside(func() error { _, err := call(c, big); return err })
				receive(t, calls)
				end(c)
				wantError(t, receive(t, failed), net.ErrClosed)
				r.closes(1, loop.ReasonDiscarded)
				equal(t, "ID", r.use("db"), 2)
			})
		}
	}
}

func TestReleaseDuringAReadThatHasNotReachedTheSocketEndsReuse(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	// With no room in calls, the Read stays in the wrapper.
	calls, entered := make(chan struct{}), make(chan struct{}, 1)
	r := start(t, capped(1), echoServer(t).forAll(), withLink(func(link *loop.Link) { link.Conn = ioSpy{ioSpy{link.Conn, calls}, entered} }))
	c := r.checkout("db")
	failed := aside(func() error { _, err := c.Read(make([]byte, 1)); return err })
	receive(t, entered)
	c.Release()
	r.closes(1, loop.ReasonDiscarded)
	receive(t, calls)
	wantError(t, receive(t, failed), net.ErrClosed)
}

func TestConnectionThatTimedOutIsNotReused(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	r := start(t, capped(1), echoServer(t).forAll())
	c := r.checkout("db")
	check(t, c.SetReadDeadline(time.Now().Add(time.Millisecond)))
	_, err := c.Read(make([]byte, 1))
	wantError(t, err, os.ErrDeadlineExceeded)
	if op, ok := err.(*net.OpError); !ok || !op.Timeout() {
		t.Fatalf("got a %T, want a *net.OpError that is a timeout", err)
	}
	// Its holder may carry on.
	check(t, c.SetReadDeadline(time.Time{}))
	check(t, echo(c))
	c.Release()
	wantError(t, r.closes(1, loop.ReasonIOError).Err, os.ErrDeadlineExceeded)
}

func TestDeadlinesDoNotCarryOverToTheNextLease(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), echoServer(t).forAll(), withLink(func(link *loop.Link) {
		link.Value = link.Conn
		link.Conn.SetDeadline(time.Unix(1, 0))
	}))
	for _, set := range []func(*loop.Conn, time.Time) error{
		(*loop.Conn).SetDeadline, (*loop.Conn).SetReadDeadline, (*loop.Conn).SetWriteDeadline,
		func(c *loop.Conn, at time.Time) error { return c.Value().(net.Conn).SetDeadline(at) },
	} {
		c := r.checkout("db")
		check(t, set(c, time.Unix(1, 0)))
		c.Release()
		equal(t, "ID", r.use("db"), 1)
	}
}

func TestHalfClosedConnectionStillReadsAndIsNotReused(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s := serve(t, "tcp", "127.0.0.1:0", func(c net.Conn) {
		request, _ := io.ReadAll(c)
		c.Write(request)
		<-t.Context().Done()
	})
	r := start(t, capped(1))
	c, reply := r.checkout(s.addr), make([]byte, 1)
	io.WriteString(c, "?")
	check(t, c.CloseWrite())
	_, err := c.Read(reply)
	check(t, err)
	equal(t, "the reply", string(reply), "?")
	c.Release()
	r.closes(1, loop.ReasonDiscarded)
}

func TestCloseWriteOfAWrapperWithoutOneIsUnsupported(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), echoServer(t).forAll(), withLink(func(link *loop.Link) { link.Conn = struct{ net.Conn }{link.Conn} }))
	c := r.checkout("db")
	wantError(t, c.CloseWrite(), errors.ErrUnsupported)
	c.Release()
	equal(t, "ID", r.use("db"), 1)
}

func TestErrorUnderASessionsBufferEndsReuse(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	r := start(t, capped(1), echoServer(t).forAll(), withLink(func(link *loop.Link) { link.Value = bufio.NewReader(link.Conn) }))
	c := r.checkout("db")
	check(t, c.SetReadDeadline(time.Unix(1, 0)))
	_, err := c.Value().(*bufio.Reader).ReadByte()
	wantError(t, err, os.ErrDeadlineExceeded)
	c.Release()
	r.closes(1, loop.ReasonIOError)
}

func TestSessionThatClosesItsSocketFreesTheSlot(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	r := start(t, capped(1), echoServer(t).forAll(), withLink(func(link *loop.Link) { link.Value = link.Conn }))
	c := r.checkout("db")
	socket := c.Value().(net.Conn)
	c.Release()
	check(t, socket.Close())
	r.closes(1, loop.ReasonSocketClosed)
	r.untilOpen(0)
	wantError(t, socket.Close(), net.ErrClosed)
}

func sharedBy(leases int) loop.Option {
	return withLink(func(link *loop.Link) { link.MaxLeases = leases })
}

func TestSharedConnectionServesUpToMaxLeases(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), echoServer(t).forAll(), sharedBy(3))
	leases := r.hold("db", 3)
	equal(t, "Leased", r.stats().Leased, 1)
	fourth := r.ask("db")
	r.stillWaiting(fourth)
	leases[0].Release()
	leases[0] = r.granted(fourth)

	other := r.ask("other")
	for _, c := range leases {
		r.stillWaiting(other)
		check(t, echo(c))
		equal(t, "ID", c.ID(), 1)
		c.Release()
	}
	equal(t, "ID", r.granted(other).ID(), 2)
}

func TestDiscardedSharedConnectionClosesWithItsLastLease(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	r := start(t, capped(2), echoServer(t).forAll(), sharedBy(3))
	leases := r.hold("db", 2)
	leases[0].Close()
	equal(t, "ID of the next lease", r.use("db"), 2)
	check(t, echo(leases[1]))
	leases[1].Release()
	r.closes(1, loop.ReasonDiscarded)
}

func TestALeaseThatIsExpectedToBeLongIsNoLeak(t *testing.T) {
	t.Parallel()
	cfg := looptest.Capped(2)
	cfg.LeakAfter = 500 * time.Millisecond
	l, addr := looptest.Start(t, cfg), echoServer(t).contact().Addrs[0]
	looptest.Must(l.Checkout(t.Context(), addr)).ExpectLong()
	looptest.Must(l.Checkout(t.Context(), addr))
	looptest.Until(t, "a leak is reported", func() bool { return looptest.Stats(t, l).Leaks > 0 })
	time.Sleep(50 * time.Millisecond)
	looptest.Equal(t, "the count of leaks", looptest.Stats(t, l).Leaks, 1)
}
