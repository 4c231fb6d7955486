package loop

import (
	"context"
	"errors"
	"fmt"
	"reflect"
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

// shakeHands establishes c, after running handshake if there is one.
func (r *reactor) shakeHands(c *connection, link Link, handshake Handshake) {
	link.Conn = c.socket
	if handshake == nil {
		r.establish(c, readyLink{Link: link})
		return
	}
	ctx, cancel := r.contextUntil(c.pooled.Deadline())
	c.abandonHandshake = cancel
	r.helpers++
	s, accepted, result := c.socket, c.pooled.Contact() == nil, &handshakeResult{conn: c}
	go runHook("Handshake", func() error {
		shaken, err := handshake(ctx, link)
		if err != nil {
			return err
		}
		result.link.Link = shaken
		if shaken.Peer == "" {
			return Permanent(errors.New("the handshake's Link has an empty peer name; change and return the Link that it was given"))
		}
		if !accepted && shaken.Peer != link.Peer {
			return fmt.Errorf("the handshake named peer %s, but %s was dialled", quoteInput(shaken.Peer), quoteInput(link.Peer))
		}
		if err := result.link.check(); err != nil {
			return Permanent(fmt.Errorf("the handshake's Link: %w", err))
		}
		return result.link.finishHandshake(s)
	}, func(err error) {
		cancel()
		if err != nil {
			result.failure = hookFailure("Handshake", err)
		}
		r.post(result)
	})
}

// check validates a link from the user, and parses its contact.
func (link *readyLink) check() (err error) {
	if conn := reflect.ValueOf(link.Conn); conn.Kind() == reflect.Pointer && conn.IsNil() {
		link.Conn = nil
	}
	switch {
	case link.Conn == nil:
		return errors.New("its Conn is nil")
	case link.Kind != Direct && link.Kind != HolePunched:
		return fmt.Errorf("its Kind is %d; use Direct or HolePunched", link.Kind)
	case link.MaxLeases < 0:
		return fmt.Errorf("its MaxLeases is %d; use 0 or more", link.MaxLeases)
	}
	if err = checkPeerName(link.Peer); err == nil && link.Contact != nil {
		link.route, err = newRoute(*link.Contact, routeSupplied)
	}
	return err
}

func (link *readyLink) finishHandshake(s *socket) error {
	if s.takeDeadline() {
		if err := link.Conn.SetDeadline(time.Time{}); err != nil {
			return err
		}
	}
	_, bare := link.Conn.(*socket)
	link.lookAbove(s, !bare)
	return nil
}

// lookAbove finds data that came in with the last of a handshake. It sits in a
// wrapper or a session, where the poller would never see it.
func (link *readyLink) lookAbove(s *socket, wrapped bool) {
	wrapped = wrapped && !s.datagram
	// A session may read the wrapper by itself, so no byte can be taken from that.
	if !wrapped || link.Value != nil || !link.Watch || link.MaxLeases > 1 {
		link.assumeBuffered(wrapped)
		return
	}
	first := make([]byte, 1)
	// An error here has been noted by the socket, or will come again.
	n, _ := s.probe(link.Conn, first, 0)
	link.peeked = first[:n]
}

// assumeBuffered has a watched link delivered once if it may hold data.
func (link *readyLink) assumeBuffered(wrapped bool) {
	session, counts := link.Value.(interface{ Buffered() int })
	link.buffered = link.Watch && (wrapped || counts && session.Buffered() > 0)
}

type handshakeResult struct {
	conn *connection
	link readyLink
	failure
}

func (h *handshakeResult) handle(r *reactor) {
	r.helpers--
	c := h.conn
	c.abandonHandshake = nil
	if !c.closing && h.err == nil {
		r.establish(c, h.link)
		return
	}
	c.wire = h.link.Conn
	if !c.closing {
		r.pool.TryFailed(c.pooled, h.err, h.fault)
	} else if c.wrapped() {
		r.closeAside(c.socket, c.wire)
	}
}
