package loop

import (
	"context"
	"fmt"
	"time"

	"github.com/berth/berth/loop/internal/sock"
)

// Adopt puts a connection that was made elsewhere into the pool, as idle. It runs
// no [Handshake], and waits for a slot as a checkout does. If it returns nil the
// pool owns link.Conn and link.Session; otherwise the caller still does.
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
	l.exchange(ctx, ck, isClosed(l.started))
	return ck.err
}

type adoption struct {
	link   readyLink
	socket *sock.Socket
}

// newAdoption makes every call of the user's code that adopting needs.
func newAdoption(link Link) (*adoption, error) {
	a := &adoption{link: readyLink{Link: withoutNilPointers(link)}}
	err := a.link.check()
	if err != nil {
		return nil, err
	}
	if a.socket, err = sock.Adopt(a.link.wire()); err != nil {
		return nil, err
	}
	if err := a.link.checkAgainst(a.socket); err != nil {
		return nil, err
	}
	// A wrapper need not support deadlines, and a closed socket is found out later.
	_ = a.link.wire().SetDeadline(time.Time{})
	a.link.wrapped = a.socket.WrappedBy(a.link.Conn)
	// No byte is taken from a wrapper here: the adoption may yet fail.
	a.link.assumeBuffered(a.link.wrapped && !a.socket.Datagram())
	return a, nil
}
