package loop

import (
	"net"
	"sync/atomic"
	"time"

	"github.com/berth/berth/pool"
)

// wrapperGrace is how long a wrapper's Close gets before the socket is closed
// under it.
const wrapperGrace = 250 * time.Millisecond

// close closes all of c's sockets, and tells the pool when they are gone. A gentle
// close lets what was written arrive first.
func (r *reactor) close(c *connection, gentle bool) {
	c.closing = true
	r.slabs.drop(c.id)
	if c.trying != nil {
		r.endAttempts(c)
		r.endPunch(c)
	}
	if c.abandonHook != nil {
		c.abandonHook()
	}
	if c.watched {
		c.watched = false
		if r.watched[c.peer]--; r.watched[c.peer] == 0 {
			delete(r.watched, c.peer)
		}
	}
	s := c.socket
	if s == nil {
		c.gone = true
		r.freeIfGone(c)
		return
	}
	if gentle || c.releasedHalfClosed && c.leases == 0 {
		if s.CloseGently(r.stopping); s.NeedsFlush() {
			r.flush(c)
			return
		}
	}
	r.closeFlushed(c)
}

// closeFlushed stops polling c, whose hang-up would have ended a flush, and closes it.
func (r *reactor) closeFlushed(c *connection) {
	delete(r.targets, c.token)
	if s := c.socket; s.Lent() {
		// Its descriptor may have been duplicated, and the entry would outlive it.
		s.Control(func(fd int) { _ = r.poller.Remove(fd) })
	}
	r.closeLayers(c)
}

// closeLayers closes c from the top: its Session, any wrapper, and the socket.
// While a handshake runs, it closes only the socket, which ends the handshake.
func (r *reactor) closeLayers(c *connection) {
	if c.session != nil && c.abandonHook == nil {
		r.startSessionClose(c)
	} else {
		r.closeSocket(c)
	}
}

// closeSocket closes c's socket, through its wrapper if it has one.
func (r *reactor) closeSocket(c *connection) {
	switch s := c.socket; {
	case c.wrapped:
		r.closeAsync(c, c.wire)
	case !s.Adopted() && s.CloseIfQuiet():
		c.gone = true
	case !c.gone:
		r.closeAsync(c, nil)
	}
	r.freeIfGone(c)
}

// freeIfGone gives the slot of a closing connection back once nothing holds it.
func (r *reactor) freeIfGone(c *connection) {
	if c.closing && c.gone && c.holds == 0 {
		r.pool.Closed(c.pooled)
	}
}

// closeAsync closes wrapper, if there is one, and then c's socket, on another goroutine.
func (r *reactor) closeAsync(c *connection, wrapper net.Conn) {
	s := c.socket
	r.helpers++
	if wrapper == nil {
		wrapper = s
	}
	// The wrapper may be inside an adopted socket's Close, which a second one need not
	// wait for. So the slot is held until it returns, or the descriptor is seen to be closed.
	var held atomic.Bool
	if c.wrapped && s.Adopted() {
		c.holds++
		held.Store(true)
	}
	releaseIfClosed := func() {
		if held.Load() && s.HasDescriptor() && !s.Control(func(int) {}) && held.Swap(false) {
			r.post(holdEnded{c})
		}
	}
	report := func() {
		if held.Swap(false) {
			r.post(linkDiscarded{c})
		} else {
			r.post(helperDone{})
		}
	}
	closeSocket := func() { runHook("Close", s.Close, func(error) { releaseIfClosed() }) }
	closeWrapper := func() {
		releaseIfClosed()
		if s.Adopted() {
			s.PrepareClose()
		}
		grace := time.AfterFunc(wrapperGrace, closeSocket)
		runHook("Close", wrapper.Close, func(error) {
			defer report()
			if grace.Stop() {
				closeSocket()
			}
		})
	}
	if c.leases > 0 || c.cutOff || c.midCall() {
		// Close the socket first. After a wrapper's orderly goodbye, such as TLS's,
		// a message that was cut short could pass for a whole one.
		go runHook("Close", s.Close, func(error) { closeWrapper() })
	} else {
		go closeWrapper()
	}
}

// holdEnded says that an adopted socket is closed, though its wrapper's Close may go on.
type holdEnded struct{ conn *connection }

func (m holdEnded) handle(r *reactor) {
	m.conn.holds--
	r.freeIfGone(m.conn)
}

// A closure says that a connection's descriptor has been closed.
type closure leaseView

func (m *closure) handle(r *reactor) {
	c := r.connectionOf(m.pooled)
	c.gone = true
	if c.closing {
		r.freeIfGone(c)
	} else {
		r.socketClosed(c)
	}
}

// socketClosed tells the pool that the user's code has closed c's socket.
func (r *reactor) socketClosed(c *connection) {
	if c.hasSession && c.leases > 0 {
		// ReasonSocketClosed would close the Session under its holder.
		r.pool.Spoil(c.pooled, pool.ReasonDiscarded, nil)
	} else {
		r.pool.Spoil(c.pooled, pool.ReasonSocketClosed, nil)
	}
}

// startSessionClose closes c's Session on another goroutine. The socket comes next.
func (r *reactor) startSessionClose(c *connection) {
	session, s, limit := c.session, c.socket, sessionGrace
	if c.leases > 0 || c.cutOff {
		// The holder may be blocked in a read, which only closing the socket ends.
		limit = wrapperGrace
	}
	rest := Link{Conn: s}
	if c.wrapped {
		rest.Conn = c.wire
	}
	c.session = nil
	r.pool.Flushing(c.pooled) // a protocol's goodbye takes round trips too
	r.helpers++
	cutOff := func() { runHook("Close", s.Close, func(error) {}) }
	go func() {
		s.ProtectUnsent()
		closeSession(r.sessionContext, limit, session, cutOff, func() {
			if !r.deliver(sessionClosed{c}) {
				discardLink(r.hookContext, rest, cutOff)
			}
		})
	}()
}

type sessionClosed struct{ conn *connection }

func (m sessionClosed) handle(r *reactor) {
	r.helpers--
	m.conn.holds--
	r.closeSocket(m.conn)
}

// sayGoodbye half-closes c on another goroutine. The pool goes on delivering its data.
func (r *reactor) sayGoodbye(c *connection) {
	c.socket.BeginGoodbye()
	r.helpers++
	go func() { r.post(halfClosed{c, c.halfClose()}) }()
}

type halfClosed struct {
	conn    *connection
	arrived bool
}

func (m halfClosed) handle(r *reactor) {
	r.helpers--
	r.pool.Flushed(m.conn.pooled, m.arrived)
}

// flush waits on another goroutine for c's data to arrive, and then closes c.
func (r *reactor) flush(c *connection) {
	// A shared connection or a Session may still have a reader, whose input must be kept.
	discard := !c.shared && !c.hasSession
	r.helpers++
	go func() {
		c.socket.Flush(r.stopping, discard)
		r.post(flushed{c})
	}()
}

type flushed struct{ conn *connection }

func (m flushed) handle(r *reactor) {
	r.helpers--
	r.closeFlushed(m.conn)
}

// flushing says that a closing connection has had to start waiting for its data.
type flushing leaseView

func (m *flushing) handle(r *reactor) { r.pool.Flushing(m.pooled) }
