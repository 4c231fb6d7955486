package loop

import "github.com/berth/berth/pool"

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
	if a.Op == pool.OpGrant {
		r.stock(c, a.Waiter.Data.(*checkout))
	}
	lease := r.slabs.of(c.id).newLease(&c.leaseView)
	lease.reused, lease.tracked = a.Reused, a.Lease
	lease.waited, lease.stage = a.Waited, a.Stage
	return lease
}

func (r *reactor) endLease(c *connection) {
	// Test before storing, to avoid invalidating a CPU cache line that callers read.
	if c.slab != nil {
		c.slab, c.shelf = nil, nil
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

// discardLease is Conn.Close for the reactor.
func (r *reactor) discardLease(lease *Conn) {
	if lease.state.Or(leaseEnded|leaseDiscarded)&leaseEnded == 0 {
		lease.handle(r)
	}
}
