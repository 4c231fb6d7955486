package loop

import (
	"cmp"
	"context"
	"errors"

	"github.com/berth/berth/loop/internal/address"
	"github.com/berth/berth/loop/internal/blame"
	"github.com/berth/berth/loop/internal/sock"
	"github.com/berth/berth/netpoll"
)

var errControlKeptSocket = errors.New("the WithControl function returned while it was still using the socket")

// An opening is a socket that waits for the control hook before it connects.
type opening struct {
	conn    *connection
	remote  netpoll.Addr
	options netpoll.Options
	prepare func(fd int)
	opened  func(fd int, err error)

	fd       int
	loan     *sock.Loan
	stopHook context.CancelFunc
	ended    bool
	refusal  error
}

// openSocket starts a connect to one of c's addresses, and gives opened the socket
// or an error. Without a control hook it does so before it returns. After cancel,
// opened is not called. prepare, if not nil, gets the socket first.
func (r *reactor) openSocket(c *connection, addr int, prepare func(fd int), opened func(fd int, err error)) (cancel func()) {
	contact := c.pooled.Target()
	remote, local := remoteOf(contact, addr), planOf(contact).local
	options := netpoll.Options{Datagram: contact.Datagram, Local: local, Share: local.IsValid()}
	if r.loop.control == nil && prepare == nil {
		opened(netpoll.Connect(remote, options))
		return func() {}
	}
	o := &opening{conn: c, remote: remote, options: options, prepare: prepare, opened: opened}
	c.afterLateSockets(func() { r.startOpening(o) })
	return func() {
		if !o.ended && o.end() {
			r.poller.discard(polledFD{fd: o.fd})
		}
	}
}

func (r *reactor) startOpening(o *opening) {
	if o.ended {
		return
	}
	var err error
	if o.fd, err = netpoll.Socket(o.remote, o.options); err != nil {
		o.end()
		o.opened(-1, err)
		return
	}
	if o.prepare != nil {
		o.prepare(o.fd)
	}
	if r.loop.control == nil {
		o.end()
		r.connectOpening(o)
		return
	}
	ctx, cancel := r.contextUntil(o.conn.pooled.Deadline())
	l, remote := r.loop, address.NetAddr(o.remote, o.options.Datagram)
	o.stopHook, o.loan = cancel, sock.Lend(o.fd, func() { o.conn.tell((*reactor).lateSocketClosed) })
	r.spawn(helper{
		name: "WithControl",
		work: func() error { return l.control.call(ctx, remote, o.loan) },
		then: func(f failure) { r.controlReturned(o, f.err) },
	})
}

// end reports whether the reactor now has o's socket, to connect or to close.
func (o *opening) end() (recalled bool) {
	o.ended = true
	if o.loan == nil {
		return false
	}
	o.stopHook()
	if o.loan.Recall() {
		return true
	}
	o.conn.lateSockets++
	o.conn.holds++
	return false
}

func (r *reactor) controlReturned(o *opening, err error) {
	if err != nil {
		o.refusal = blame.Refusal(err)
	}
	if o.ended {
		return
	}
	if !o.end() {
		o.opened(-1, cmp.Or(o.refusal, blame.Refusal(errControlKeptSocket)))
		return
	}
	r.connectOpening(o)
}

func (r *reactor) connectOpening(o *opening) {
	err := o.refusal
	if err == nil && o.loan != nil {
		// The reactor may be the one to close this socket.
		err = netpoll.StopLingering(o.fd)
	}
	if err == nil {
		err = netpoll.ConnectSocket(o.fd, o.remote, o.options)
	}
	if err != nil {
		r.poller.discard(polledFD{fd: o.fd})
		o.fd = -1
	}
	o.opened(o.fd, err)
}

// afterLateSockets calls f once c has no late socket: one that the pool counts as
// closed while a control hook is still using it. Until then c must neither open
// another socket nor give a slot back, or the cap could be exceeded.
func (c *connection) afterLateSockets(f func()) {
	if c.trying == nil || c.lateSockets == 0 {
		f()
	} else {
		c.postponed = append(c.postponed, f)
	}
}

// keepWinner passes the socket that has won a try on to next, after c's late sockets.
// If c closes first, so does the winner.
func (r *reactor) keepWinner(c *connection, e polledFD, next func(polledFD)) {
	delete(r.poller.targets, e.token)
	c.winner = &e
	c.afterLateSockets(func() {
		if c.winner != nil {
			c.winner = nil
			next(e)
		}
	})
}

func (r *reactor) lateSocketClosed(c *connection) {
	c.lateSockets--
	postponed := c.postponed
	c.postponed = nil
	for _, f := range postponed {
		c.afterLateSockets(f)
	}
	r.dropHold(c)
}
