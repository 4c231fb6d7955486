package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/clock"
	"github.com/berth/berth/pool/internal/incidents"
)

// report counts what the pool does, and publishes its events. No decision reads it.
type report struct {
	detail          Detail
	totals          Totals
	incidents       incidents.Log[Stage]
	overloadedUntil time.Duration
	lastID          uint64
	walks           int

	clock *clock.Clock[expirer]
	out   *outbox
}

// An Incident is a failure or a leak, with its repeats.
type Incident = incidents.Incident[Stage]

// classReport is what is counted for each class.
type classReport struct {
	// byStage counts the waiting checkouts. lastLack is what its dial queue last lacked.
	byStage             [stageQueued + 1]int
	lastLack            Stage
	checkouts, timeouts uint64
}

func (r *classReport) noteGrants(n int) { r.checkouts += uint64(n) }
func (r *classReport) noteTimeout()     { r.timeouts++ }
func (r *classReport) noteLack(s Stage) { r.lastLack = s }

func (r *report) perCheckout() bool { return r.detail >= DetailCheckouts }

func (r *report) event(e Event) {
	e.At = r.clock.Now
	r.out.add(Action{Op: OpReport, Event: &e})
}

func (r *report) lifecycle(e Event) {
	if r.detail >= DetailLifecycle {
		r.event(e)
	}
}

func (c *Conn) event(t EventType) Event {
	return Event{Type: t, Peer: c.peer.name, ConnID: c.id, Punched: c.punched}
}

func (r *report) checkoutEvent(t EventType, c *Conn) {
	if r.perCheckout() {
		r.event(c.event(t))
	}
}

func (r *report) grant(c *Conn, stage Stage, waited time.Duration) {
	r.totals.Checkouts++
	if r.totals.noteWait(waited); r.perCheckout() {
		e := c.event(EventCheckedOut)
		e.Stage, e.Duration = stage, waited
		r.event(e)
	}
}

func (r *report) stockedGrants(n int) {
	r.totals.Checkouts += uint64(n)
	r.totals.waits[0] += uint64(n)
}

// failure reports f. One inside a Dial is only an event, as it is that try which fails or succeeds.
func (r *report) failure(f *Failure, inner bool) {
	if !inner {
		r.totals.noteWait(f.Waited)
		r.countFailure(f)
	}
	r.lifecycle(Event{Type: EventCheckoutFailed, Peer: f.Peer, Stage: f.Stage, Duration: f.Waited, Failure: f})
}

func (r *report) countFailure(f *Failure) {
	t := &r.totals
	t.CheckoutFailures++
	kind := incidents.Checkout
	if f.Cause == ErrTimeout {
		t.Timeouts++
		kind = incidents.Timeout
		t.timeouts[f.Stage]++
	}
	r.incidents.Add(Incident{Kind: kind, Peer: f.Peer, Class: f.Class, Stage: f.Stage, Err: f.Cause}, r.clock.Now)
	if f.Overloaded {
		t.OverloadTimeouts++
		r.overloadedUntil = r.clock.Now + overloadMemory
	}
}

// created gives c its ID. A connection that never gets this far has no events.
func (r *report) created(c *Conn) {
	r.lastID++
	if c.id = r.lastID; c.dialled() {
		r.totals.Dials++
	}
	r.lifecycle(c.event(EventConnCreated))
}

func (r *report) ready(c *Conn, t *try) {
	r.incidents.Connected(c.peer.name)
	e := c.event(EventConnReady)
	e.Duration = r.clock.Now - t.began
	r.lifecycle(e)
}

func (r *report) closed(c *Conn, reason Reason, err error) {
	if c.id == 0 {
		return
	}
	switch r.totals.closes[reason]++; {
	case !reason.isEviction():
	case c.punched:
		r.totals.EvictedPunched++
	default:
		r.totals.EvictedDirect++
	}
	if reason == ReasonIOError || reason == ReasonFailed && !c.dialled() {
		r.incident(c.peer, Incident{Kind: incidents.Broken, Err: err})
	}
	e := c.event(EventConnClosed)
	e.Reason, e.Err, e.Duration = reason, err, r.clock.Now-c.readyAt
	if c.try != nil {
		e.Stage, e.Duration = c.stage(), r.clock.Now-c.try.began
	}
	r.lifecycle(e)
}

func (r *report) dialFailed() { r.totals.DialFailures++ }

func (r *report) jobFailed(p *peer, f failure) {
	r.lifecycle(Event{Type: EventResolveFailed, Peer: p.name, Stage: f.stage, Duration: r.clock.Now - f.began, Err: f.err})
}

func (r *report) leak(l *Lease) {
	r.totals.Leaks++
	r.incident(l.conn.peer, Incident{Kind: incidents.Leak, Site: l.Site})
	e := l.conn.event(EventLeak)
	e.Duration, e.Site = r.clock.Now-l.since, l.Site
	r.lifecycle(e)
}

func (r *report) settings(p *peer) {
	if cfg := &p.class.cfg; r.detail >= DetailLifecycle {
		r.event(Event{Type: EventPeerSet, Peer: p.name, Paused: p.paused, Limits: &Limits{
			Min: p.settings.Min, Max: p.limit(), MaxConnecting: cfg.MaxConnecting,
			IdleTimeout: cfg.IdleTimeout, MaxLifetime: cfg.MaxLifetime, Pinned: p.settings.Pinned,
		}})
	}
}

func (r *report) pause(p *peer) {
	e := Event{Type: EventPeerResumed, Peer: p.name, Paused: p.paused}
	if p.paused {
		e.Type = EventPeerPaused
	}
	r.lifecycle(e)
}

// incident records i as p's.
func (r *report) incident(p *peer, i Incident) {
	i.Peer, i.Class = p.name, p.class.name()
	r.incidents.Add(i, r.clock.Now)
}

// uncountGrant takes back the count of a grant that its caller never saw.
func (r *report) uncountGrant(class *classReport) {
	r.totals.Checkouts--
	class.checkouts--
}
