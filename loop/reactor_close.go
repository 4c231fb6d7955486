package loop

import (
	"net"
	"time"

	"github.com/berth/berth/pool"
)

// wrapperGrace is how long a wrapper's Close gets before the socket is closed
// under it.
const wrapperGrace = 250 * time.Millisecond

// close closes all of c's sockets, and tells the pool when they are gone.
func (r *reactor) close(c *connection) {
	c.closing = true
	r.endAttempts(c)
	r.endPunch(c)
	if c.abandonHandshake != nil {
		c.abandonHandshake()
	}
	if c.watched {
		c.watched = false
		r.watched--
	}
	s := c.socket
	if s == nil {
		r.pool.Closed(c.pooled)
		return
	}
	delete(r.targets, c.token)
	if s.Lent() {
		// Its descriptor may have been duplicated, and the entry would outlive it.
		s.Control(func(fd int) { _ = r.poller.Remove(fd) })
	}
	switch {
	case s.Adopted() && !s.Layered():
		r.closeAsync(c, nil)
	case c.wrapped():
		r.closeAsync(c, c.wire)
	case s.CloseIfQuiet():
		c.gone = true
	case !c.gone:
		r.closeAsync(c, nil)
	}
	if c.gone {
		r.pool.Closed(c.pooled)
	}
}

// closeAsync closes wrapper, if there is one, and then c's socket, on another goroutine.
func (r *reactor) closeAsync(c *connection, wrapper net.Conn) {
	s := c.socket
	r.helpers++
	closeSocket := func() { runHook("Close", s.Close, func(error) {}) }
	if wrapper == nil {
		wrapper = s
	}
	inUse := c.leases > 0 || c.cutOff || !c.shared && s.Busy()
	go func() {
		if inUse {
			// After a polite goodbye, either end could take half a message for all of it.
			closeSocket()
		}
		s.StopLingering()
		grace := time.AfterFunc(wrapperGrace, closeSocket)
		runHook("Close", wrapper.Close, func(error) {
			defer r.post(helperDone{})
			if grace.Stop() {
				closeSocket()
			}
		})
	}()
}

// A closure says that a connection's descriptor has been closed.
type closure leaseView

func (m *closure) handle(r *reactor) {
	c := r.connectionOf(m.pooled)
	c.gone = true
	if c.closing {
		r.pool.Closed(c.pooled)
	} else {
		r.pool.Spoil(c.pooled, pool.ReasonSocketClosed, nil)
	}
}
