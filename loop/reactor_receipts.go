package loop

import "time"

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
