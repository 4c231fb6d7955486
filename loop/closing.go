package loop

import (
	"net"
	"time"

	"github.com/berth/berth/netpoll"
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
	if s.adopted || s.is(socketExposed) {
		// Its descriptor may have been duplicated, and the entry would outlive it.
		s.control(func(fd int) { _ = r.poller.Remove(fd) })
	}
	switch {
	case s.adopted && !c.layered:
		r.closeAside(s, nil)
	case c.wrapped():
		r.closeAside(s, c.wire)
	case s.closeIfQuiet():
		c.gone = true
	case !c.gone:
		r.closeAside(s, nil)
	}
	if c.gone {
		r.pool.Closed(c.pooled)
	}
}

// closeIfQuiet closes the pool's own socket, unless that could block.
func (s *socket) closeIfQuiet() bool {
	state := s.state.Load()
	if state >= socketCall || state&(socketClosed|socketExposed) != 0 || !s.state.CompareAndSwap(state, state|socketClosed) {
		return false
	}
	_ = s.stream.Close()
	return true
}

// closeAside closes wrapper, if there is one, and then s, on another goroutine.
func (r *reactor) closeAside(s *socket, wrapper net.Conn) {
	r.helpers++
	closeSocket := func() { runHook("Close", s.Close, func(error) {}) }
	if wrapper == nil {
		wrapper = s
	}
	c := s.owner
	inUse := c.leases > 0 || c.cutOff || !c.shared && s.busy()
	go func() {
		if inUse {
			// After a polite goodbye, either end could take half a message for all of it.
			closeSocket()
		}
		s.stopLingering()
		grace := time.AfterFunc(wrapperGrace, closeSocket)
		runHook("Close", wrapper.Close, func(error) {
			defer r.post(helperDone{})
			if grace.Stop() {
				closeSocket()
			}
		})
	}()
}

func (s *socket) stopLingering() {
	if s.adopted || s.is(socketExposed) {
		s.control(func(fd int) { _ = netpoll.StopLingering(fd) })
	}
}

// Close closes the descriptor, which frees the connection's slot.
func (s *socket) Close() error {
	if s.state.Or(socketClosed)&socketClosed != 0 {
		return s.opError("close", net.ErrClosed)
	}
	defer s.loop.post((*closure)(s.owner))
	s.stopLingering()
	return s.stream.Close()
}

// A closure says that a connection's descriptor has been closed.
type closure connection

func (c *closure) handle(r *reactor) {
	c.gone = true
	if c.closing {
		r.pool.Closed(c.pooled)
	} else {
		r.pool.Spoil(c.pooled, pool.ReasonSocketClosed, nil)
	}
}
