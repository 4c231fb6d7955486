package loop

import (
	"net"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop/internal/sock"
	"github.com/berth/berth/pool"
)

// A leaseView is the part of a connection that its leases and its socket may use,
// from any goroutine.
type leaseView struct {
	// These do not change once the connection is established.
	loop *Loop
	// pooled names the connection in messages. Only the reactor looks inside it.
	pooled *pool.Conn
	socket *sock.Socket
	// wire is the socket, or what a handshake or adopter has wrapped it in.
	wire       net.Conn
	value      any
	peer       string
	id         uint64
	shared     bool
	hasSession bool
	hooks      pool.Hooks

	// checksStray says that input which is left between leases is stray; readsAhead, that
	// it is to be delivered and may lie above the socket. See unread.go.
	checksStray, readsAhead bool

	// The only lease owns these; while there is none, the reactor does.
	ahead readAhead
	// restingSince is when the last lease ended. It is kept only for a connection that
	// is stocked, or that may get stray bytes.
	restingSince time.Duration
	// These are set while the connection is stocked.
	slab  *slab
	shelf chan *leaseView

	// punched is the Kind, which SetKind can change.
	punched atomic.Bool
	// readByLease says that its holders read through their leases, and not only through Value.
	readByLease atomic.Bool
	// stock says who has a connection that the reactor has left on a shelf.
	stock atomic.Uint64
}

// midCall reports whether the socket is in a Read or Write that no lease should
// leave behind. Shared connections and sessions may read in the background, and a
// goodbye writes there.
func (c *leaseView) midCall() bool {
	return !c.shared && !c.hasSession && c.socket.Busy() && !c.socket.InGoodbye()
}

func (c *leaseView) spoilt() bool { return c.socket.Closed() || c.socket.Broken() }

// tell has the reactor run f on c's connection.
func (c *leaseView) tell(f func(*reactor, *connection)) {
	c.loop.tell(func(r *reactor) { f(r, r.connectionOf(c.pooled)) })
}

// Spoiled implements sock.Owner, as do the next five methods.
func (c *leaseView) Spoiled(err error) {
	c.tell(func(r *reactor, c *connection) { r.spoiled(c, err) })
}

func (c *leaseView) Flushing()                 { c.loop.tell(func(r *reactor) { r.pool.Flushing(c.pooled) }) }
func (c *leaseView) Traffic()                  { c.tell((*reactor).traffic) }
func (c *leaseView) Closed()                   { c.tell((*reactor).descriptorClosed) }
func (c *leaseView) Stopping() <-chan struct{} { return c.loop.stopping }

func (c *leaseView) FlushPaused(paused bool) {
	c.loop.tell(func(r *reactor) { r.pool.FlushPaused(c.pooled, paused) })
}

// read starts with the byte that was taken to learn whether a wrapper held data.
func (c *leaseView) read(p []byte) (int, error) {
	if !c.ahead.hasPeeked || len(p) == 0 {
		return c.wire.Read(p)
	}
	c.ahead.hasPeeked = false
	p[0] = c.ahead.peeked[0]
	// An error here has been noted by the socket, or will come again.
	n, _ := c.socket.TryRead(c.wire, p[1:], 0)
	return 1 + n, nil
}

// maxSlab is how many leases are allocated at once.
const maxSlab = 16

// A slab holds unused leases of one connection, so that an old *Conn keeps no other
// connection alive. Its allocations double in size with use.
type slab struct {
	unused []Conn
	size   int
}

func (s *slab) newLease(c *leaseView) *Conn {
	if len(s.unused) == 0 {
		s.size = min(max(2*s.size, 1), maxSlab)
		s.unused = make([]Conn, s.size)
	}
	lease := &s.unused[0]
	s.unused, lease.conn = s.unused[1:], c
	return lease
}

// A slabCache holds the slabs of the connections that were leased last, by their
// IDs. A connection that stays idle then costs none.
type slabCache [256]struct {
	owner uint64
	slab
}

func (sc *slabCache) of(id uint64) *slab {
	entry := &sc[id%uint64(len(sc))]
	if entry.owner != id {
		entry.owner, entry.slab = id, slab{}
	}
	return &entry.slab
}

func (sc *slabCache) drop(id uint64) {
	if entry := &sc[id%uint64(len(sc))]; entry.owner == id {
		entry.slab = slab{}
	}
}
