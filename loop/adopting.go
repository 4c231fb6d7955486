package loop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/berth/berth/netpoll"
)

// maxLayers bounds the unwrapping of a connection whose NetConn leads in a circle.
const maxLayers = 16

// Adopt puts a connection that was made elsewhere into the pool, as idle. It runs
// no [Handshake], and waits for a slot as a checkout does. If it returns nil the
// pool owns link.Conn; otherwise the caller still does.
//
// The pool finds the socket through NetConn methods, such as that of tls.Conn, and
// then SyscallConn. Without one it learns of a hang-up only from a failed Read or
// Write, cannot Watch, and holds the slot until link.Conn's Close returns.
//
// The pool does not see the errors of a session that uses link.Conn directly.
// After one, end the lease with Close.
func (l *Loop) Adopt(ctx context.Context, link Link) error {
	a, err := newAdoption(l, link)
	if err != nil {
		return fmt.Errorf("berth: cannot adopt the link: %w", err)
	}
	ck := newCheckout()
	ck.Peer, ck.Adoption, ck.Punched, ck.adoption = link.Peer, true, link.Kind == HolePunched, a
	l.exchange(ctx, ck)
	return ck.err
}

type adoption struct {
	link         readyLink
	socket       *socket
	layered, tcp bool
}

// newAdoption makes every call of the user's code that adopting needs.
func newAdoption(l *Loop, link Link) (*adoption, error) {
	a := &adoption{link: readyLink{Link: link}}
	if err := a.link.check(); err != nil {
		return nil, err
	}
	inner := link.Conn
	for range maxLayers {
		wrapper, ok := inner.(interface{ NetConn() net.Conn })
		if !ok || wrapper.NetConn() == nil {
			break
		}
		inner, a.layered = wrapper.NetConn(), true
	}
	a.socket = &socket{adopted: true, stream: inner, loop: l}
	switch addr := inner.LocalAddr().(type) {
	case *net.TCPAddr:
		a.tcp = true
	case *net.UDPAddr:
		a.socket.datagram = true
	case *net.UnixAddr:
		a.socket.datagram = addr != nil && addr.Net == "unixgram"
	}
	if withDescriptor, ok := inner.(syscall.Conn); ok {
		var err error
		if a.socket.raw, err = withDescriptor.SyscallConn(); err != nil {
			return nil, err
		}
	} else if link.Watch {
		return nil, fmt.Errorf("it sets Watch, but %T has no SyscallConn or NetConn method to find the socket by", inner)
	}
	// A wrapper need not support deadlines, and a closed socket is found out later.
	_ = link.Conn.SetDeadline(time.Time{})
	// No byte is taken from a wrapper here: the adoption may yet fail.
	a.link.assumeBuffered(a.layered && !a.socket.datagram)
	return a, nil
}

func (r *reactor) adopt(c *connection, ck *checkout) {
	a := ck.adoption
	c.token = r.newToken(c)
	var err error
	if s := a.socket; s.raw != nil && !s.control(func(fd int) { err = r.watchAdopted(fd, c.token, a.tcp) }) {
		err = net.ErrClosed
	}
	if err != nil {
		delete(r.targets, c.token)
		r.pool.TryFailed(c.pooled, err, socketFault(err))
		r.answer(ck, nil, fmt.Errorf("berth: cannot adopt the link: %w", err))
		return
	}
	a.socket.owner = c
	c.socket, c.layered = a.socket, a.layered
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
