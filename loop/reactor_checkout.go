package loop

import (
	"slices"
	"time"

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

// quickWait is how long a caller may wait without watching its context, and so how
// late it can notice a cancellation. See Loop.exchange.
const quickWait = 2 * time.Millisecond

// receipts lists, oldest first, the waiting callers that do not watch their contexts yet.
type receipts struct {
	unwatched []unwatchedWait
	// dropped counts the entries that have left the front.
	dropped int
}

type unwatchedWait struct {
	// checkout is nil once it has been answered.
	checkout *checkout
	due      time.Duration
}

func (r *reactor) oweReceipt(ck *checkout) {
	r.unwatched = append(r.unwatched, unwatchedWait{ck, r.now + quickWait})
	ck.receiptNumber = r.dropped + len(r.unwatched)
}

func (r *reactor) cancelReceipt(ck *checkout) {
	if ck.receiptNumber != 0 {
		r.unwatched[ck.receiptNumber-r.dropped-1].checkout, ck.receiptNumber = nil, 0
	}
}

// sendReceipts wakes the callers whose waits have turned out not to be quick.
func (r *reactor) sendReceipts() {
	for len(r.unwatched) > 0 {
		if first := r.unwatched[0]; first.checkout != nil {
			if first.due > r.now {
				return
			}
			r.cancelReceipt(first.checkout)
			first.checkout.gotReceipt = true
			first.checkout.answered <- struct{}{}
		}
		r.unwatched, r.dropped = r.unwatched[1:], r.dropped+1
	}
}

// nextReceipt returns when sendReceipts has to run again, given the time of the next tick.
func (r *reactor) nextReceipt(tick time.Duration, needed bool) (time.Duration, bool) {
	if len(r.unwatched) > 0 && (!needed || r.unwatched[0].due < tick) {
		return r.unwatched[0].due, true
	}
	return tick, needed
}
