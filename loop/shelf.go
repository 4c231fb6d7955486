package loop

import (
	"context"
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/berth/berth/pool"
)

// A shelf is where the reactor stocks a hot peer's connections, so that callers can take
// and return them without a message. It lasts until the last of them is recalled.
type shelf struct {
	peer string
	// conns names the stocked connections. Each one's stock word says if it is still there.
	conns chan *leaseView
	// contact is a copy of the one that the pool holds for the peer, or nil. A Connect that
	// brings the same has no news for the reactor.
	contact atomic.Pointer[Contact]
	// stocked counts the connections, on the shelf or off. It is the reactor's.
	stocked int
}

// A shelfTable finds a shelf by its peer's name. The reactor replaces a row and never changes
// one, so callers need no lock, and a peer that turns hot or cold costs a copy of one row.
type shelfTable struct {
	seed maphash.Seed
	rows [256]atomic.Pointer[shelfRow]
}

// A shelfRow has room for a few shelves. A peer whose row is full goes through the reactor.
type shelfRow [4]*shelf

func (t *shelfTable) rowOf(peer string) *atomic.Pointer[shelfRow] {
	return &t.rows[maphash.String(t.seed, peer)%uint64(len(t.rows))]
}

func (t *shelfTable) find(peer string) *shelf {
	if row := t.rowOf(peer).Load(); row != nil {
		for _, s := range row {
			if s != nil && s.peer == peer {
				return s
			}
		}
	}
	return nil
}

// A connection's stock word holds one of these states, and above it the number of
// leases that have been taken from the shelf. Only the reactor sets or ends stocking.
const (
	notStocked uint64 = iota
	onShelf
	offShelf
	stockLease uint64 = 4
	stockState        = stockLease - 1
)

// take returns a lease from peer's shelf that is fit for use, or nil if the reactor has to answer.
func (l *Loop) take(ctx context.Context, peer string, contact *Contact, hooks pool.Hooks) *Conn {
	for ctx.Err() == nil {
		if lease := l.takeUnchecked(peer, contact, hooks); lease == nil || !lease.dropIfStray() {
			return lease
		}
	}
	return nil
}

// takeUnchecked is the part of take that the reactor may call. contact, unless it is nil,
// must be the pool's own, and the connection must have been made with hooks.
func (l *Loop) takeUnchecked(peer string, contact *Contact, hooks pool.Hooks) *Conn {
	s := l.shelves.find(peer)
	if s == nil || contact != nil && !identical(s.contact.Load(), contact) {
		return nil
	}
	// A signal may be news of a hang-up, or of the end of Run.
	for l.signals.Load() == 0 {
		select {
		case c := <-s.conns:
			if c.spoilt() || c.socket.ClosedUnseen() || hooks&^c.hooks != 0 {
				return nil
			}
			if word := c.stock.Load(); word&stockState == onShelf && c.stock.CompareAndSwap(word, word-onShelf+offShelf+stockLease) {
				lease := c.slab.newLease(c)
				lease.reused = true
				return lease
			}
		default:
			return nil
		}
	}
	return nil
}

// putBack reports false if the end of the lease has to go to the reactor.
func (c *leaseView) putBack() bool {
	word := c.stock.Load()
	if word&stockState != offShelf || c.spoilt() {
		return false
	}
	shelf := c.shelf
	if !c.checksStray || !c.socket.Used() { // or else beginRest has read the clock
		c.restingSince = max(time.Since(c.loop.origin), 1)
	}
	if !c.stock.CompareAndSwap(word, word-offShelf+onShelf) {
		return false
	}
	// If the shelf is full, the connection rests until the reactor recalls it.
	select {
	case shelf <- c:
	default:
	}
	return true
}
