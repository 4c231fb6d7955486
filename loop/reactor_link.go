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

// runDial starts a try whose connect is the user's contact.Dial.
func (r *reactor) runDial(c *connection, contact Contact) {
	ctx, cancel := r.contextUntil(c.pooled.Deadline())
	c.abandonHook = cancel
	c.holds++
	r.helpers++
	peer, result := c.pooled.Peer(), &dialResult{conn: c, handshake: contact.Handshake}
	go runHook("Dial", func() error {
		link, err := contact.Dial(ctx)
		if err != nil {
			return err
		}
		result.made = withoutNilPointers(link)
		if result.adoption, err = dialledAdoption(link, peer, contact.Kind); err != nil || r.control == nil {
			return err
		}
		if remote, raw := result.adoption.socket.Dialled(); remote != nil {
			return result.vet(ctx, func() error { return r.control.call(ctx, remote, raw) })
		}
		return nil
	}, func(err error) {
		cancel()
		if err != nil {
			result.failure = hookFailure("Dial", err)
		}
		if !r.deliver(result) {
			discardLink(r.hookContext, result.made, func() {})
		}
	})
}

type dialResult struct {
	conn      *connection
	handshake Handshake
	// made is what Dial returned, which must be closed if it cannot be used.
	made     Link
	adoption *adoption
	// vetting is set if the control hook has outlasted the try, and gets its result.
	vetting <-chan error
	failure
}

// vet runs the control hook, but not beyond the try: its link must be closed then.
func (d *dialResult) vet(ctx context.Context, hook func() error) error {
	verdict := make(chan error, 1)
	go runHook("WithControl", hook, func(err error) { verdict <- err })
	select {
	case err := <-verdict:
		return Permanent(err)
	case <-ctx.Done():
		d.vetting = verdict
		return ctx.Err()
	}
}

func (d *dialResult) handle(r *reactor) {
	c := d.conn
	c.abandonHook = nil
	if d.err == nil && !c.closing {
		d.err = r.takeAdopted(c, d.adoption.socket)
		d.fault = socketFault(d.err)
	}
	if d.err != nil || c.closing {
		r.pool.TryFailed(c.pooled, d.err, d.fault) // ignored if the try has ended
		go discardLink(r.sessionContext, d.made, func() {
			if d.vetting != nil {
				<-d.vetting // the hook may be keeping the descriptor open
			}
			r.post(linkDiscarded{c})
		})
		return
	}
	r.helpers--
	c.holds--
	c.takeSession(d.made.Session)
	r.pool.Connected(c.pooled)
	if d.handshake == nil {
		r.establish(c, d.adoption.link)
	} else {
		r.runHandshake(c, d.adoption.link.Link, d.handshake)
	}
}

// linkDiscarded says that nothing is left of a Contact.Dial that failed or came late,
// or of the wrapper of an adopted socket.
type linkDiscarded struct{ conn *connection }

func (m linkDiscarded) handle(r *reactor) {
	r.helpers--
	m.conn.holds--
	r.freeIfGone(m.conn)
}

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
