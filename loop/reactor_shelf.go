package loop

import (
	"slices"
	"time"
)

// maxShelf keeps a shelf to about two kilobytes.
const maxShelf = 256

// stock asks the pool whether c, which is about to be leased to w, may go to its peer's shelf
// when it is released. That is decided now because Release does not wait for the reactor.
func (r *reactor) stock(c *leaseView, w *waiter) {
	if !r.pool.Stock(c.pooled) {
		return
	}
	peer := c.pooled.Peer()
	s := r.loop.shelves.find(peer)
	if s == nil {
		s = &shelf{peer: peer, conns: make(chan *leaseView, min(c.pooled.PeersConns(), maxShelf))}
		if !r.replaceShelf(peer, nil, s) {
			r.pool.Unstock(c.pooled)
			return
		}
	}
	if w.sameContact && s.contact.Load() == nil && r.pool.ContactOf(peer) == w.Contact {
		held := *planOf(w.Contact).contact
		s.contact.Store(&held)
	}
	s.stocked++
	r.stocked++
	c.shelf, c.slab = s.conns, new(slab)
	c.stock.Store(offShelf)
}

// replaceShelf reports false if peer's row does not have old. Either shelf may be nil.
func (r *reactor) replaceShelf(peer string, old, s *shelf) bool {
	place, row := r.loop.shelves.rowOf(peer), shelfRow{}
	if current := place.Load(); current != nil {
		row = *current
	}
	i := slices.Index(row[:], old)
	if i < 0 {
		return false
	}
	if row[i] = s; row == (shelfRow{}) {
		place.Store(nil)
	} else {
		place.Store(new(row))
	}
	return true
}

// outdateShelf sends each Connect for peer to the reactor, until its contact stays the same again.
func (r *reactor) outdateShelf(peer string) {
	if r.stocked > 0 {
		if s := r.loop.shelves.find(peer); s != nil {
			s.contact.Store(nil)
		}
	}
}

// recall ends c's stocking. A caller that has it keeps it as an ordinary lease.
func (r *reactor) recall(c *connection) {
	word := c.stock.Swap(notStocked)
	var idleSince time.Duration
	if word&stockState == onShelf {
		idleSince = c.restingSince
		r.endLease(c)
	}
	peer := c.pooled.Peer()
	s := r.loop.shelves.find(peer)
	r.stocked--
	if s.stocked--; s.stocked == 0 {
		r.replaceShelf(peer, s, nil)
	}
	r.pool.Recalled(c.pooled, int(word/stockLease), idleSince)
}

// recallAll makes the pool's view exact.
func (r *reactor) recallAll() {
	r.pool.RecallAll()
	r.settle()
}
