package loop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/berth/berth/loop/internal/blame"
	"github.com/berth/berth/loop/internal/sock"
	"github.com/berth/berth/netpoll"
)

// runDial starts a try whose connect is the user's contact.Dial.
func (r *reactor) runDial(c *connection, contact Contact) {
	ctx, cancel := r.contextUntil(c.pooled.Deadline())
	d, peer, handshake := &customDial{try: c.pooled}, c.pooled.Peer(), handshakeOf(c.pooled)
	ctx = context.WithValue(ctx, dialling{r.loop}, d)
	c.dial, c.abandonHook = d, cancel
	r.spawn(helper{
		name: "Dial", holds: c,
		work: func() error {
			defer cancel()
			return d.run(ctx, peer, contact, c.loop.control)
		},
		then: func(f failure) {
			r.endAttempts(c)
			c.afterLateSockets(func() { r.dialReturned(c, d, handshake, f) })
		},
		orphaned: func() { d.made.discard(context.WithoutCancel(ctx)) },
	})
}

func (r *reactor) dialReturned(c *connection, d *customDial, handshake Handshake, f failure) {
	c.abandonHook = nil
	ended := c.tryEnded()
	if f.err == nil && !ended {
		f.err = r.takeDialled(c, d)
		f.fault = blame.Socket(f.err)
	}
	d.letExtrasGo()
	if f.err != nil || ended {
		r.pool.TryFailed(c.pooled, f.err, f.fault) // ignored if the try has ended
		ctx := r.sessionContext
		r.spawn(helper{holds: c, work: func() error { d.discard(ctx); return nil }})
		return
	}
	link := d.adoption.link
	d.made, d.adoption = Link{}, nil // the driver may keep the context, and so d
	r.pool.Connected(c.pooled, 0)
	if handshake == nil {
		r.establish(c, link)
	} else {
		r.runHandshake(c, link.Link, handshake)
	}
}

// shakeHands establishes c, a connection on one of the pool's own sockets, after
// running handshake if there is one.
func (r *reactor) shakeHands(c *connection, link Link, handshake Handshake) {
	link.Conn = c.socket
	if handshake == nil {
		r.establish(c, readyLink{Link: link})
	} else if !c.tryEnded() {
		r.runHandshake(c, link, handshake)
	}
}

func (r *reactor) handshakeFor(own Handshake) Handshake {
	if own != nil {
		return own
	}
	return r.loop.handshake
}

// A handshakeContext shows its try's deadline, but ends only when the reactor closes the
// connection. The other end may have finished its side by then; see closeUnlessHeard.
type handshakeContext struct {
	context.Context
	deadline time.Time
}

func (c handshakeContext) Deadline() (time.Time, bool) { return c.deadline, true }

func (r *reactor) runHandshake(c *connection, given Link, handshake Handshake) {
	ctx, cancel := context.WithCancel(r.hookContext)
	ctx = handshakeContext{ctx, r.loop.origin.Add(c.pooled.Deadline())}
	c.beginTrying()
	c.abandonHook, c.shaking = cancel, make(chan struct{})
	s, accepted, link := c.socket, c.pooled.Contact() == nil, &readyLink{Link: given}
	if accepted {
		r.arrivals.inHandshake[c] = struct{}{}
	}
	h := helper{
		name: "Handshake",
		work: func() error {
			defer cancel()
			return link.shake(ctx, handshake, s, accepted)
		},
		then:     func(f failure) { r.handshakeReturned(c, link, f) },
		orphaned: func() { link.discard(context.WithoutCancel(ctx)) },
	}
	if s.Adopted() || given.Session != nil {
		h.holds = c // what Contact.Dial has made may outlive its socket
	}
	r.spawn(h)
}

func (r *reactor) handshakeReturned(c *connection, link *readyLink, f failure) {
	close(c.shaking)
	c.abandonHook, c.shaking = nil, nil
	delete(r.arrivals.inHandshake, c)
	if !c.closing && f.err == nil {
		r.establish(c, *link)
		return
	}
	c.takeLayers(link)
	if c.closing {
		r.tearDown(c)
	} else {
		r.pool.TryFailed(c.pooled, f.err, f.fault)
	}
}

func (r *reactor) adopt(c *connection, ck *checkout) {
	if err := r.takeAdopted(c, ck.adoption.socket); err != nil {
		r.pool.TryFailed(c.pooled, err, blame.Socket(err))
		ck.answer(r, nil, fmt.Errorf("berth: cannot adopt the link: %w", err))
		return
	}
	r.establish(c, ck.adoption.link)
	ck.answer(r, nil, nil)
}

// takeAdopted makes s, which was made elsewhere, the socket of c.
func (r *reactor) takeAdopted(c *connection, s *sock.Socket) (err error) {
	c.token = r.poller.newToken(c)
	if s.HasDescriptor() && !s.Control(func(fd int) { err = r.watchAdopted(fd, c.token) }) {
		err = net.ErrClosed
	}
	if err != nil {
		delete(r.poller.targets, c.token)
		return err
	}
	s.SetOwner(&c.leaseView)
	s.Tune(r.keepAlive)
	c.socket = s
	return nil
}

func (r *reactor) watchAdopted(fd int, token netpoll.Token) error {
	err := r.poller.Add(fd, token, netpoll.Hangup)
	if errors.Is(err, syscall.EEXIST) {
		return errors.New("its socket is already in the pool")
	}
	return err
}
