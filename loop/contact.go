package loop

import (
	"context"
	"net"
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

// Contact says how to reach a peer.
type Contact struct {
	Kind Kind
	// Network is "tcp" (the default), "udp" or "unix". "tcp4", "tcp6", "udp4"
	// and "udp6" keep to one address family. A "udp" connection is a connected
	// socket that returns one datagram per Read.
	Network string
	// Addrs holds up to 64 host:port addresses or socket paths, best first.
	Addrs []string
	// LocalAddr is the IP address and port to bind. A punch needs it.
	LocalAddr string
	// Server gives this end of a punch the server's part in the handshake.
	// Set it at exactly one end.
	Server bool
	// Handshake replaces the loop's own for this contact.
	Handshake Handshake
}

// Link is a connection on its way into the pool.
type Link struct {
	Conn net.Conn
	Peer string
	Kind Kind
	// Server is set for an accepted connection and at the Server end of a punch.
	Server bool
	// Watch sends the connection to [Loop.Incoming] when data arrives while it
	// is idle. It is preset for accepted connections.
	Watch bool
	// Contact says how to reach an accepted or adopted direct peer again.
	Contact *Contact
	// Value is the caller's session, such as buffers. [Conn.Value] returns it.
	Value any
	// MaxLeases is how many leases may share the connection; 0 means one.
	// A shared connection is idle while it has no lease.
	MaxLeases int
}

// Resolver finds a peer's contact. It runs on its own goroutine and should
// return once ctx ends. It may check out connections, passing ctx on.
type Resolver func(ctx context.Context, peer string) (Contact, error)

// Handshake prepares a new connection and returns the link, changed as
// needed: Conn wrapped in TLS, or an accepted Peer named. Naming another Peer
// than the one dialled fails the try.
//
// It runs once per connection, on its own goroutine. ctx ends when it returns
// or when the try does. The Conn it is given stays valid for the life of the
// connection and notes I/O errors underneath any wrapper; closing it takes the
// connection out of the pool.
type Handshake func(ctx context.Context, link Link) (Link, error)
