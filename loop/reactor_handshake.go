package loop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/berth/berth/loop/internal/sock"
	"github.com/berth/berth/netpoll"
)

func (r *reactor) handshakeFor(own Handshake) Handshake {
	if own != nil {
		return own
	}
	return r.handshake
}

// contextUntil returns a hook's context. A deadline of 0 is that of a try that
// has just ended, and whose cancellation is next.
func (r *reactor) contextUntil(deadline time.Duration) (context.Context, context.CancelFunc) {
	return context.WithDeadline(r.hookContext, r.origin.Add(deadline))
}

// shakeHands establishes c, a connection on one of the pool's own sockets, after
// running handshake if there is one.
func (r *reactor) shakeHands(c *connection, link Link, handshake Handshake) {
	link.Conn = c.socket
	if handshake == nil {
		r.establish(c, readyLink{Link: link})
	} else {
		r.runHandshake(c, link, handshake)
	}
}

func (r *reactor) runHandshake(c *connection, link Link, handshake Handshake) {
	ctx, cancel := r.contextUntil(c.pooled.Deadline())
	c.abandonHook = cancel
	r.helpers++
	s, accepted := c.socket, c.pooled.Contact() == nil
	if accepted {
		r.greeting[c] = struct{}{}
	}
	if s.Adopted() {
		// What Contact.Dial has made may outlive its socket, and may yet get a Session.
		c.holds++
	}
	result := &handshakeResult{conn: c, link: readyLink{Link: link}}
	go runHook("Handshake", func() error { return result.link.shake(ctx, handshake, s, accepted) }, func(err error) {
		cancel()
		if err != nil {
			result.failure = hookFailure("Handshake", err)
		}
		if result.link.Session == nil && !s.Adopted() {
			r.post(result)
		} else if !r.deliver(result) {
			discardLink(r.hookContext, result.link.Link, func() {})
		}
	})
}

type handshakeResult struct {
	conn *connection
	link readyLink
	failure
}

func (h *handshakeResult) handle(r *reactor) {
	r.helpers--
	c := h.conn
	c.abandonHook = nil
	delete(r.greeting, c)
	if c.socket.Adopted() {
		c.holds--
	}
	if !c.closing && h.err == nil {
		r.establish(c, h.link)
		return
	}
	c.takeLayers(&h.link)
	switch {
	case !c.closing:
		r.pool.TryFailed(c.pooled, h.err, h.fault)
	case c.session != nil || c.wrapped:
		r.closeLayers(c)
	default:
		r.freeIfGone(c)
	}
}

func (r *reactor) adopt(c *connection, ck *checkout) {
	if err := r.takeAdopted(c, ck.adoption.socket); err != nil {
		r.pool.TryFailed(c.pooled, err, socketFault(err))
		r.answer(ck, nil, fmt.Errorf("berth: cannot adopt the link: %w", err))
		return
	}
	r.establish(c, ck.adoption.link)
	r.answer(ck, nil, nil)
}

// takeAdopted makes s, which was made elsewhere, the socket of c.
func (r *reactor) takeAdopted(c *connection, s *sock.Socket) (err error) {
	c.token = r.newToken(c)
	if s.HasDescriptor() && !s.Control(func(fd int) { err = r.watchAdopted(fd, c.token) }) {
		err = net.ErrClosed
	}
	if err != nil {
		delete(r.targets, c.token)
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
