package loop

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	// backlogsPerCourier shares a goroutine among channels, as each request may have its own.
	backlogsPerCourier = 64
	// A channel that nobody will ever read must not use memory for ever. It is given up once
	// nothing has been taken from it for abandonedAfter while over manyUncollected results wait
	// in all, or when maxBacklog wait for it alone.
	abandonedAfter  = time.Minute
	manyUncollected = 1 << 14
	maxBacklog      = 1 << 21
)

var errNotCollected = fmt.Errorf("%w: a connection was granted, but its Result was not taken from Reply in time", ErrTimeout)

// replies holds the results for which a Reply channel had no room.
type replies struct {
	backlogs map[chan<- Result]*backlog
	// newest is the courier that the next backlog joins.
	newest *courier
	// uncollected counts the results that wait. When it passes sweepAt, abandoned channels are looked for.
	uncollected, sweepAt int
	dropped              uint64
	checkoutTimeout      time.Duration
}

// A backlog is what waits for one channel, oldest first. Its courier is offering the first.
type backlog struct {
	reply   chan<- Result
	results []*uncollected
	courier *courier
	movedAt time.Duration
}

type courier struct {
	backlogs  []*backlog
	interrupt chan struct{}
}

type uncollected struct {
	Result
	// These are for a grant. overdue is why it is to go back, and unwatch ends the wait for that.
	overdue error
	unwatch func()
}

// sendResult answers raw, behind any earlier results for its channel.
func (r *reactor) sendResult(raw *rawRequest, result Result) {
	b := r.replies.backlogs[raw.reply]
	if b == nil {
		sent, closed := offerResult(raw.reply, result)
		if closed {
			r.dropResult(result)
		}
		if sent || closed {
			return
		}
		b = r.newBacklog(raw.reply)
	}
	if len(b.results) >= maxBacklog {
		r.dropResult(result)
		return
	}
	u := &uncollected{Result: result}
	if b.results = append(b.results, u); u.Conn != nil {
		r.watchGrant(b, u, raw)
	}
	if r.replies.uncollected++; r.replies.uncollected > max(r.replies.sweepAt, manyUncollected) {
		r.replies.sweepAt = 2 * r.replies.uncollected
		for _, other := range r.replies.backlogs {
			offer(other.courier.interrupt, struct{}{})
		}
	}
}

func (r *reactor) dropResult(result Result) {
	if r.replies.dropped++; result.Conn != nil {
		result.Conn.handle(r)
	}
}

func (r *reactor) newBacklog(reply chan<- Result) *backlog {
	co := r.replies.newest
	if co == nil || len(co.backlogs) == 0 || len(co.backlogs) == backlogsPerCourier {
		co = &courier{interrupt: make(chan struct{}, 1)}
		r.replies.newest = co
		r.startDelivery(co)
	}
	b := &backlog{reply: reply, courier: co, movedAt: r.now}
	if r.replies.backlogs == nil {
		r.replies.backlogs = map[chan<- Result]*backlog{}
	}
	r.replies.backlogs[reply], co.backlogs = b, append(co.backlogs, b)
	offer(co.interrupt, struct{}{})
	return b
}

// watchGrant has u's connection go back at raw's deadline, or when raw is cancelled.
func (r *reactor) watchGrant(b *backlog, u *uncollected, raw *rawRequest) {
	l, ctx := r.loop, cmp.Or(raw.ctx, context.Background())
	deadline := raw.Deadline
	if deadline == 0 && r.replies.checkoutTimeout > 0 {
		deadline = r.now + r.replies.checkoutTimeout
	}
	cancel := func() {}
	if deadline != 0 {
		ctx, cancel = context.WithTimeout(ctx, deadline-r.now)
	}
	stop := context.AfterFunc(ctx, func() {
		cause := contextError(ctx)
		if cause == context.DeadlineExceeded {
			cause = errNotCollected
		}
		l.tell(func(r *reactor) { r.grantOverdue(b, u, cause) })
	})
	u.unwatch = func() { stop(); cancel() }
}

func (r *reactor) grantOverdue(b *backlog, u *uncollected, cause error) {
	if u.overdue = cause; len(b.results) > 0 && b.results[0] == u {
		offer(b.courier.interrupt, struct{}{}) // it may be sending u at this moment
	} else {
		r.revoke(u)
	}
}

// revoke turns a grant that is overdue into a failure.
func (r *reactor) revoke(u *uncollected) {
	if u.Conn != nil && u.overdue != nil {
		u.unwatch()
		u.Conn.handle(r)
		u.Conn, u.Err = nil, refusal(u.Peer, u.overdue)
	}
}

// removeFirst takes b's first result off it.
func (r *reactor) removeFirst(b *backlog) {
	if u := b.results[0]; u.Conn != nil {
		u.unwatch()
		u.Conn = nil // so that a late grantOverdue does nothing
	}
	b.results[0], b.results, b.movedAt = nil, b.results[1:], r.now
	r.replies.uncollected--
	r.replies.sweepAt = min(r.replies.sweepAt, 2*r.replies.uncollected)
}

// startDelivery has co offer the first result of each of its backlogs, until one is taken.
func (r *reactor) startDelivery(co *courier) {
	d, sent := &delivery{}, -1
	for _, b := range co.backlogs {
		d.send(b.reply, b.results[0].Result)
	}
	d.orUntil(co.interrupt)
	patience, cancel := context.Background(), func() {}
	if r.stopped {
		patience, cancel = context.WithTimeout(r.sessionContext, lastCall)
		d.orUntil(patience.Done())
	} else {
		d.orUntil(r.loop.stopping)
	}
	r.spawn(helper{
		work: func() error { sent = d.wait(); return nil },
		then: func(failure) {
			defer cancel()
			if sent >= 0 {
				r.removeFirst(co.backlogs[sent])
			}
			giveUp := sent < 0 && patience.Err() != nil
			if co.backlogs = slices.DeleteFunc(co.backlogs, func(b *backlog) bool { return r.advance(b, giveUp) }); len(co.backlogs) > 0 {
				r.startDelivery(co)
			}
		},
	})
}

// advance sends as much of b as there is room for, and reports whether that was all.
func (r *reactor) advance(b *backlog, giveUp bool) (done bool) {
	giveUp = giveUp || r.replies.uncollected > manyUncollected && r.now-b.movedAt > abandonedAfter
	for n := 0; len(b.results) > 0; n++ {
		u := b.results[0]
		if r.stopped {
			u.overdue = ErrClosed
		}
		if r.revoke(u); n >= maxBatch && !giveUp {
			return false
		}
		switch sent, closed := offerResult(b.reply, u.Result); {
		case sent:
		case closed, giveUp:
			r.dropResult(u.Result)
		default:
			return false
		}
		r.removeFirst(b)
	}
	delete(r.replies.backlogs, b.reply)
	return true
}
