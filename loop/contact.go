package loop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/berth/berth/loop/internal/redact"
)

// Kind says how a connection was made, and so how dear it is to get back.
type Kind uint8

const (
	// Direct connections can be dialled again at will.
	Direct Kind = iota
	// HolePunched connections need the other end's help to get back.
	HolePunched
)

// String returns "direct" or "punched".
func (k Kind) String() string {
	if k == HolePunched {
		return "punched"
	}
	return "direct"
}

// MarshalText returns the same name as String.
func (k Kind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads that name, so that peers can tell each other a Kind.
func (k *Kind) UnmarshalText(text []byte) error {
	switch string(text) {
	case Direct.String():
		*k = Direct
	case HolePunched.String():
		*k = HolePunched
	default:
		return fmt.Errorf("berth: unknown kind %s; use %q or %q", redact.Quote(string(text)), Direct, HolePunched)
	}
	return nil
}

// Contact says how to reach a peer.
type Contact struct {
	// Kind is Direct to dial, or HolePunched to punch while the peer does the same.
	Kind Kind
	// Network is "tcp" (the default), "udp" or "unix". "tcp4", "tcp6", "udp4"
	// and "udp6" keep to one address family. A "udp" connection is a connected
	// socket that returns one datagram per Read.
	Network string
	// Addrs holds 1 to 64 host:port addresses or socket paths, best first. A host
	// may be a name; a port must be a number. They race 250 ms apart, and one that has
	// failed goes to the back for a while.
	Addrs []string
	// LocalAddr is the IP address and port to bind. A punch needs it, and so does
	// [Loop.Listen], which also takes a socket path.
	LocalAddr string
	// Server gives this end of a punch the server's part in the handshake.
	// Set it at exactly one end.
	Server bool
	// Handshake replaces the loop's own for this contact.
	Handshake Handshake
	// Dial makes the connection in place of Network, Addrs and LocalAddr: through
	// a tunnel, say, or with a database driver. It runs on its own goroutine as one
	// try, and holds one slot until it returns; other sockets that it opens are not
	// counted. ctx ends when it returns or when the try does. It must not check out
	// from the same loop.
	//
	// The pool takes the Link as [Loop.Adopt] would, and fills in an empty Peer. With
	// an error the Link is ignored. This contact's Handshake follows, but the loop's
	// does not. Addrs, if set, only tells one such contact from another.
	Dial func(ctx context.Context) (Link, error)

	// Follows is for an adapter that adds tags to its peers' names. It lists the
	// plainer names, nearest first, whose [PeerConfig] applies wherever this peer's
	// own is zero. Min and Max count for each follower apart. A pause, [Loop.Clear],
	// [Loop.CloseIdle], [Loop.Resume] or [Loop.RemovePeer] of such a name reaches this
	// peer too. A peer may name itself.
	//
	// Follows, Groups and Max count only in the contact of a checkout. With any of
	// them, configured addresses replace this contact's, while its Handshake and Dial
	// stay, and also make the connections for Min. See [ConfiguredContact].
	Follows []string
	// Groups is like Follows, and comes after it, but gives no addresses and no Min.
	// The two hold up to 8 names.
	Groups []string
	// Max, if positive, limits the peer's connections. A lower limit in the user's
	// settings still holds.
	Max int
}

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
	// it first and delivers what was on its way; see docs/connections.md.
	Watch bool
	// Contact says how to reach an accepted or adopted direct peer again.
	Contact *Contact
	// Value is the caller's own state, such as buffers. [Conn.Value] returns it.
	// If it has a Buffered() int method, as a bufio.Reader does, a watched
	// connection whose handshake left data in it is delivered at once.
	Value any
	// MaxLeases is how many leases may share the connection; 0 means one.
	// A shared connection is idle while it has no lease, but its traffic, such as the
	// other end's streams, counts as use for eviction and idle_timeout.
	MaxLeases int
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

// Resolver finds a peer's contact. It runs on its own goroutine and should
// return once ctx ends. It may check out connections, passing ctx on. An error
// costs the peer one try, or all of them if it is [Permanent].
type Resolver func(ctx context.Context, peer string) (Contact, error)

// Handshake prepares a new connection and returns the link that it was given,
// changed as needed: Conn wrapped in TLS, or an accepted Peer named. An error
// fails the try, and so does naming another Peer than the one dialled.
//
// It runs once per connection, on its own goroutine. ctx ends when it returns
// or when the try does. A try that is cut short closes the socket, so reads and
// writes need no deadline. The Conn it is given stays valid for the life of the
// connection and notes I/O errors underneath any wrapper; closing it takes the
// connection out of the pool.
//
// After a [Contact.Dial] it is given that function's Link, with the Conn unchanged.
// If it replaces the Session, the new one must close the old.
type Handshake func(ctx context.Context, link Link) (Link, error)

const maxPeerName = 1024

func checkPeerName(name string) error {
	switch {
	case name == "":
		return errors.New("the peer name is empty")
	case len(name) > maxPeerName:
		return fmt.Errorf("peer name %s has %d bytes; the limit is %d", redact.Quote(name), len(name), maxPeerName)
	}
	return nil
}
