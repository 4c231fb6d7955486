package loop

import (
	"net"
	"slices"
	"syscall"

	"github.com/berth/berth/loop/internal/address"
	"github.com/berth/berth/loop/internal/blame"
	"github.com/berth/berth/loop/internal/sock"
	"github.com/berth/berth/netpoll"
	"github.com/berth/berth/pool"
)

// An attempt is a socket that is connecting to one of a contact's addresses.
type attempt struct {
	polledFD
	conn *connection
	// addr is the number of one of target's addresses.
	target *pool.Contact
	addr   int
	// open says that it has its descriptor from openSocket.
	open          bool
	cancelOpening func()
}

func dialError(contact *pool.Contact, addr int, err error) error {
	remote := address.NetAddr(remoteOf(contact, addr), contact.Datagram)
	return &net.OpError{Op: "dial", Net: remote.Network(), Addr: remote, Err: err}
}

// connect does nothing if c has moved on from target while the action was deferred.
func (r *reactor) connect(c *connection, target *pool.Contact, addr int) {
	if !c.keepTrying() || target != c.pooled.Target() || c.dial != nil && c.dial.returned.Load() {
		return
	}
	if contact := planOf(target).contact; contact.Dial != nil {
		r.runDial(c, *contact)
		return
	}
	a := &attempt{conn: c, target: target, addr: addr}
	c.attempts = append(c.attempts, a)
	a.cancelOpening = r.openSocket(c, addr, nil, func(fd int, err error) { a.opened(r, fd, err) })
}

func (a *attempt) opened(r *reactor, fd int, err error) {
	if err == nil {
		a.fd, a.open = fd, true
		// Local and datagram sockets have usually connected by now.
		if a.concluded(r) {
			return
		}
		err = r.poller.register(&a.polledFD, a, netpoll.Writable)
	}
	if err != nil {
		r.disconnect(a.conn, a.addr)
		a.failed(r, err)
	}
}

func (a *attempt) abort(r *reactor) {
	if a.open {
		r.poller.discard(a.polledFD)
	} else if a.cancelOpening != nil {
		a.cancelOpening()
	}
}

func (a *attempt) failed(r *reactor, err error) {
	c := a.conn
	report := func() {
		if a.target == c.pooled.Target() {
			fault := blame.Connect(remoteOf(a.target, a.addr), planOf(a.target).local, a.target.Datagram, err)
			r.pool.ConnectFailed(c.pooled, a.addr, dialError(a.target, a.addr, err), fault)
		}
	}
	// The try may give this address's slot back, and is sure to keep only one.
	if len(c.attempts) > 0 || c.lateSockets > 1 {
		c.afterLateSockets(report)
	} else {
		report()
	}
}

func (a *attempt) ready(r *reactor, _ netpoll.Event) { a.concluded(r) }

// concluded acts on the outcome of the connect, if there is one yet.
func (a *attempt) concluded(r *reactor) bool {
	var err error
	c := a.conn
	switch a.local, a.remote, err = netpoll.Connected(a.fd); err {
	case syscall.EINPROGRESS:
		return false
	case nil:
		c.attempts = slices.DeleteFunc(c.attempts, func(other *attempt) bool { return other == a })
		r.endAttempts(c)
		r.keepWinner(c, a.polledFD, func(e polledFD) {
			if c.dial != nil {
				r.connectedInside(c, a.target, a.addr, e)
				return
			}
			r.pool.Connected(c.pooled, a.addr)
			r.dialled(c, e)
		})
	default:
		r.disconnect(c, a.addr)
		a.failed(r, err)
	}
	return true
}

// dialled carries on with the one socket that is left of a dial or a punch.
func (r *reactor) dialled(c *connection, e polledFD) {
	plan := planOf(c.pooled.Contact())
	link := Link{Peer: c.pooled.Peer(), Kind: plan.contact.Kind, Server: plan.contact.Server && plan.contact.Kind == HolePunched}
	handshake := handshakeOf(c.pooled)
	if plan.source != planBare {
		handshake = r.handshakeFor(handshake)
	}
	if r.takeSocket(c, e, c.pooled.Contact().Datagram) {
		r.shakeHands(c, link, handshake)
	}
}

// takeSocket makes e the socket of c, watched for hang-ups from now on.
func (r *reactor) takeSocket(c *connection, e polledFD, datagram bool) (ok bool) {
	if err := r.poller.register(&e, c, netpoll.Hangup); err != nil {
		r.poller.discard(e)
		r.pool.TryFailed(c.pooled, err, blame.Socket(err))
		return false
	}
	if contact := c.pooled.Contact(); contact != nil && planOf(contact).inner != nil {
		s := planOf(contact).inner
		r.openInner(s, c, e, datagram)
		c.token, c.socket = e.token, s.socket
	} else {
		c.token, c.socket = e.token, sock.New(e.fd, e.local, e.remote, datagram, &c.leaseView)
		c.socket.Tune(r.keepAlive)
	}
	r.pool.Connected(c.pooled, 0)
	return true
}

func (r *reactor) disconnect(c *connection, addr int) {
	if c.trying == nil {
		return
	}
	if c.dial != nil && c.winner != nil {
		r.endAttempts(c) // its DialContext has given up
	}
	if i := slices.IndexFunc(c.attempts, func(a *attempt) bool { return a.addr == addr }); i >= 0 {
		c.attempts[i].abort(r)
		c.attempts = slices.Delete(c.attempts, i, i+1)
	}
}

func (r *reactor) endAttempts(c *connection) {
	for _, a := range c.attempts {
		a.abort(r)
	}
	c.attempts = nil
	if c.winner != nil {
		r.poller.discard(*c.winner)
		c.winner = nil
	}
}
