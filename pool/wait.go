package pool

import (
	"cmp"
	"context"
	"time"

	"github.com/berth/berth/pool/internal/lineup"
	"github.com/berth/berth/pool/internal/list"
)

// Waiter is one checkout. The driver fills in the exported fields, and may use
// the struct again once it has had its one answer.
type Waiter struct {
	Peer    string
	Contact *Contact
	// Deadline is 0 for a checkout that takes the pool's CheckoutTimeout.
	Deadline time.Duration
	NoWait   bool
	// WantsForecast asks for an [OpForecast] if the wait nears its Deadline.
	WantsForecast bool
	// Dedicated asks for a new connection to Contact that is never reused.
	Dedicated bool
	// Nested marks a checkout that a Resolver makes.
	Nested bool
	// Adoption asks for a slot alone, for a connection made elsewhere. Punched
	// is that connection's kind.
	Adoption, Punched bool
	// Site is passed on to the report if the lease is held too long.
	Site uintptr
	// Within, for a dedicated checkout, is the try whose Dial makes it. See dial_inner.go.
	Within *Conn
	// Data is the driver's.
	Data any

	// forwarded says that it is taken to be on behalf of a delivered lease.
	forwarded bool
	// foretold is what its forecast said, if it has had one.
	foretold foretold
	peer     *peer
	place    lineup.Place[Waiter]
	inList   list.Node[Waiter]
	timer    timer
	adoption *adoption
}

// Waiting reports whether w has been taken in and not yet answered.
func (w *Waiter) Waiting() bool { return w.peer != nil }

func (w *Waiter) arrived() time.Duration { return w.place.Arrived }

// Available returns the connection that a checkout of the named peer would get at
// once, or nil. A driver that knows it to be dead can [Pool.Spoil] it first.
func (pl *Pool) Available(name string) *Conn {
	if p := pl.peers.byName[name]; p != nil {
		return p.ready(pl.clock.Now)
	}
	return nil
}

// ready returns the connection that a new checkout may have at once, or nil. It overtakes no waiter.
func (p *peer) ready(now time.Duration) *Conn {
	if c := p.available(); c != nil && p.waiters.Len() == 0 && c.mayLease(now) {
		return c
	}
	return nil
}

// Checkout answers w now, or keeps it until it can.
func (pl *Pool) Checkout(w *Waiter) {
	w.place.Arrived, w.forwarded = pl.clock.Now, pl.forwarding.claimDelivery()
	if pl.report.detail >= DetailCheckouts && !w.Adoption && !w.isInner() {
		pl.report.event(Event{Type: EventCheckoutStarted, Peer: w.Peer})
	}
	var p *peer
	var c *Conn
	if !w.Dedicated {
		if p = pl.peers.byName[w.Peer]; p != nil && !w.Adoption {
			if w.Contact != nil {
				pl.retireWithout(p, w.Contact)
			}
			c = p.ready(pl.clock.Now)
		}
	}
	switch {
	case pl.closed:
		pl.answerFailure(w, nil, StageNone, ErrClosed)
	case pl.clock.Reached(w.Deadline):
		pl.answerFailure(w, p, StageNone, ErrTimeout)
	case pl.peers.refusesAsPaused(w, p):
		pl.answerFailure(w, p, StageNone, ErrPaused)
	case w.joins() && pl.peers.refusesJoin(w.Peer, w.Contact) != nil:
		pl.answerFailure(w, nil, StagePeerLimit, pl.peers.refusesJoin(w.Peer, w.Contact))
	case c != nil:
		pl.grant(w, c, StageNone)
		pl.place(c)
		if w.Contact != nil && !w.Contact.Punched {
			pl.supply(p, w.Contact)
		}
	case w.Within != nil && w.Within.state >= stateClosing:
		pl.answerFailure(w, nil, StageNone, context.Canceled)
	case w.isInner(): // max_waiters must not stop the dials that would serve those waiters
		p = pl.peers.obtain(w.Peer, true, w.Within.peer.class)
		pl.wait(w, p)
		p.joinTry(w.Within)
	case w.NoWait, p != nil && p.failsFast(w, pl.clock.Now):
		pl.answerFailure(w, p, StageNone, ErrUnavailable)
	case pl.waiters >= pl.cfg.MaxWaiters:
		pl.answerFailure(w, p, StageNone, ErrOverloaded)
	case p == nil:
		pl.wait(w, pl.peers.obtain(w.Peer, w.Dedicated, pl.homeOf(w.Contact)))
	case !w.Adoption && p.class.own.MaxWaitersPerPeer > 0 && p.waiters.Len() >= p.class.own.MaxWaitersPerPeer:
		pl.answerFailure(w, p, StageNone, errPeerOverloaded)
	default:
		pl.wait(w, p)
	}
}

func (pl *Pool) wait(w *Waiter, p *peer) {
	now := pl.clock.Now
	if w.Deadline == 0 {
		w.Deadline = now + cmp.Or(pl.cfg.CheckoutTimeout, never-now)
	}
	w.peer, w.timer.Value, w.place.Waiter = p, w, w
	pl.waiters++
	pl.stock.recallPeer(p)
	if w.forwarded {
		pl.forwarding.noteWait(now, p.class.fullTurn())
	}
	if w.Adoption || p.waiters.Len() == 0 {
		pl.peers.mark(p)
	}
	if w.Adoption {
		pl.clock.Arm(&w.timer, w.Deadline)
		pl.admission.queueAdoption(w)
		return
	}
	if w.Contact != nil {
		if name := w.Contact.Class; name != "" && (p.home == nil || p.home.name() != name) {
			p.home = pl.homeOf(w.Contact)
			pl.moveToClass(p, pl.classOf(p))
		}
		pl.supply(p, w.Contact)
		p.offered = w.Contact
	}
	if !w.isInner() {
		p.class.noteAsked(p)
	}
	p.nested = p.nested || w.Nested
	p.waiters.Push(&w.inList, w)
	pl.lineUp(w)
	p.history.noteWait(now)
	pl.noteWaiters(p)
}

// lineUp puts w at the back of its peer's lineup, and sets its timer.
func (pl *Pool) lineUp(w *Waiter) {
	at := w.lineUp(pl.clock.Now)
	if at >= w.Deadline {
		if at = pl.forecastTime(w); at == 0 {
			at, w.WantsForecast = pl.firstCheck(w.Deadline), false
		}
	}
	pl.clock.Arm(&w.timer, at)
}

// firstCheck returns when a new waiter is first looked at. Most are served long before
// their deadlines, so in a crowd those of one millisecond share a place in the btree.
func (pl *Pool) firstCheck(deadline time.Duration) time.Duration {
	switch {
	case pl.waiters <= manyWaiters || deadline == never:
		return deadline
	case deadline == pl.clock.Now+pl.cfg.CheckoutTimeout: // it repeats, but only within this tick
		return max(deadline.Truncate(time.Millisecond), 1)
	}
	return pl.clock.Coarse(deadline)
}

func (w *Waiter) expire(pl *Pool) {
	switch now := pl.clock.Now; {
	case now >= w.Deadline:
		pl.Cancel(w, ErrTimeout)
	case w.place.Due < w.Deadline: // it has outlived the estimate
		w.peer.lineup.Leave(&w.place)
		pl.lineUp(w)
		pl.peers.mark(w.peer)
	case w.WantsForecast:
		pl.forecast(w)
		fallthrough
	default:
		pl.clock.Arm(&w.timer, w.Deadline)
	}
}

// Cancel fails w with cause, unless it has been answered.
func (pl *Pool) Cancel(w *Waiter, cause error) {
	if !w.Waiting() {
		return
	}
	if !w.Adoption && cause != ErrTimeout && cause != context.DeadlineExceeded {
		w.noteCancelled(pl.clock.Now)
	}
	pl.fail(w, pl.stageOf(w), cause)
}

func (pl *Pool) fail(w *Waiter, stage Stage, cause error) {
	pl.answerFailure(w, w.peer, stage, cause)
	pl.dismiss(w)
}

// failWaiters fails the waiters that p has now, each in its own stage if the given one is
// StageNone. While some are left over, p does not dial.
func (pl *Pool) failWaiters(p *peer, stage Stage, cause error) {
	if p.waiters.Len() == 0 {
		return
	}
	pl.peers.mark(p)
	p.failing++
	now := pl.clock.Now
	pl.tasks.Start(func() bool {
		if w := p.waiters.First(); w != nil && w.arrived() <= now {
			pl.fail(w, cmp.Or(stage, pl.stageOf(w)), cause)
			return false
		}
		p.failing--
		pl.peers.mark(p)
		return true
	})
}

// dismiss takes w, which has its answer, out of every queue.
func (pl *Pool) dismiss(w *Waiter) {
	if w.Adoption {
		pl.dismissAdoption(w)
		pl.peers.mark(w.peer)
	} else {
		w.peer.lineup.Leave(&w.place)
	}
	w.inList.Unlink()
	pl.clock.Stop(&w.timer)
	pl.noteWaiters(w.peer)
	w.peer = nil
	pl.waiters--
}

// answerFailure tells w why it has failed. p is nil if the pool has no peer for it.
func (pl *Pool) answerFailure(w *Waiter, p *peer, stage Stage, cause error) {
	if cause == context.DeadlineExceeded {
		cause = ErrTimeout
	}
	f := pl.describeFailure(w, p, stage, cause)
	if !w.Adoption {
		if pl.report.failure(f, w.Within != nil); cause == ErrTimeout && p != nil {
			p.class.report.noteTimeout()
		}
	}
	pl.out.add(Action{Op: OpFail, Waiter: w, Failure: f})
}

func (pl *Pool) describeFailure(w *Waiter, p *peer, stage Stage, cause error) *Failure {
	f := pl.out.newFailure()
	*f = Failure{Peer: w.Peer, Stage: stage, Waited: pl.clock.Now - w.arrived(), Cause: cause, Counts: pl.counts()}
	if p != nil {
		f.Last, f.Class = p.series.lastErr, p.class.name()
	}
	if f.Last == nil && stage != StageNone {
		f.Last = pl.exhaustion.err
	}
	if cause == ErrTimeout && w.Waiting() && !w.Adoption {
		pl.explainTimeout(w, f)
	}
	return f
}
