package loop

import (
	"time"

	"github.com/berth/berth/pool"
)

func (ck *checkout) handle(r *reactor) {
	switch err := r.prepare(&ck.waiter); {
	case err != nil:
		ck.answer(r, nil, refusal(ck.Peer, err))
	case ck.manner == ifReady && r.pool.Available(ck.Peer) == nil:
		ck.answer(r, nil, nil)
	case r.checkOut(&ck.waiter) && ck.quick:
		r.slowNotices.add(ck, r.now+quickWait)
	}
}

// offerForecast lets ck's caller leave with f at its deadline. It does not wake the caller.
func (ck *checkout) offerForecast(f *pool.Failure) {
	ck.err = failureError(f)
	ck.onOffer.Store(true)
}

// callerHasLeft ends any offer of a forecast, and reports whether the caller took it first.
func (ck *checkout) callerHasLeft() bool { return ck.err != nil && !ck.onOffer.Swap(false) }

func (ck *checkout) granted(r *reactor, lease *Conn) {
	if ck.callerHasLeft() {
		r.pool.Missed(&ck.Waiter, lease.conn.pooled)
		ck.letGo()
		r.takeBack(lease, true)
		return
	}
	if ck.manner == anyContact || ck.manner != 0 && ck.bringsNoNews() {
		r.stock(lease.conn, &ck.waiter)
	}
	ck.applyHooks()
	ck.answer(r, lease, nil)
}

func (ck *checkout) failed(r *reactor, f *pool.Failure) {
	switch {
	case ck.callerHasLeft():
		ck.letGo()
	case ck.err == nil:
		ck.answer(r, nil, failureError(f))
	default:
		ck.answer(r, nil, ck.err.(*CheckoutError).describe(f))
	}
}

func (ck *checkout) answer(r *reactor, conn *Conn, err error) {
	r.slowNotices.remove(ck)
	ck.conn, ck.err, ck.quick = conn, err, conn != nil && conn.waited < quickWait
	ck.answered <- struct{}{}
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
