package loop

import (
	"github.com/berth/berth/loop/internal/sock"
	"github.com/berth/berth/pool"
)

// A connection closes in up to four steps: a goodbye, which the pool asks for and
// ends; a flush; a sock.Teardown; and freeIfGone, which gives its slot back.

// sayGoodbye half-closes c. The pool goes on delivering its data.
func (r *reactor) sayGoodbye(c *connection) {
	c.socket.BeginGoodbye()
	var arrived bool
	r.spawn(helper{
		work: func() error { arrived = c.socket.SayGoodbye(c.wire); return nil },
		then: func(failure) { r.pool.Flushed(c.pooled, arrived) },
	})
}

// closeUnlessHeard closes c, unless its other end has written what should still be delivered.
// A handshake is half-closed first, since that end may have finished its side.
func (r *reactor) closeUnlessHeard(c *connection, gentle bool) {
	s := c.socket
	decide := func(failure) {
		link := pool.Link{Watched: c.watched, Readable: c.watched && r.hasData(c), HasSession: c.hasSession, Datagram: c.watched && s.Datagram()}
		if !r.pool.ResumeGoodbye(c.pooled, link) {
			r.close(c, gentle)
		}
	}
	if c.trying == nil || c.shaking == nil || s.Datagram() {
		decide(failure{})
		return
	}
	shaking := c.shaking
	r.spawn(helper{holds: c, work: func() error { s.EndHandshake(shaking, c.Stopping()); return nil }, then: decide})
}

// close closes all of c's sockets. A gentle close lets what was written arrive first.
func (r *reactor) close(c *connection, gentle bool) {
	c.closing = true
	r.slabs.drop(c.id)
	if c.trying != nil {
		r.endAttempts(c)
		if r.endPunch(c); c.abandonHook != nil {
			c.abandonHook()
		}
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
	if gentle {
		if s.CloseGently(); s.NeedsFlush() && !c.chatty {
			r.flush(c)
			return
		}
	}
	r.tearDown(c)
}

// flush waits for c's data to arrive, and then closes c. The poller still watches c,
// since a hang-up ends the wait.
func (r *reactor) flush(c *connection) {
	input := sock.DropInput
	if c.worksUnleased() && !c.cutOff { // its protocol may still have a reader
		input = sock.DropIgnoredInput
	}
	r.spawn(helper{
		holds: c,
		work:  func() error { c.socket.Flush(input); return nil },
		then:  func(failure) { r.tearDown(c) },
	})
}

// tearDown closes c's Session, wrapper and socket. While a handshake runs, c has only the
// socket, whose closing ends the handshake. That then calls tearDown again for the rest.
func (r *reactor) tearDown(c *connection) {
	s := c.socket
	delete(r.poller.targets, c.token)
	if s.Lent() {
		// The descriptor may have been duplicated, and the poller's entry would outlive it.
		s.Control(func(fd int) { _ = r.poller.Remove(fd) })
	}
	if c.session == nil && !c.wrapped && (c.gone || !s.Adopted() && s.CloseIfQuiet()) {
		c.gone = true
		r.freeIfGone(c)
		return
	}
	t := sock.Teardown{Session: c.session, Socket: s, InUse: c.leases > 0 || c.cutOff || c.midCall()}
	if c.wrapped {
		t.Wrapper = c.wire
	}
	if c.session != nil {
		r.pool.Flushing(c.pooled) // a protocol's goodbye takes round trips too
	}
	c.session, c.wrapped = nil, false
	ctx := r.sessionContext
	r.spawn(helper{holds: c, work: func() error { t.Run(ctx); return nil }})
}

// descriptorClosed runs when a Close of c's socket has returned, whoever called it.
func (r *reactor) descriptorClosed(c *connection) {
	c.gone = true
	if c.closing {
		r.freeIfGone(c)
	} else {
		r.socketClosed(c)
	}
}

func (r *reactor) socketClosed(c *connection) { r.pool.Spoil(c.pooled, pool.ReasonSocketClosed, nil) }

func (r *reactor) dropHold(c *connection) {
	c.holds--
	r.freeIfGone(c)
}

// freeIfGone is the one place that gives a slot back to the pool.
func (r *reactor) freeIfGone(c *connection) {
	switch {
	case !c.closing || !c.gone:
	case c.inner != nil:
		r.closeInner(c.inner)
	case c.holds == 0:
		r.pool.Closed(c.pooled)
	}
}
