package loop

import (
	"context"
	"io"
	"syscall"

	"github.com/berth/berth/loop/internal/ports"
	"github.com/berth/berth/netpoll"
	"github.com/berth/berth/pool"
)

// A connection is the reactor's side of a pool.Conn.
type connection struct {
	leaseView

	// listener is the one that accepted it, or nil.
	listener *Listener
	// trying is set from the first connect, punch or hook until the connection is established.
	*trying
	// inner is a socket from DialContext that is in the slot, but is not the connection's socket.
	inner *innerSocket
	token netpoll.Token
	// holds counts what keeps the slot besides the socket: helpers and late sockets.
	holds, leases int32
	parked        []*Conn
	// farewell, if set, becomes the Session of a parked connection that is evicted.
	farewell *farewell

	session Session
	// wrapped says that wire is a layer above the socket, with a Close of its own. It and
	// session are cleared once their Close is under way.
	wrapped bool
	// chatty says that its Session may go on writing, so that a flush can only follow its Close.
	chatty bool
	// watched says that data goes to Incoming; armed, that the poller reports data now.
	watched, armed bool
	// looking says that an OpLook is due, so that traffic needs no message.
	looking bool
	// cutOff says that a lease ended during a call.
	cutOff bool
	// closing says that the pool has asked for the close; gone, that the descriptor is closed.
	closing, gone bool
}

// trying is the sockets and the hooks of a try.
type trying struct {
	attempts []*attempt
	punch    *ports.Punch
	dial     *customDial
	// See afterLateSockets. winner is a connected socket that waits for them.
	lateSockets int
	postponed   []func()
	winner      *polledFD
	// abandonHook is set while a Contact.Dial or a Handshake runs.
	abandonHook context.CancelFunc
	// shaking is set while a Handshake runs, and closed when its result has been handled.
	shaking chan struct{}
}

func (r *reactor) connectionOf(pooled *pool.Conn) *connection {
	c, _ := pooled.Data.(*connection)
	if c == nil {
		c = &connection{leaseView: leaseView{loop: r.loop, pooled: pooled}}
		pooled.Data = c
	}
	return c
}

// tryEnded reports whether the pool has ended the try. Its OpClose may still be deferred. Start no
// handshake meanwhile: the other end could finish it and write, and that close would drop the data.
func (c *connection) tryEnded() bool { return c.pooled.Deadline() == 0 }

// keepTrying reports false if c's try got a socket, or ended, while its socketOp was deferred.
func (c *connection) keepTrying() bool {
	if c.socket != nil || c.tryEnded() {
		return false
	}
	c.beginTrying()
	return c.winner == nil
}

func (c *connection) beginTrying() {
	if c.trying == nil {
		c.trying = new(trying)
	}
}

// worksUnleased reports whether c's protocol may read and write under no lease, as to ping.
func (c *connection) worksUnleased() bool { return c.shared || c.hasSession }

// takeLayers makes c answer for closing what link has put above the socket.
func (c *connection) takeLayers(link *readyLink) {
	c.wire, c.wrapped = link.wire(), link.wrapped
	c.session, c.hasSession = link.Session, link.Session != nil
}

// establish hands a connection that has its socket over to the pool.
func (r *reactor) establish(c *connection, link readyLink) {
	c.trying = nil
	c.takeLayers(&link)
	c.hooks = c.pooled.Hooks()
	c.value, c.peer = link.Value, link.Peer
	c.chatty = link.Chatty && link.Session != nil
	c.punched.Store(link.Kind == HolePunched)
	c.id, c.shared = c.pooled.ID(), link.MaxLeases > 1
	c.ahead = link.readAhead
	if !c.shared { // a shared one may be serving the other end already
		c.socket.ForgetUse()
	}
	c.checksStray = !link.Watch && !link.KeepUnread && !c.worksUnleased() && !c.socket.Datagram() && c.socket.SeesKernel()
	c.readsAhead = link.Watch && !c.shared && (c.wrapped || c.value != nil)
	readable := false
	if link.Watch && !c.shared {
		c.watched = true
		r.watched[c.peer]++
		r.arm(c, true)
		if readable = r.hasData(c); c.socket.HungUp() {
			// The other end gave up on the handshake, and the poller has yet to say so.
			r.hungUp(c)
		}
	}
	if c.socket.Adopted() {
		r.adopting = true
		if c.worksUnleased() {
			c.socket.SetWrittenUnseen(true)
		}
	}
	r.awaitTraffic(c)
	pooled := pool.Link{
		Peer: link.Peer, Punched: link.Kind == HolePunched, Datagram: c.socket.Datagram(),
		Watched: c.watched, Readable: readable, HasSession: c.hasSession, Chatty: link.Chatty,
		MaxLeases: link.MaxLeases, IdleTimeout: link.IdleTimeout, Contact: link.plan, Preferred: link.Preferred,
	}
	if ln := c.listener; ln != nil {
		pooled.Class, pooled.Dedicated = ln.class, ln.server != nil
	}
	r.pool.Established(c.pooled, pooled)
	if link.FirstLease != nil {
		r.sendFirstLease(c, link.FirstLease)
	}
	r.noteServed(c)
}

func (c *connection) ready(r *reactor, e netpoll.Event) {
	switch {
	case !c.watched:
	case c.leases > 0:
		// This is the holder's own traffic, which need not wake the reactor again.
		r.arm(c, false)
	case r.hasData(c):
		r.pool.Readable(c.pooled)
	}
	if e.Hangup {
		r.hungUp(c)
	}
}

func (r *reactor) hungUp(c *connection) {
	c.socket.NoteHangUp()
	r.pool.Spoil(c.pooled, pool.ReasonHungUp, nil)
}

// spoiled takes a socket's first I/O error, or nil for a half-close.
func (r *reactor) spoiled(c *connection, err error) {
	switch err {
	case nil:
		r.pool.Spoil(c.pooled, pool.ReasonDiscarded, nil)
	case io.EOF:
		r.pool.Spoil(c.pooled, pool.ReasonHungUp, nil)
	default:
		r.pool.Spoil(c.pooled, pool.ReasonIOError, err)
	}
}

// watchAgain runs when the lease on a watched connection has been released.
func (r *reactor) watchAgain(c *connection) {
	r.arm(c, true)
	if r.hasData(c) {
		r.pool.Readable(c.pooled)
	}
}

// arm sets whether data is reported, besides hang-ups.
func (r *reactor) arm(c *connection, armed bool) {
	if c.armed == armed {
		return
	}
	c.armed = armed
	interest := netpoll.Hangup
	if armed {
		interest = netpoll.Readable
	}
	var err error
	if c.socket.Control(func(fd int) { err = r.poller.Modify(fd, c.token, interest) }); err != nil {
		r.pool.Spoil(c.pooled, pool.ReasonIOError, err)
	}
}

// maxEmptyDatagrams bounds the work that a peer can cause with one event.
const maxEmptyDatagrams = 64

// hasData reports whether a connection that has no lease has something to read. It
// discards empty datagrams on the way.
func (r *reactor) hasData(c *connection) bool {
	if c.ahead.hasPeeked || c.ahead.buffered {
		return true
	}
	var n int
	var err error
	c.socket.Control(func(fd int) {
		for range maxEmptyDatagrams {
			if n, err = netpoll.Peek(fd); n > 0 || err != nil || !c.socket.Datagram() {
				return
			}
			_, _ = syscall.Read(fd, make([]byte, 1))
		}
		n = 1 // let a reader deal with the rest
	})
	if err != nil && err != syscall.EAGAIN {
		// The kernel reports a socket's error once, so no later read would see it.
		r.pool.Spoil(c.pooled, pool.ReasonHungUp, err)
	}
	return n > 0
}
