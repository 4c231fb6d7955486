package loop

import "github.com/berth/berth/pool"

// A waiter is a pool.Waiter, with its contact as the caller gave it. Its Data is an asker.
type waiter struct {
	// contact is nil if the caller gave none.
	contact *Contact
	// newHooks says that the pool already holds an equal contact, which is to get
	// this one's Handshake and Dial if the checkout is accepted.
	newHooks bool
	// sameContact says that the pool's contact has the very same functions too.
	sameContact bool
	pool.Waiter
}

// An asker takes a waiter's one answer: a blocked caller's checkout, a rawRequest or a firstLease.
type asker interface {
	granted(*reactor, *Conn)
	failed(*reactor, *pool.Failure)
}

// prepare runs before w goes to the pool, and returns why it cannot.
func (r *reactor) prepare(w *waiter) error {
	err := checkPeerName(w.Peer)
	if w.sameContact, w.newHooks = false, false; err == nil && w.contact != nil {
		err = r.findPlan(w)
	}
	if err == nil {
		r.refreshPeer(w.Peer)
	}
	return err
}

// findPlan gives w the plan that the pool holds for its peer if its contact says the same,
// which saves parsing and keeps the addresses that were looked up. Otherwise it makes one.
func (r *reactor) findPlan(w *waiter) (err error) {
	held := r.pool.ContactOf(w.Peer)
	if held != nil && planOf(held).source == planSupplied && sameWay(planOf(held).contact, w.contact) {
		w.Contact, w.newHooks, w.sameContact = held, true, sameFunctions(planOf(held).contact, w.contact)
	} else {
		w.Contact, err = newCallersPlan(*w.contact)
	}
	if !w.sameContact {
		r.outdateShelf(w.Peer)
	}
	return err
}

// bringsNoNews reports whether the next checkout like w could be served from a shelf.
func (w *waiter) bringsNoNews() bool { return w.contact == nil || w.sameContact }

// refreshPeer tells the pool what it may not know of a peer's connections yet: which
// of the stocked ones are idle, which of the watched ones have data, and whether other
// code has closed the one that is next in line.
func (r *reactor) refreshPeer(peer string) {
	if !r.poller.polledThisTick && r.watched[peer] > 0 {
		r.poll(false)
	}
	if r.stocked > 0 {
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

// checkOut gives w to the pool, and reports whether it has to wait.
func (r *reactor) checkOut(w *waiter) (waits bool) {
	if r.pool.Checkout(&w.Waiter); w.Waiting() {
		w.applyHooks()
	}
	return w.Waiting()
}

// applyHooks runs once the pool has accepted w. A request that is refused must
// not change the handshake of those that wait.
func (w *waiter) applyHooks() {
	if w.newHooks {
		planOf(w.Contact).setHooks(w.contact.Handshake, w.contact.Dial)
		w.newHooks = false
	}
}
