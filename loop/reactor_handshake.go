package loop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/berth/berth/loop/internal/redact"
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
			return fmt.Errorf("the handshake named peer %s, but %s was dialled", redact.Quote(shaken.Peer), redact.Quote(link.Peer))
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
		r.closeAsync(c, c.wire)
	}
}

func (r *reactor) adopt(c *connection, ck *checkout) {
	a := ck.adoption
	c.token = r.newToken(c)
	var err error
	if s := a.socket; s.HasDescriptor() && !s.Control(func(fd int) { err = r.watchAdopted(fd, c.token, s.AdoptedTCP()) }) {
		err = net.ErrClosed
	}
	if err != nil {
		delete(r.targets, c.token)
		r.pool.TryFailed(c.pooled, err, socketFault(err))
		r.answer(ck, nil, fmt.Errorf("berth: cannot adopt the link: %w", err))
		return
	}
	a.socket.SetOwner(&c.leaseView)
	c.socket = a.socket
	r.establish(c, a.link)
	r.answer(ck, nil, nil)
}

func (r *reactor) watchAdopted(fd int, token netpoll.Token, tcp bool) error {
	err := r.poller.Add(fd, token, netpoll.Hangup)
	if errors.Is(err, syscall.EEXIST) {
		return errors.New("its socket is already in the pool")
	}
	if err == nil && tcp {
		_ = netpoll.Tune(fd, r.keepAlive) // fails only after a reset, which the poller reports
	}
	return err
}
