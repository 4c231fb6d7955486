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
	// The socket reports its errors and its closing itself, but that message may come after this one.
	switch s := conn.socket; {
	case state&leaseDiscarded != 0, (s.Broken() || conn.pooled.Broken()) && !s.Closed():
		conn.cutOff = conn.cutOff || state >= leaseCall
		r.pool.Discard(conn.pooled, state < leaseWriteCall && s.Sound(), state >= leaseCall)
	case s.Closed():
		r.socketClosed(conn)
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
