package pool

import (
	"context"
	"time"
)

// manyWaiters is how many waiters make the btree dearer than looking at some of them twice.
const manyWaiters = 32

// Waiter is one checkout. The driver fills in the exported fields, and may use
// the struct again once it has had its one answer.
type Waiter struct {
	Peer    string
	Contact *Contact
	// Deadline is 0 for a checkout that takes the pool's CheckoutTimeout.
	Deadline time.Duration
	NoWait   bool
	// Dedicated asks for a new connection to Contact that is never reused.
	Dedicated bool
	// Nested marks a checkout that a Resolver makes.
	Nested bool
	// Adoption asks for a slot alone, for a connection made elsewhere. Punched
	// is that connection's kind.
	Adoption, Punched bool
	// Site is passed on to the report if the lease is held too long.
	Site uintptr
	// Data is the driver's.
	Data any

	peer    *peer
	arrived time.Duration
	inList  node[Waiter]
	inLine  node[Waiter]
	timer   timer
	claim   *claim
	// hurry is its place in its lineup's hurried, from 1, or else 0.
	hurry int32
	// forwarded says that it is taken to be on behalf of a delivered lease.
	forwarded bool
}

// Waiting reports whether w has been taken in and not yet answered.
func (w *Waiter) Waiting() bool { return w.peer != nil }

// Checkout answers w now, or keeps it until it can.
func (pl *Pool) Checkout(w *Waiter) {
	w.arrived, w.forwarded = pl.now, pl.claimDelivery()
	if pl.detail >= DetailCheckouts && !w.Adoption {
		pl.report(Event{Type: EventCheckoutStarted, Peer: w.Peer})
	}
	var p *peer
	if !w.Dedicated {
		p = pl.peers[w.Peer]
	}
	switch {
	case pl.closed:
		pl.refuse(w, nil, ErrClosed)
	case pl.reached(w.Deadline):
		pl.refuse(w, p, ErrTimeout)
	case pl.refusesAsPaused(w, p):
		pl.refuse(w, p, ErrPaused)
	case p != nil && !w.Adoption && p.available() != nil:
		pl.grantAtOnce(w, p)
	case w.NoWait, pl.failsFast(w, p):
		pl.refuse(w, p, ErrUnavailable)
	case pl.waiters >= pl.cfg.MaxWaiters:
		pl.refuse(w, p, ErrOverloaded)
	default:
		pl.wait(w, p)
	}
}

func (pl *Pool) grantAtOnce(w *Waiter, p *peer) {
	c := p.available()
	pl.grant(w, c, StageNone)
	pl.place(c)
	if w.Contact != nil && !w.Contact.Punched {
		pl.supply(p, w.Contact)
	}
}

func (pl *Pool) failsFast(w *Waiter, p *peer) bool {
	return p != nil && p.refuseUntil != 0 && pl.cfg.FailFast > 0 && !w.Adoption &&
		(w.Contact == nil || p.keyToDial(w.Contact) == p.failedKey) && !pl.expectsReturn(p)
}

func (pl *Pool) wait(w *Waiter, p *peer) {
	if p == nil {
		p = pl.peerFor(w.Peer, w.Dedicated)
	}
	if w.Deadline == 0 {
		w.Deadline = never
		if pl.cfg.CheckoutTimeout > 0 {
			w.Deadline = pl.now + pl.cfg.CheckoutTimeout
		}
	}
	w.peer, w.timer.Value = p, w
	pl.timers.Set(&w.timer, pl.firstCheck(w.Deadline))
	pl.waiters++
	pl.recallPeer(p)
	if w.forwarded {
		pl.noteForwarding()
	}
	pl.mark(p)
	if w.Adoption {
		pl.queueAdoption(w)
	} else {
		if w.Contact != nil {
			pl.supply(p, w.Contact)
		}
		p.nested = p.nested || w.Nested
		p.waiters.push(&w.inList, w)
		p.join(w)
		pl.noteComeback(p)
	}
}

// Cancel fails w with cause, unless it has been answered.
func (pl *Pool) Cancel(w *Waiter, cause error) {
	if w.Waiting() {
		pl.fail(w, cause)
	}
}

// firstCheck returns when a new waiter is first looked at. Most are served long before
// their deadlines, so in a crowd those of one millisecond share a place in the btree.
func (pl *Pool) firstCheck(deadline time.Duration) time.Duration {
	if pl.waiters < manyWaiters || deadline == never || pl.repeats(deadline) {
		return deadline
	}
	return deadline.Truncate(time.Millisecond)
}

func (w *Waiter) expire(pl *Pool) {
	if pl.now < w.Deadline {
		pl.timers.Set(&w.timer, w.Deadline)
	} else {
		pl.Cancel(w, ErrTimeout)
	}
}

func (pl *Pool) dismiss(w *Waiter) {
	if w.Adoption {
		pl.dismissAdoption(w)
	} else {
		w.peer.leave(w)
	}
	w.inList.unlink()
	pl.timers.Remove(&w.timer)
	pl.mark(w.peer)
	w.peer = nil
	pl.waiters--
}

// fail answers a queued waiter.
func (pl *Pool) fail(w *Waiter, cause error) {
	pl.answerFailure(w, w.peer, pl.stageOf(w), cause)
	pl.dismiss(w)
}

func (pl *Pool) refuse(w *Waiter, p *peer, cause error) { pl.answerFailure(w, p, StageNone, cause) }

func (pl *Pool) answerFailure(w *Waiter, p *peer, stage Stage, cause error) {
	if cause == context.DeadlineExceeded {
		cause = ErrTimeout
	}
	f := &Failure{
		Peer: w.Peer, Stage: stage, Waited: pl.now - w.arrived, Cause: cause,
		Counts: pl.counts(),
	}
	if p != nil {
		f.Last = p.lastErr
	}
	if f.Last == nil && stage != StageNone && pl.exhausted() {
		f.Last = pl.exhaustionErr
	}
	if !w.Adoption {
		if cause == ErrTimeout && w.Waiting() {
			pl.explainTimeout(w, f)
		}
		pl.totals.noteFailure(f)
		if pl.detail >= DetailLifecycle {
			pl.report(Event{Type: EventCheckoutFailed, Peer: w.Peer, Stage: stage, Duration: f.Waited, Failure: f})
		}
	}
	pl.do(Action{Op: OpFail, Waiter: w, Failure: f})
}
