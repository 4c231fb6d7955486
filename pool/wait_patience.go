package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/patience"
)

// Cut says that a lease on c, whose checkout waited that long, is about to be released
// because its caller has cancelled. l is the Lease that came with it.
func (pl *Pool) Cut(c *Conn, l *Lease, waited time.Duration) {
	if c.outcome = cutShort; waited == 0 || c.peer.dedicated {
		return
	}
	began, now := c.leasedAt, pl.clock.Now
	if l != nil {
		began = l.since
	}
	p, age := c.peer, waited+now-began
	p.history.noteLeaving(now + patience.Memory(age))
	p.class.patience.Cut(now, age, waited)
	if p.waiters.Len() == 0 {
		return
	}
	if p.patience == nil {
		p.patience = new(patience.Learner)
	}
	p.patience.Cut(now, age, waited)
}

// noteFinished learns from a lease that its caller saw through.
func (p *peer) noteFinished(waited time.Duration) {
	if p.class.patience.Finished(waited); p.patience != nil {
		p.patience.Finished(waited)
	}
}

// learner returns what is known of how long p's callers stay. What the class has learnt comes
// mostly from its busiest peer, so p uses its own samples once it has enough.
func (p *peer) learner(now time.Duration) *patience.Learner {
	if p.patience != nil && p.patience.Knows(now) {
		return p.patience
	}
	return &p.class.patience
}

// noteCancelled learns from w, which its caller has withdrawn.
func (w *Waiter) noteCancelled(now time.Duration) {
	p, age := w.peer, now-w.arrived()
	p.history.noteLeaving(now + patience.Memory(age))
	if p.patience != nil {
		p.patience.Left(now, age)
	}
	if !w.Dedicated && p.dials.Len() >= p.waiters.Len() {
		p.class.patience.Cut(now, age, age)
	} else {
		p.class.patience.Left(now, age)
	}
}

// lineUp puts w at the back of its peer's lineup, and returns when to look at it again. It is
// ordered by when it will probably leave, but fails only at its deadline. What is known of other
// peers' callers does not apply to a peer that has connections, and whose own callers stay.
func (w *Waiter) lineUp(now time.Duration) (review time.Duration) {
	p := w.peer
	w.place.Due, review = w.Deadline, w.Deadline
	if now < p.history.leavingUntil || p.count.established == 0 {
		w.place.Due, review = p.learner(now).Due(now, w.arrived(), w.Deadline)
	}
	p.lineup.Join(&w.place)
	return review
}
