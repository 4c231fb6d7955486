package loop

import (
	"slices"

	"github.com/berth/berth/pool"
)

func (ck *checkout) handle(r *reactor) {
	err := checkPeerName(ck.Peer)
	if err == nil && ck.contact != nil {
		ck.Contact, ck.newHooks, err = r.routeFor(ck.Peer, ck.contact)
	}
	if err != nil {
		r.answer(ck, nil, refusal(ck.Peer, err))
		return
	}
	r.refreshPeer(ck.Peer)
	if ck.ifReady && r.pool.Available(ck.Peer) == nil {
		r.answer(ck, nil, nil)
		return
	}
	r.pool.Checkout(&ck.Waiter)
	if ck.Waiting() {
		ck.applyHooks()
		if ck.quick {
			r.oweReceipt(ck)
		}
	}
}

// refreshPeer tells the pool what it may not know of a peer's connections yet: which
// of the stocked ones are idle, which of the watched ones have data, and whether other
// code has closed the one that is next in line.
func (r *reactor) refreshPeer(peer string) {
	if !r.polledThisTick && r.watched[peer] > 0 {
		r.poll(false)
	}
	if r.stocking {
		r.pool.Recall(peer)
		r.settle()
	}
	for r.adopting {
		next := r.pool.Available(peer)
		if next == nil || !r.connectionOf(next).socket.ClosedUnseen() {
			return
		}
		r.socketClosed(r.connectionOf(next))
	}
}

// applyHooks runs once the pool has accepted ck. A request that is refused must
// not change the handshake of those that wait.
func (ck *checkout) applyHooks() {
	if ck.newHooks {
		routeOf(ck.Contact).setHooks(ck.contact.Handshake, ck.contact.Dial)
		ck.newHooks = false
	}
}

func (w *withdrawal) handle(r *reactor) { r.pool.Cancel(&w.checkout.Waiter, w.cause) }

func (r *reactor) answer(ck *checkout, conn *Conn, err error) {
	if conn != nil {
		ck.applyHooks()
	}
	ck.newHooks = false
	if ck.raw != nil {
		r.reply(ck.raw, conn, err)
		return
	}
	r.cancelReceipt(ck)
	ck.conn, ck.err, ck.quick = conn, err, conn != nil && conn.waited < quickWait
	ck.answered <- struct{}{}
}

// routeFor returns the route that the pool holds for peer if c says the same,
// which saves parsing and keeps the addresses that were looked up.
func (r *reactor) routeFor(peer string, c *Contact) (route *pool.Contact, held bool, err error) {
	if route = r.pool.ContactOf(peer); route != nil {
		if rt := routeOf(route); rt.source == routeSupplied && sameWay(rt.contact, c) {
			return route, true, nil
		}
	}
	route, err = newCallersRoute(*c)
	return route, false, err
}

func sameWay(a, b *Contact) bool {
	return a.Kind == b.Kind && a.Network == b.Network && a.LocalAddr == b.LocalAddr && a.Server == b.Server &&
		(a.Dial == nil) == (b.Dial == nil) && slices.Equal(a.Addrs, b.Addrs) && sameTerms(a, b)
}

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
	if c.slab != nil { // a write would take the line from the callers' caches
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
	switch state := c.state.Load(); {
	case state&leaseDiscarded != 0:
		conn.cutOff = state >= leaseCall
		r.pool.Spoil(conn.pooled, pool.ReasonDiscarded, nil)
	// The socket reports these two itself, but that message may come after this one.
	case conn.socket.Closed():
		r.socketClosed(conn)
	case conn.socket.Broken():
		conn.releasedHalfClosed = conn.socket.HalfClosed()
		r.pool.Spoil(conn.pooled, pool.ReasonDiscarded, nil)
	case conn.watched:
		r.watchAgain(conn)
	}
	r.pool.Release(conn.pooled, c.tracked)
}
