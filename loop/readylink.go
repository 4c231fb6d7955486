package loop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"time"

	"github.com/berth/berth/loop/internal/redact"
	"github.com/berth/berth/loop/internal/sock"
	"github.com/berth/berth/pool"
)

// A readyLink is a checked Link, with all that the reactor needs to know about it
// and could learn only by calling the user's code.
type readyLink struct {
	Link
	route *pool.Contact
	// wrapped says that Conn is a layer above the socket.
	wrapped bool
	// buffered says that a wrapper or Value may hold data that the socket no longer
	// shows. peeked is a byte that was read to find out.
	buffered bool
	peeked   []byte
}

// check validates a link from the user, and parses its contact.
func (link *readyLink) check() (err error) {
	switch {
	case link.Conn == nil && link.Session == nil:
		return errors.New("its Conn is nil, and it has no Session")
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

// withoutNilPointers makes nil of a Conn or Session that holds a nil pointer.
func withoutNilPointers(link Link) Link {
	if conn := reflect.ValueOf(link.Conn); conn.Kind() == reflect.Pointer && conn.IsNil() {
		link.Conn = nil
	}
	if session := reflect.ValueOf(link.Session); session.Kind() == reflect.Pointer && session.IsNil() {
		link.Session = nil
	}
	return link
}

// wire returns what the link's leases will read and write.
func (link *Link) wire() net.Conn {
	if link.Conn == nil {
		return noConn{}
	}
	return link.Conn
}

// checkAgainst checks link against the socket under it, and has that allow timeouts only with a Session.
func (link *readyLink) checkAgainst(s *sock.Socket) error {
	switch {
	case !link.Watch || s.HasDescriptor():
	case link.Conn == nil:
		return errors.New("it sets Watch, but has no Conn to watch")
	default:
		return fmt.Errorf("it sets Watch, but %T has no SyscallConn or NetConn method to find the socket by", s.Inner())
	}
	if link.Session != nil {
		s.AllowTimeouts()
	} else {
		s.RejectTimeouts()
	}
	return nil
}

// shake runs handshake on link, which lies on s. Even after an error, link holds
// all that has to be closed.
func (link *readyLink) shake(ctx context.Context, handshake Handshake, s *sock.Socket, accepted bool) error {
	given := link.Link
	link.wrapped = s.WrappedBy(given.Conn)
	s.AllowTimeouts() // until it is known whether there is a Session
	shaken, err := handshake(ctx, given)
	if err != nil {
		return err
	}
	link.Link = withoutNilPointers(shaken)
	if link.Session == nil {
		link.Session = given.Session
	}
	invalid := link.check()
	if link.Conn == nil {
		link.Conn = given.Conn
	}
	link.wrapped = s.WrappedBy(link.Conn)
	if link.Peer == "" {
		return Permanent(errors.New("the handshake's Link has an empty peer name; change and return the Link that it was given"))
	}
	if !accepted && link.Peer != given.Peer {
		return wrongPeer("the handshake", link.Peer, given.Peer)
	}
	if invalid = cmp.Or(invalid, link.checkAgainst(s)); invalid != nil {
		return Permanent(fmt.Errorf("the handshake's Link: %w", invalid))
	}
	if s.Adopted() {
		// The socket has not seen its deadlines, and a wrapper need not support any.
		_ = link.wire().SetDeadline(time.Time{})
	} else if s.TakeDeadline() {
		if err := link.Conn.SetDeadline(time.Time{}); err != nil {
			return err
		}
	}
	link.checkBuffered(s)
	return nil
}

func wrongPeer(hook, named, dialled string) error {
	return fmt.Errorf("%s named peer %s, but %s was dialled", hook, redact.Quote(named), redact.Quote(dialled))
}

// dialledAdoption checks what a Contact.Dial for peer has returned.
func dialledAdoption(link Link, peer string, kind Kind) (*adoption, error) {
	link.Peer, link.Kind = cmp.Or(link.Peer, peer), cmp.Or(link.Kind, kind)
	if link.Peer != peer {
		return nil, wrongPeer("Dial", link.Peer, peer)
	}
	a, err := newAdoption(link)
	if err != nil {
		return nil, Permanent(fmt.Errorf("the Link from Dial: %w", err))
	}
	return a, nil
}

// checkBuffered finds data that came in with the last of a handshake. It sits in a
// wrapper or a session, where the poller would never see it.
func (link *readyLink) checkBuffered(s *sock.Socket) {
	wrapped := link.wrapped && !s.Datagram()
	// A session may read the wrapper by itself, so no byte can be taken from that.
	if !wrapped || link.Value != nil || link.Session != nil || !link.Watch || link.MaxLeases > 1 {
		link.assumeBuffered(wrapped)
		return
	}
	first := make([]byte, 1)
	// An error here has been noted by the socket, or will come again.
	n, _ := s.TryRead(link.Conn, first, 0)
	link.peeked = first[:n]
}

// assumeBuffered marks a watched link that may hold data, so that it goes to
// Incoming once and its reader can find out.
func (link *readyLink) assumeBuffered(wrapped bool) {
	session, counts := link.Value.(interface{ Buffered() int })
	link.buffered = link.Watch && (wrapped || counts && session.Buffered() > 0)
}
