package loop

import (
	"time"

	"github.com/berth/berth/pool"
)

func (ck *checkout) handle(r *reactor) {
	err := checkPeerName(ck.Peer)
	if ck.sameContact = false; err == nil && ck.contact != nil {
		err = r.findPlan(ck)
	}
	if err != nil {
		r.answer(ck, nil, refusal(ck.Peer, err))
		return
	}
	r.refreshPeer(ck.Peer)
	if ck.manner == ifReady && r.pool.Available(ck.Peer) == nil {
		r.answer(ck, nil, nil)
		return
	}
	r.pool.Checkout(&ck.Waiter)
	if ck.Waiting() {
		ck.applyHooks()
		if ck.quick {
			r.slowNotices.add(ck, r.now+quickWait)
		}
	}
}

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

// applyHooks runs once the pool has accepted ck. A request that is refused must
// not change the handshake of those that wait.
func (ck *checkout) applyHooks() {
	if ck.newHooks {
		planOf(ck.Contact).setHooks(ck.contact.Handshake, ck.contact.Dial)
		ck.newHooks = false
	}
}

// offerForecast lets ck's caller leave with f at its deadline. It does not wake the caller.
func (ck *checkout) offerForecast(f *pool.Failure) {
	ck.err = failureError(f)
	ck.onOffer.Store(true)
}

// callerHasLeft ends any offer of a forecast, and reports whether the caller took it first.
func (ck *checkout) callerHasLeft() bool { return ck.err != nil && !ck.onOffer.Swap(false) }

func (r *reactor) grant(ck *checkout, conn *Conn) {
	if !ck.callerHasLeft() {
		r.answer(ck, conn, nil)
		return
	}
	r.pool.Missed(&ck.Waiter, conn.conn.pooled)
	ck.letGo()
	r.takeBack(conn, true)
}

func (r *reactor) fail(ck *checkout, f *pool.Failure) {
	switch {
	case ck.callerHasLeft():
		ck.letGo()
	case ck.err == nil:
		r.answer(ck, nil, failureError(f))
	default:
		r.answer(ck, nil, ck.err.(*CheckoutError).describe(f))
	}
}

func (r *reactor) answer(ck *checkout, conn *Conn, err error) {
	if conn != nil {
		ck.applyHooks()
	}
	ck.newHooks = false
	switch {
	case ck.raw != nil && conn != nil && conn.mayHaveStray():
		r.replyUnlessStray(ck.raw, conn)
		return
	case ck.raw != nil:
		r.reply(ck.raw, conn, err)
		return
	}
	if ck.sendTo != nil {
		r.sendLease(conn, ck.sendTo)
		return
	}
	r.slowNotices.remove(ck)
	ck.conn, ck.err, ck.quick = conn, err, conn != nil && conn.waited < quickWait
	ck.answered <- struct{}{}
}

// findPlan gives ck the plan that the pool holds for its peer if its contact says the same,
// which saves parsing and keeps the addresses that were looked up. Otherwise it makes one.
func (r *reactor) findPlan(ck *checkout) (err error) {
	held := r.pool.ContactOf(ck.Peer)
	if held != nil && planOf(held).source == planSupplied && sameWay(planOf(held).contact, ck.contact) {
		ck.Contact, ck.newHooks, ck.sameContact = held, true, sameFunctions(planOf(held).contact, ck.contact)
	} else {
		ck.Contact, err = newCallersPlan(*ck.contact)
	}
	if !ck.sameContact {
		r.outdateShelf(ck.Peer)
	}
	return err
}

// quickWait is how long a caller may wait without watching its context, and so how
// late it can notice a cancellation. See Loop.submit.
const quickWait = 2 * time.Millisecond

// slowNotices lists, oldest first, the waiting callers that do not watch their contexts yet.
type slowNotices struct {
	queue []slowNotice
	// room is the whole array that queue lies in.
	room []slowNotice
	// dropped counts the entries that have left the front.
	dropped int
}

type slowNotice struct {
	// checkout is nil once it has been answered.
	checkout *checkout
	due      time.Duration
}

func (n *slowNotices) add(ck *checkout, due time.Duration) {
	if len(n.queue) == cap(n.queue) {
		if size := 2*len(n.queue) + 64; size > len(n.room) || 8*size < len(n.room) {
			n.room = make([]slowNotice, size)
		}
		n.queue = n.room[:copy(n.room, n.queue)]
		clear(n.room[len(n.queue):])
	}
	n.queue = append(n.queue, slowNotice{ck, due})
	ck.noticeNumber = n.dropped + len(n.queue)
}

func (n *slowNotices) remove(ck *checkout) {
	if ck.noticeNumber != 0 {
		n.queue[ck.noticeNumber-n.dropped-1].checkout, ck.noticeNumber = nil, 0
	}
}

// send wakes the callers whose waits have turned out not to be quick.
func (n *slowNotices) send(now time.Duration) {
	for len(n.queue) > 0 {
		if first := n.queue[0]; first.checkout != nil {
			if first.due > now {
				return
			}
			n.remove(first.checkout)
			first.checkout.gotSlowNotice = true
			first.checkout.answered <- struct{}{}
		}
		n.queue, n.dropped = n.queue[1:], n.dropped+1
	}
}

// earliest returns the earlier of the next notice's time and the given one, if there is either.
func (n *slowNotices) earliest(at time.Duration, set bool) (time.Duration, bool) {
	if len(n.queue) > 0 && (!set || n.queue[0].due < at) {
		return n.queue[0].due, true
	}
	return at, set
}
