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

// Link is a connection on its way into the pool.
type Link struct {
	// Conn is what leases read and write. It may be nil if there is a Session.
	Conn net.Conn
	// Peer is the name under which checkouts find the connection.
	Peer string
	// Kind decides how readily the connection is evicted.
	Kind Kind
	// Server is set for an accepted connection and at the Server end of a punch.
	Server bool
	// Watch sends the connection to [Loop.Incoming] when data arrives while it
	// is idle. It is preset for accepted connections, and ignored if MaxLeases
	// is above 1. When the pool chooses to close such a connection, it half-closes
	// it first and delivers what was on its way; see docs/p2p.md.
	Watch bool
	// Contact says how to reach an accepted or adopted direct peer again.
	Contact *Contact
	// Value is the caller's own state, such as buffers. [Conn.Value] returns it.
	// If holders read through it, give it the Buffered and Peek methods of a
	// bufio.Reader, or let it be one, so that the pool sees the input that it holds.
	Value any
	// KeepUnread leaves input that one lease has not read for the next, as a feed
	// needs. Otherwise a checkout closes a connection that has such stray bytes, and takes
	// another. Watched, shared and UDP connections, and those with a Session, are never checked.
	KeepUnread bool
	// MaxLeases is how many leases may share the connection; 0 means one.
	// A shared connection is idle while it has no lease, but its traffic, such as the
	// other end's streams, counts as use for eviction and idle_timeout.
	MaxLeases int
	// Chatty says that a shared connection has a lease for all the work that must not be cut.
	// Its other traffic, which may never pause, makes it recently used but does not prevent eviction.
	Chatty bool
	// FirstLease, if set, gets a lease as soon as the connection has joined the pool. It is how
	// a program learns of an accepted connection that is shared, which never goes to Incoming.
	// Give each link a channel of its own, with room for one. If the connection is closed
	// first, nothing is sent; its Session's Close tells of that.
	FirstLease chan<- *Conn
	// IdleTimeout, if positive, closes the connection when it has been idle that long,
	// even if it is pinned or part of its peer's minimum. [Config.IdleTimeout] applies too.
	IdleTimeout time.Duration
	// Session, if set, is closed with the connection. The holder of a lease then
	// judges the connection's health, and ends the lease with Close if it is bad: an
	// I/O timeout does not spoil it, nor does a read that runs in the background.
	// To reach the session from a lease, put it in Value too.
	Session Session
	// Preferred picks one of the two connections that peers have after dialling each
	// other at once. Both ends must work it out alike, for instance as
	// (myID < theirID) != link.Server. While a peer has a preferred connection, its
	// others are a checkout's last choice, and close once they have been idle for 750 ms.
	Preferred bool
}

// Session is what a protocol keeps on top of a connection, such as a database
// driver's state. See [Link.Session].
type Session interface {
	// Close says the protocol's goodbye and frees what the session holds. The pool
	// calls it once, on its own goroutine, and then closes the link's Conn. The slot
	// is free only when it has returned. After five seconds ctx ends, and the socket
	// is closed under it.
	//
	// It runs during a lease only for [ClearOptions.Interrupt] and at the end of
	// [Loop.Run]. ctx then ends in under a second.
	Close(ctx context.Context) error
}

// Handshake prepares a new connection and returns the link that it was given,
// changed as needed: Conn wrapped in TLS, or an accepted Peer named. An error
// fails the try, and so does naming another Peer than the one dialled.
//
// It runs once per connection, on its own goroutine. ctx ends when it returns or when
// the try does. A try that is cut short half-closes the socket, gives the handshake up to
// 3 s to finish with what the other end had sent, and then closes it. So reads and writes
// need no deadline. The Conn it is given stays valid for the life of the
// connection and notes I/O errors underneath any wrapper; closing it takes the
// connection out of the pool.
//
// After a [Contact.Dial] it is given that function's Link, with the Conn unchanged.
// If it replaces the Session, the new one must close the old.
type Handshake func(ctx context.Context, link Link) (Link, error)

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
	l.submit(ctx, ck, isClosed(l.started))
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
	a.link.buffered = link.Watch && (a.link.wrapped && !a.socket.Datagram() || bufferedIn(link.Value))
	return a, nil
}

// A readyLink is a checked Link, with all that the reactor needs to know about it
// and could learn only by calling the user's code.
type readyLink struct {
	Link
	plan *pool.Contact
	// wrapped says that Conn is a layer above the socket.
	wrapped bool
	readAhead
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
	case link.FirstLease != nil && (link.MaxLeases <= 1 || cap(link.FirstLease) == 0):
		return errors.New("its FirstLease needs a MaxLeases above 1, and a channel with room")
	}
	if err = checkPeerName(link.Peer); err == nil && link.Contact != nil {
		link.plan, err = newPlan(*link.Contact, planSupplied)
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

// discard closes a link that never joined the pool.
func (link *Link) discard(ctx context.Context) { sock.TeardownOf(link.wire(), link.Session).Run(ctx) }

// checkAgainst checks link against the socket under it. It also tells the socket whether
// a timeout ends its reuse, which it does unless there is a Session.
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
	s.ForgetUse()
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
		if err := link.wire().SetDeadline(time.Time{}); err != nil {
			return err
		}
	}
	link.checkBuffered(s)
	return nil
}

func wrongPeer(hook, named, dialled string) error {
	return fmt.Errorf("%s named peer %s, but %s was dialled", hook, redact.Quote(named), redact.Quote(dialled))
}

// checkBuffered finds data that came in with the last of a handshake. It lies in a wrapper or
// in Value, where the poller would never see it. If there is no way to look, the connection
// goes to Incoming once, so that its reader can find out.
func (link *readyLink) checkBuffered(s *sock.Socket) {
	if link.Watch && link.MaxLeases <= 1 && !link.find(s, link.Conn, link.Value, link.Value == nil && link.Session == nil) {
		link.buffered = true
	}
}

var errNoConn = fmt.Errorf("berth: the connection has a Session but no Conn to read or write: %w", errors.ErrUnsupported)

// noConn stands in for the Conn of a link that has only a Session.
type noConn struct{}

func (noConn) Read([]byte) (int, error)         { return 0, errNoConn }
func (noConn) Write([]byte) (int, error)        { return 0, errNoConn }
func (noConn) Close() error                     { return nil }
func (noConn) LocalAddr() net.Addr              { return noAddr{} }
func (noConn) RemoteAddr() net.Addr             { return noAddr{} }
func (noConn) SetDeadline(time.Time) error      { return nil }
func (noConn) SetReadDeadline(time.Time) error  { return nil }
func (noConn) SetWriteDeadline(time.Time) error { return nil }

type noAddr struct{}

func (noAddr) Network() string { return "session" }
func (noAddr) String() string  { return "session" }
