package loop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berth/berth/pool"
)

// A lease's state word holds these flags, and above them its calls in flight.
const (
	leaseEnded uint32 = 1 << iota
	leaseDiscarded
	leaseHasDeadline
	leaseParked
	// leaseParksSoon is a Park that waits for the holder's next Read.
	leaseParksSoon
	// leaseWasParked stays set, as the reactor may have yet to hear of it.
	leaseWasParked
	leaseCut
	// Every call adds leaseCall, and a Write adds leaseWriteCall too.
	leaseCall
	leaseWriteCall = leaseCall << 13
)

// Conn is one lease on a connection. It is a [net.Conn], and its methods may be
// called from any goroutine. End it with [Conn.Release] or [Conn.Close]. After
// that it is dead for good: ending it again does nothing, and I/O returns
// [net.ErrClosed], whoever has the connection by then.
type Conn struct {
	state   atomic.Uint32
	reused  bool
	stage   Stage
	waited  time.Duration
	conn    *leaseView
	tracked *pool.Lease
	// site is what SetCaller found.
	site uintptr
	// ctx is the checkout's, kept only if that waited.
	ctx context.Context
}

// Release gives the connection back for reuse, with its deadlines cleared. The
// pool closes it instead if it saw an I/O error (a timeout too), a hang-up or a
// half-close, or if a Read or Write is still running. A [Link.Session] changes these rules.
//
// Input that is left over is delivered if the connection is watched, and otherwise ends its
// reuse; see [Link.KeepUnread]. The pool cannot know of a reply that has yet to arrive: if
// one is owed, use Close.
func (c *Conn) Release() {
	was := c.state.Or(leaseEnded)
	if was&leaseEnded != 0 {
		return
	}
	conn, s := c.conn, c.conn.socket
	if c.ctx != nil {
		c.dropContext(was >= leaseCall || s.Broken())
	}
	switch {
	case was >= leaseCall, conn.midCall():
		c.state.Or(leaseDiscarded)
	case was&leaseHasDeadline != 0, !conn.shared && s.HasDeadline():
		if s.TakeDeadline(); conn.wire.SetDeadline(time.Time{}) != nil {
			c.state.Or(leaseDiscarded)
		}
	case s.Adopted() && (conn.value != nil || conn.hasSession) && !conn.shared:
		// The session uses the connection unseen, and a wrapper need not support deadlines.
		if errors.Is(conn.wire.SetDeadline(time.Time{}), net.ErrClosed) {
			c.state.Or(leaseDiscarded)
		}
	}
	if conn.checksStray {
		conn.beginRest()
	} else if conn.readsAhead && c.state.Load()&leaseDiscarded == 0 {
		conn.ahead.find(s, conn.wire, conn.value, conn.readByLease.Load())
	}
	if c.state.Load()&(leaseDiscarded|leaseWasParked|leaseCut) != 0 || !conn.putBack() {
		conn.loop.post(c)
	}
}

// Close discards the connection, which interrupts a running Read or Write. It does not
// wait, but what Write has accepted still arrives, unless a Write was running or there
// was an I/O error. A shared connection gets no new lease, and closes when its last one ends. After
// Release it does nothing, so it is safe to defer. It always returns nil.
func (c *Conn) Close() error {
	if c.state.Or(leaseEnded)&leaseEnded == 0 {
		c.state.Or(leaseDiscarded)
		c.dropContext(true)
		c.conn.loop.post(c)
	}
	return nil
}

// Cut says, before Release or Close, that the holder's work was cut short because its caller
// cancelled. From such leases an overloaded pool learns how long callers stay. Close implies
// it if the checkout's context has been cancelled.
func (c *Conn) Cut() { c.state.Or(leaseCut) }

// dropContext runs when the lease ends. A lease that ends well is never cut, since a context
// may cover the checkout alone.
func (c *Conn) dropContext(endsBadly bool) {
	if endsBadly && c.ctx != nil && c.ctx.Err() == context.Canceled {
		c.Cut()
	}
	c.ctx = nil
}

// RunsOn says, before Close, that the server may go on with this lease's work for d after the
// connection has closed, as MySQL does with a query. Up to half of a limit's worth of such
// work goes without a slot. Beyond that, each keeps its slot for d.
func (c *Conn) RunsOn(d time.Duration) {
	if c.state.Load()&leaseEnded == 0 {
		c.conn.loop.tell(func(*reactor) { c.conn.pooled.RunsOn(min(d, maxConfigDuration)) })
	}
}

// beginCall reports false, and needs no endCall, if the lease has ended.
func (c *Conn) beginCall() bool {
	if c.state.Add(leaseCall)&leaseEnded != 0 {
		c.endCall(nil)
		return false
	}
	return true
}

func (c *Conn) endCall(err error) error {
	if err != nil && err != errNoConn {
		c.conn.socket.Spoil(err)
	}
	c.state.Add(^(leaseCall - 1))
	return err
}

// Read reads from the connection, through whatever its handshake wrapped it in.
func (c *Conn) Read(p []byte) (int, error) {
	if !c.beginCall() {
		return 0, net.ErrClosed
	}
	return c.endRead(c.conn.read(p))
}

func (c *Conn) endRead(n int, err error) (int, error) {
	if v := c.conn; n > 0 {
		if v.socket.NoteRead(); v.readsAhead && !v.readByLease.Load() {
			v.readByLease.Store(true)
		}
	} else if err != nil && c.state.Load()&leaseEnded != 0 && os.IsTimeout(err) {
		err = net.ErrClosed // a flush has interrupted the read with a deadline
	}
	return n, c.endCall(err)
}

// Write writes to the connection, through whatever its handshake wrapped it in.
// What it accepts is flushed before the connection closes; see docs/connections.md.
//
// On a watched connection it fails with EPIPE once the pool has begun its goodbye,
// or if the other end has hung up and the lease is a checkout that did not begin by reading.
// Release the lease then, so that unread data is still delivered.
func (c *Conn) Write(p []byte) (int, error) {
	if !c.beginCall() {
		return 0, net.ErrClosed
	}
	s := c.conn.socket
	if s.InGoodbye() || s.Unheard() {
		defer c.endCall(nil)
		return 0, &net.OpError{Op: "write", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError("write", syscall.EPIPE)}
	}
	s.NoteWritten()
	c.state.Add(leaseWriteCall)
	n, err := c.conn.wire.Write(p)
	c.state.Add(^(leaseWriteCall - 1))
	if err != nil && s.Unheard() {
		// The hang-up came meanwhile. It ends the connection's reuse, but not its delivery.
		c.endCall(nil)
		return n, err
	}
	return n, c.endCall(err)
}

// CloseWrite half-closes the connection, which is then never reused. If it is
// wrapped in something with no CloseWrite, the error is [errors.ErrUnsupported].
func (c *Conn) CloseWrite() error {
	if !c.beginCall() {
		return net.ErrClosed
	}
	defer c.endCall(nil)
	wire, ok := c.conn.wire.(interface{ CloseWrite() error })
	if !ok {
		return fmt.Errorf("berth: %T has no CloseWrite: %w", c.conn.wire, errors.ErrUnsupported)
	}
	c.conn.socket.Spoil(nil)
	return wire.CloseWrite()
}

// SetDeadline sets the read and write deadlines, until the lease ends. The leases
// of a shared connection share its deadlines.
func (c *Conn) SetDeadline(t time.Time) error { return c.setDeadline(net.Conn.SetDeadline, t) }

// SetReadDeadline is SetDeadline for reads alone.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(net.Conn.SetReadDeadline, t) }

// SetWriteDeadline is SetDeadline for writes alone.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	return c.setDeadline(net.Conn.SetWriteDeadline, t)
}

func (c *Conn) setDeadline(set func(net.Conn, time.Time) error, t time.Time) error {
	if !c.beginCall() {
		return net.ErrClosed
	}
	defer c.endCall(nil)
	if !t.IsZero() {
		c.state.Or(leaseHasDeadline)
	}
	return set(c.conn.wire, t)
}

// LocalAddr returns this end's address.
func (c *Conn) LocalAddr() net.Addr { return c.conn.wire.LocalAddr() }

// RemoteAddr returns the other end's address.
func (c *Conn) RemoteAddr() net.Addr { return c.conn.wire.RemoteAddr() }

// Value returns the connection's [Link.Value], or nil once the lease has ended.
// Do not use what it returned after that.
func (c *Conn) Value() any {
	if c.state.Load()&leaseEnded != 0 {
		return nil
	}
	return c.conn.value
}

// Peer returns the name of the peer.
func (c *Conn) Peer() string { return c.conn.peer }

// Kind says how the connection was made.
func (c *Conn) Kind() Kind { return kindOf(c.conn.punched.Load()) }

// ID returns the connection's number, from 1, as events give it.
func (c *Conn) ID() uint64 { return c.conn.id }

// Reused reports whether the connection had a lease before this one.
func (c *Conn) Reused() bool { return c.reused }

// Waited returns how long the checkout waited in the pool for this lease. It is 0 if
// a connection was ready, and for a lease from [Loop.Incoming].
func (c *Conn) Waited() time.Duration { return c.waited }

// Stage says where most of that time went, or is [StageNone] if a connection was ready.
func (c *Conn) Stage() Stage { return c.stage }

// ReadIdle is Read, except that it returns 0, nil if nothing comes within wait,
// and the connection stays reusable. With a wait of 0 it takes only what has
// arrived. It may clear the read deadline, and must not run beside another read.
// It fails on a shared connection; see [Link.MaxLeases].
func (c *Conn) ReadIdle(p []byte, wait time.Duration) (int, error) {
	if !c.beginCall() {
		return 0, net.ErrClosed
	}
	if c.conn.shared {
		c.endCall(nil)
		return 0, errors.New("berth: ReadIdle needs the whole connection, but its Link.MaxLeases is above 1")
	}
	if c.conn.ahead.hasPeeked {
		return c.endRead(c.conn.read(p))
	}
	return c.endRead(c.conn.socket.TryRead(c.conn.wire, p, wait))
}

// SetMaxLeases changes the connection's [Link.MaxLeases] to n, which may be 1.
// Leases beyond a lowered number run on. It concerns the connection, so it works
// after this lease has ended too. It fails unless MaxLeases began above 1.
func (c *Conn) SetMaxLeases(n int) error {
	switch {
	case n < 1:
		return fmt.Errorf("berth: SetMaxLeases(%d): use 1 or more", n)
	case !c.conn.shared:
		return errors.New("berth: SetMaxLeases needs a shared connection, but its Link.MaxLeases was not above 1")
	}
	c.conn.loop.tell(func(r *reactor) { r.pool.SetMaxLeases(c.conn.pooled, n) })
	return nil
}

// SetIdleTimeout changes the connection's [Link.IdleTimeout], for instance to
// what its server has announced. It does nothing once the lease has ended.
func (c *Conn) SetIdleTimeout(d time.Duration) {
	if c.state.Load()&leaseEnded == 0 {
		c.conn.loop.tell(func(r *reactor) { r.pool.SetIdleTimeout(c.conn.pooled, d) })
	}
}

// maxCallerDepth bounds the frames that SetCaller looks through.
const maxCallerDepth = 24

// SetCaller is for an adapter that checks out on its caller's behalf. It makes the
// Site of the lease's [EventLeak] the nearest line on the stack outside the given
// packages, which are import paths. Call it before sharing the lease with another
// goroutine. It costs nothing on a loop without events, a logger or LeakAfter.
func (c *Conn) SetCaller(skipPackages ...string) {
	l := c.conn.loop
	if l.events == nil && l.logger == nil && !l.tracingLeaks.Load() {
		return
	}
	var stack [maxCallerDepth]uintptr
	for _, site := range stack[:runtime.Callers(2, stack[:])] {
		// site is a return address, so the call is just before it.
		function := runtime.FuncForPC(site - 1).Name()
		if slices.ContainsFunc(skipPackages, func(path string) bool { return isInPackage(function, path) }) {
			continue
		}
		if c.site = site; c.tracked != nil {
			l.tell(func(*reactor) { c.tracked.Site = site })
		}
		return
	}
}

func isInPackage(function, path string) bool {
	rest, ok := strings.CutPrefix(function, path)
	return ok && strings.HasPrefix(rest, ".")
}

// ExpectLong says that the lease is meant to last, as a subscription's is, so that
// the present [Config.LeakAfter] does not report it. It costs nothing while that is off.
func (c *Conn) ExpectLong() {
	if l := c.conn.loop; l.tracingLeaks.Load() && c.state.Load()&leaseEnded == 0 {
		l.tell(func(r *reactor) { r.pool.ExcuseLease(c.conn.pooled, c.tracked) })
	}
}

// ReportLeak counts and reports the lease as leaked, whatever [Config.LeakAfter]
// is, unless it has ended or been reported by LeakAfter. It is for an adapter that
// finds that its caller has dropped a lease. The adapter must still end the lease.
func (c *Conn) ReportLeak() {
	if c.state.Load()&leaseEnded == 0 {
		site := c.site
		c.conn.loop.tell(func(r *reactor) { r.pool.ReportLeak(c.conn.pooled, c.tracked, site) })
	}
}
