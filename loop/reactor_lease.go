package loop

import (
	"time"

	"github.com/berth/berth/pool"
)

func (r *reactor) newLease(a *pool.Action) *Conn {
	c := a.Conn.Data.(*connection)
	c.leases++
	if c.shared {
		c.socket.ReportTraffic(false)
	}
	if c.watched && a.Op == pool.OpGrant {
		c.socket.SetUnprompted(true)
	}
	if c.socket.Adopted() {
		c.socket.SetWrittenUnseen(true)
	}
	if a.Op == pool.OpGrant && a.Waiter.Data.(*checkout).via != nil {
		r.stock(c, a.Waiter.Data.(*checkout).via)
	}
	lease := r.slabs.of(c.id).newLease(&c.leaseView)
	lease.reused, lease.tracked = a.Reused, a.Lease
	lease.waited, lease.stage = a.Waited, a.Stage
	return lease
}

func (r *reactor) endLease(c *connection) {
	// Test before storing, to avoid invalidating a CPU cache line that callers read.
	if c.slab != nil {
		c.slab = nil
	}
	if c.leases--; c.shared {
		r.awaitTraffic(c)
	}
	c.socket.SetUnprompted(false)
	if c.socket.Adopted() && !c.worksUnleased() {
		c.socket.SetWrittenUnseen(false)
	}
}

// handle ends the lease.
func (c *Conn) handle(r *reactor) {
	conn := c.conn.pooled.Data.(*connection)
	if len(conn.parked) > 0 {
		r.unpark(conn, c)
	}
	r.endLease(conn)
	state := c.state.Load()
	if state&leaseCut != 0 {
		r.pool.Cut(conn.pooled, c.tracked, c.waited)
	}
	switch {
	case state&leaseDiscarded != 0:
		conn.cutOff = state >= leaseCall
		conn.discardedWhole = state < leaseWriteCall && conn.socket.Sound()
		// Only its holder knows how a session's lease went.
		r.pool.Discard(conn.pooled, conn.discardedWhole && !conn.cutOff && !conn.hasSession)
	// The socket reports these two itself, but that message may come after this one.
	case conn.socket.Closed():
		r.socketClosed(conn)
	case conn.socket.Broken():
		conn.discardedWhole = conn.socket.Sound()
		r.pool.Spoil(conn.pooled, pool.ReasonDiscarded, nil)
	case conn.watched:
		r.watchAgain(conn)
	}
	r.pool.Release(conn.pooled, c.tracked)
}

// stock asks the pool whether c, which is about to be leased through p, may go back to p's
// shelf when it is released. That is decided now because Release does not wait for the reactor.
func (r *reactor) stock(c *connection, p *Peer) {
	if !r.pool.Stock(c.pooled) {
		return
	}
	r.stocking, c.shelf, c.slab = true, p.shelf, &slab{size: maxSlab}
	c.stock.Store(offShelf)
}

// recall ends c's stocking. A caller that has it keeps it as an ordinary lease.
func (r *reactor) recall(c *connection) {
	word := c.stock.Swap(notStocked)
	var idleSince time.Duration
	if word&stockState == onShelf {
		idleSince = c.restingSince
		r.endLease(c)
	}
	// Stale entries would keep closed connections from being collected. A live one that
	// goes with them is recalled by the next checkout, which finds the shelf empty.
	for range len(c.shelf) {
		select {
		case <-c.shelf:
		default:
		}
	}
	r.pool.Recalled(c.pooled, int(word/stockLease), idleSince)
}

// recallAll makes the pool's view exact.
func (r *reactor) recallAll() {
	r.pool.RecallAll()
	r.settle()
}
