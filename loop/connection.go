package loop

import (
	"context"
	"net"

	"github.com/berth/berth/netpoll"
	"github.com/berth/berth/pool"
)

// A connection is the loop's side of a pool.Conn.
type connection struct {
	// Leases read these, which do not change once the connection is established.
	socket *socket
	// wire is the socket, or what a handshake or adopter has wrapped it in.
	wire   net.Conn
	value  any
	peer   string
	id     uint64
	kind   Kind
	shared bool

	// The only lease owns these; while there is none, the reactor does.
	hasPeeked bool
	peeked    [1]byte

	// The rest is the reactor's.
	watched, armed bool
	// cutOff says that a lease ended during a call.
	cutOff bool
	// layered says that an adopted wire is a wrapper around the socket's stream.
	layered       bool
	closing, gone bool
	leases        int
	// handles is what is left of a slab of that size.
	handles          []Conn
	slab             int
	pooled           *pool.Conn
	token            netpoll.Token
	attempts         []*attempt
	punch            *punch
	abandonHandshake context.CancelFunc
}

func connectionOf(pooled *pool.Conn) *connection {
	c, _ := pooled.Data.(*connection)
	if c == nil {
		c = &connection{pooled: pooled}
		pooled.Data = c
	}
	return c
}

// connecting reports false if c's try got a socket, or ended, while a chore waited.
func (c *connection) connecting() bool { return c.socket == nil && c.pooled.Deadline() != 0 }

func (c *connection) wrapped() bool {
	_, bare := c.wire.(*socket)
	return c.wire != nil && !bare
}

// A readyLink is a Link that has been checked, and looked at as far as that
// means running the user's code.
type readyLink struct {
	Link
	route *pool.Contact
	// buffered says that data may be waiting above the socket.
	buffered bool
	peeked   []byte
}

// establish hands a connection that has its socket over to the pool.
func (r *reactor) establish(c *connection, link readyLink) {
	c.wire, c.value, c.peer, c.kind = link.Conn, link.Value, link.Peer, link.Kind
	c.id, c.shared = c.pooled.ID(), link.MaxLeases > 1
	c.hasPeeked = copy(c.peeked[:], link.peeked) > 0
	readable := false
	if link.Watch && !c.shared {
		c.watched = true
		r.watched++
		r.arm(c, true)
		readable = link.buffered || r.hasData(c)
	}
	r.pool.Established(c.pooled, pool.Link{
		Peer: link.Peer, Punched: link.Kind == HolePunched, Readable: readable,
		MaxLeases: link.MaxLeases, Contact: link.route,
	})
}
