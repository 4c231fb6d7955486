package loop

import (
	"context"
	"fmt"
	"time"

	"github.com/berth/berth/loop/internal/sock"
)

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
	a, err := newAdoption(link)
	if err != nil {
		return fmt.Errorf("berth: cannot adopt the link: %w", err)
	}
	ck := newCheckout()
	ck.Peer, ck.Adoption, ck.Punched, ck.adoption = link.Peer, true, link.Kind == HolePunched, a
	l.exchange(ctx, ck)
	return ck.err
}

type adoption struct {
	link   readyLink
	socket *sock.Socket
}

// newAdoption makes every call of the user's code that adopting needs.
func newAdoption(link Link) (*adoption, error) {
	a := &adoption{link: readyLink{Link: link}}
	if err := a.link.check(); err != nil {
		return nil, err
	}
	var err error
	if a.socket, err = sock.Adopt(link.Conn); err != nil {
		return nil, err
	}
	if link.Watch && !a.socket.HasDescriptor() {
		return nil, fmt.Errorf("it sets Watch, but %T has no SyscallConn or NetConn method to find the socket by", a.socket.Inner())
	}
	// A wrapper need not support deadlines, and a closed socket is found out later.
	_ = link.Conn.SetDeadline(time.Time{})
	// No byte is taken from a wrapper here: the adoption may yet fail.
	a.link.assumeBuffered(a.socket.Layered() && !a.socket.Datagram())
	return a, nil
}
