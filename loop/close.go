package loop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/berth/berth/loop/internal/sock"
)

// sessionGrace is how long a Session's Close gets before the socket is closed
// under it. That covers a goodbye to a distant peer, and a lost packet or two.
const sessionGrace = 5 * time.Second

// closeSession calls session.Close, and then next, however that call ends. If it
// outlasts ctx or limit, cutOff is called meanwhile to unblock it.
func closeSession(ctx context.Context, limit time.Duration, session Session, cutOff, next func()) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	stop := context.AfterFunc(ctx, cutOff)
	runHook("Session.Close", func() error { return session.Close(ctx) }, func(error) {
		stop()
		cancel()
		next()
	})
}

// discardLink closes a link that never joined the pool, from the top. It calls done once
// the Session has returned and the socket is closed, even if a wrapper panics or blocks.
func discardLink(ctx context.Context, link Link, done func()) {
	socket, wrapped := link.wire(), false
	runHook("NetConn", func() error { socket, wrapped = sock.Innermost(socket); return nil }, func(error) {
		discardLayers(ctx, link, socket, wrapped, done)
	})
}

func discardLayers(ctx context.Context, link Link, socket net.Conn, wrapped bool, done func()) {
	// closed says whether the descriptor was seen to be closed after the socket's Close.
	cut, closed := make(chan struct{}, 1), make(chan bool, 1)
	cutOff := func() { offer(cut, struct{}{}) }
	go func() {
		<-cut
		runHook("Close", socket.Close, func(error) {
			seen := false
			runHook("SyscallConn", func() error { seen = wrapped && seenClosed(socket); return nil }, func(error) { closed <- seen })
		})
	}()
	closeConn := func() {
		if wrapped {
			defer time.AfterFunc(wrapperGrace, cutOff).Stop()
			returned := make(chan struct{})
			go runHook("Close", link.Conn.Close, func(error) { close(returned); cutOff() })
			if !<-closed {
				<-returned // as in closeAsync
			}
		} else {
			cutOff()
			<-closed
		}
		done()
	}
	if link.Session == nil {
		closeConn()
	} else {
		closeSession(ctx, sessionGrace, link.Session, cutOff, closeConn)
	}
}

// seenClosed reports false if socket's descriptor is open or hidden.
func seenClosed(socket net.Conn) bool {
	shown, ok := socket.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := shown.SyscallConn()
	return err == nil && raw != nil && raw.Control(func(uintptr) {}) != nil
}

var errNoConn = fmt.Errorf("berth: the connection has a Session but no Conn to read or write: %w", errors.ErrUnsupported)

// noConn stands in for the Conn of a link that has only a Session.
type noConn struct{}

func (noConn) Read([]byte) (int, error)         { return 0, errNoConn }
func (noConn) Write([]byte) (int, error)        { return 0, errNoConn }
func (noConn) Close() error                     { return nil }
func (noConn) LocalAddr() net.Addr              { return noAddr{} }
func (noConn) RemoteAddr() net.Addr             { return noAddr{} }
func (noConn) SetDeadline(time.Time) error      { return nil }
func (noConn) SetReadDeadline(time.Time) error  { return nil }
func (noConn) SetWriteDeadline(time.Time) error { return nil }

type noAddr struct{}

func (noAddr) Network() string { return "session" }
func (noAddr) String() string  { return "session" }

// halfClose starts the goodbye of a watched connection. It reports whether the other
// end has acknowledged everything that was written.
func (c *leaseView) halfClose() bool {
	s, stop := c.socket, c.loop.stopping
	if wire, ok := c.wire.(interface{ CloseWrite() error }); ok {
		done := make(chan struct{})
		go runHook("CloseWrite", wire.CloseWrite, func(error) { close(done) })
		select {
		case <-done:
		case <-time.After(wrapperGrace):
			// What CloseWrite sends may be waiting for room behind earlier data.
			s.Flush(stop, false)
		}
	}
	// TLS only sends an alert, which the other end's poller cannot tell from data.
	_ = s.Shutdown() // fails only after a reset, which the poller reports
	return s.Flush(stop, false)
}
