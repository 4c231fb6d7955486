package loop

import (
	"context"
	"errors"
	"fmt"
	"slices"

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

func kindOf(punched bool) Kind {
	if punched {
		return HolePunched
	}
	return Direct
}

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
	// try, and holds one slot until it returns. ctx ends when it returns or when the
	// try does. It should open its sockets by passing ctx to [Loop.DialContext], which
	// then uses that slot; sockets that it opens in other ways are not counted.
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
	// Class is the peer's class, unless a pattern in [Config.Classes] puts it in another. It too
	// counts only in the contact of a checkout. Empty leaves the class as it is, at first "default".
	Class string
}

// Resolver finds a peer's contact. It runs on its own goroutine and should
// return once ctx ends. It may check out connections, passing ctx on. An error
// costs the peer one try, or all of them if it is [Permanent].
type Resolver func(ctx context.Context, peer string) (Contact, error)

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

// LastFailure tells a [Resolver], given its ctx, which contact last failed among the
// peer's present tries, and why, so that it can offer another way. The error is nil
// if none has: a success, or running out of tries, starts afresh.
func LastFailure(ctx context.Context) (Contact, error) {
	last, _ := ctx.Value(lastFailureKey{}).(lastFailure)
	return last.contact, last.err
}

type lastFailureKey struct{}

type lastFailure struct {
	contact Contact
	err     error
}

type configuredKey struct{}

// ConfiguredContact is for a [Contact.Dial], with the context that it was given.
// It returns the contact in the settings that the peer follows, if they have one.
// Dial should then connect there. See [Contact.Follows].
func ConfiguredContact(ctx context.Context) (c Contact, ok bool) {
	c, ok = ctx.Value(configuredKey{}).(Contact)
	c.Addrs = slices.Clone(c.Addrs)
	return c, ok
}
