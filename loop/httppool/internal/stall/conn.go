// Package stall closes a server's connection when its client stops sending a request or
// stops taking a response. Unlike http.Server's ReadTimeout and WriteTimeout, it lets a
// slow transfer run for as long as it makes progress.
package stall

import (
	"cmp"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

// A Policy says which stalls end a connection.
type Policy struct {
	// Reads and Writes say which directions are watched.
	Reads, Writes bool
	// Tick is how often a connection with a request is checked.
	Tick time.Duration
	// Patience returns how long a stall may last at the moment.
	Patience func() time.Duration
}

// The flags of a Conn's state word.
const (
	// active is set while the connection has a request, and ticking while a tick is due.
	active uint32 = 1 << iota
	ticking
	// moved says that there has been progress since the last tick.
	moved
	reading
	writing
	// bodyPending says that an HTTP/1.1 request's body has not all been read.
	bodyPending
	// ownWriteDeadline says that the server or a handler has set one.
	ownWriteDeadline
	multiplexed
	servedHTTP1
)

// A Conn is a client's connection, beneath any TLS.
type Conn struct {
	net.Conn
	policy Policy
	state  atomic.Uint32
	// working counts the HTTP/2 handlers that are not waiting for the client.
	working atomic.Int32
	// stalled belongs to tick.
	stalled time.Duration
}

// Watch wraps conn.
func Watch(conn net.Conn, policy Policy) *Conn { return &Conn{Conn: conn, policy: policy} }

// SetActive says whether the connection has a request. An idle one costs no timer.
func (c *Conn) SetActive(is bool) {
	if !is {
		c.state.And(^active)
	} else if c.state.Or(active|ticking|moved)&ticking == 0 {
		time.AfterFunc(c.policy.Tick, c.tick)
	}
}

// ServedHTTP1 reports whether Serve has had an HTTP/1 request.
func (c *Conn) ServedHTTP1() bool { return c.state.Load()&servedHTTP1 != 0 }

func (c *Conn) tick() {
	state := c.state.And(^moved)
	if state&(active|moved) == active && c.awaitsClient(state) {
		c.stalled += c.policy.Tick
	} else {
		c.stalled = 0
	}
	switch {
	case state&active == 0 && c.state.CompareAndSwap(state&^moved, state&^(moved|ticking)):
		return
	case c.stalled >= c.policy.Patience():
		c.Close()
		return
	case c.stalled > 0 && state&(writing|ownWriteDeadline) == writing:
		// The kernel wakes a blocked write only once much of its buffer is free, which can
		// take a slow reader many seconds. A new write takes any room, and so shows progress.
		_ = c.Conn.SetWriteDeadline(time.Now()) // fails only if the write has too
	}
	time.AfterFunc(c.policy.Tick, c.tick)
}

func (c *Conn) awaitsClient(state uint32) bool {
	return state&(writing|ownWriteDeadline) == writing && c.policy.Writes ||
		state&(reading|bodyPending) == reading|bodyPending ||
		state&multiplexed != 0 && c.working.Load() == 0
}

func (c *Conn) Read(p []byte) (int, error) {
	c.state.Or(reading)
	n, err := c.Conn.Read(p)
	c.endCall(reading, n)
	return n, err
}

// Write carries on after tick has interrupted it.
func (c *Conn) Write(p []byte) (written int, err error) {
	for {
		c.state.Or(writing)
		n, err := c.Conn.Write(p[written:])
		c.endCall(writing, n)
		if written += n; !errors.Is(err, os.ErrDeadlineExceeded) || c.state.Load()&ownWriteDeadline != 0 {
			return written, err
		}
		if err := c.Conn.SetWriteDeadline(time.Time{}); err != nil {
			return written, err
		}
	}
}

func (c *Conn) endCall(call uint32, bytes int) {
	if c.state.And(^call); bytes > 0 {
		c.state.Or(moved)
	}
}

// SetReadDeadline ends the watch on a request's body. Either the handler has taken that
// over, or the body has ended: net/http then clears the deadline, and starts a read that
// only waits for a hang-up. That holds too if it was net/http that read the body.
func (c *Conn) SetReadDeadline(t time.Time) error {
	c.state.And(^bodyPending)
	return c.Conn.SetReadDeadline(t)
}

// SetWriteDeadline suspends the watch on writes, until the deadline is cleared.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	if t.IsZero() {
		c.state.And(^ownWriteDeadline)
	} else {
		c.state.Or(ownWriteDeadline)
	}
	return c.Conn.SetWriteDeadline(t)
}

func (c *Conn) SetDeadline(t time.Time) error {
	return cmp.Or(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// NetConn returns the wrapped connection.
func (c *Conn) NetConn() net.Conn { return c.Conn }

// CloseWrite is the wrapped connection's, which net/http and hijackers look for.
func (c *Conn) CloseWrite() error {
	if conn, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

// SyscallConn is the wrapped connection's.
func (c *Conn) SyscallConn() (syscall.RawConn, error) {
	if conn, ok := c.Conn.(syscall.Conn); ok {
		return conn.SyscallConn()
	}
	return nil, errors.ErrUnsupported
}
