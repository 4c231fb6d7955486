package loop

import (
	"context"
	"time"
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
		r.inboundHandshakes[c] = struct{}{}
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
	delete(r.inboundHandshakes, c)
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
