package loop

import (
	"context"
	"fmt"
	"slices"

	"github.com/berth/berth/pool"
)

// maxFreeRequests is how many rawRequests are kept for reuse: enough for a full
// inbox, while the rest of a burst's memory is freed.
const maxFreeRequests = inboxSize

type requests struct {
	free         []*rawRequest
	cancelGroups map[<-chan struct{}]*cancelGroup
}

// A rawRequest is the waiter of a Request.
type rawRequest struct {
	waiter
	reply chan<- Result
	tag   any
	ctx   context.Context
	// The request is cancelGroup.members[index].
	cancelGroup *cancelGroup
	index       int
}

func (r *reactor) request(req *Request) {
	if req.Reply == nil {
		r.replies.dropped++
		return
	}
	raw := r.newRawRequest()
	raw.Peer, raw.contact, raw.NoWait = req.Peer, req.Contact, req.NoWait
	raw.reply, raw.tag, raw.ctx = req.Reply, req.Tag, req.Context
	raw.Deadline, raw.Nested = 0, false
	if !req.Deadline.IsZero() {
		raw.Deadline = r.loop.instant(req.Deadline)
	}
	if raw.ctx != nil {
		if err := r.applyContext(raw); err != nil {
			r.reply(raw, nil, refusal(req.Peer, err))
			return
		}
	}
	r.submit(raw)
}

func (r *reactor) submit(raw *rawRequest) {
	if r.stocked > 0 && (raw.Deadline == 0 || raw.Deadline > r.now) {
		if lease := r.loop.takeUnchecked(raw.Peer, raw.contact, 0); lease != nil {
			r.replyUnlessStray(raw, lease)
			return
		}
	}
	if err := r.prepare(&raw.waiter); err != nil {
		r.reply(raw, nil, refusal(raw.Peer, err))
	} else if r.checkOut(&raw.waiter) && raw.ctx != nil {
		r.joinCancelGroup(raw)
	}
}

func (raw *rawRequest) granted(r *reactor, lease *Conn) {
	if raw.bringsNoNews() {
		r.stock(lease.conn, &raw.waiter)
	}
	raw.applyHooks()
	r.replyUnlessStray(raw, lease)
}

func (raw *rawRequest) failed(r *reactor, f *pool.Failure) { r.reply(raw, nil, failureError(f)) }

func (r *reactor) newRawRequest() *rawRequest {
	if n := len(r.requests.free); n > 0 {
		raw := r.requests.free[n-1]
		r.requests.free = r.requests.free[:n-1]
		return raw
	}
	raw := &rawRequest{}
	raw.Data = raw
	return raw
}

// applyContext takes the deadline from raw's context. As the first use of that
// context, it recovers from one that holds a nil pointer. An overdue request still
// goes to the pool, which counts it and explains the timeout.
func (r *reactor) applyContext(raw *rawRequest) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("panic in the request's Context, a %T: %v", raw.ctx, v)
		}
	}()
	if ended := raw.ctx.Err(); ended != nil && ended != context.DeadlineExceeded {
		return contextError(raw.ctx)
	}
	if deadline, timed := raw.ctx.Deadline(); timed {
		if at := r.loop.instant(deadline); raw.Deadline == 0 || at < raw.Deadline {
			raw.Deadline = at
		}
	}
	raw.Nested = r.loop.resolver != nil && raw.ctx.Value(resolving{r.loop}) != nil
	return nil
}

// replyUnlessStray makes the check for stray bytes that a blocked caller makes for itself.
func (r *reactor) replyUnlessStray(raw *rawRequest, lease *Conn) {
	if !lease.mayHaveStray() {
		r.reply(raw, lease, nil)
		return
	}
	c := lease.conn
	stale := c.looksStale(r.now)
	if c.value == nil && !(stale && (r.connectionOf(c.pooled).wrapped || !c.socket.HasDescriptor())) {
		r.replyOrRetry(raw, lease, stale && c.socket.HasUnread())
		return
	}
	// Looking into a wrapper or a Value runs the user's code.
	r.leaveCancelGroup(raw)
	stray := true
	r.spawn(helper{
		work: func() error { stray = lease.hasStray(); return nil },
		then: func(failure) { r.replyOrRetry(raw, lease, stray) },
	})
}

func (r *reactor) replyOrRetry(raw *rawRequest, lease *Conn, stray bool) {
	if !stray {
		r.reply(raw, lease, nil)
		return
	}
	r.discardLease(lease)
	r.leaveCancelGroup(raw)
	r.submit(raw)
}

func (r *reactor) reply(raw *rawRequest, conn *Conn, err error) {
	if conn != nil && raw.ctx != nil && raw.ctx.Err() != nil {
		r.takeBack(conn, raw.cancelGroup != nil)
		conn, err = nil, refusal(raw.Peer, contextError(raw.ctx))
	}
	if conn != nil && conn.waited > 0 {
		conn.ctx = raw.ctx
	}
	r.sendResult(raw, Result{Conn: conn, Err: err, Peer: raw.Peer, Tag: raw.tag})
	r.leaveCancelGroup(raw)
	raw.contact, raw.Contact, raw.reply, raw.tag, raw.ctx = nil, nil, nil, nil, nil
	if len(r.requests.free) < maxFreeRequests {
		r.requests.free = append(r.requests.free, raw)
	}
}

// takeBack ends a lease whose caller has gone. The connection may go next to
// another of a group that has gone together, and so on through all of them. So
// in a group this is a task, which holds up no deadline.
func (r *reactor) takeBack(conn *Conn, inGroup bool) {
	if !inGroup {
		conn.handle(r)
		return
	}
	r.pool.Spread(func() bool {
		conn.handle(r)
		return true
	})
}

// A cancelGroup cancels the waiting raw requests that share one context.
type cancelGroup struct {
	ctx     context.Context
	stop    func() bool
	members []*rawRequest
}

func (r *reactor) joinCancelGroup(raw *rawRequest) {
	done := raw.ctx.Done()
	if done == nil {
		return
	}
	g := r.requests.cancelGroups[done]
	if g == nil {
		g = &cancelGroup{ctx: raw.ctx}
		g.stop = context.AfterFunc(raw.ctx, func() { r.loop.post(g) })
		r.requests.cancelGroups[done] = g
	}
	raw.cancelGroup, raw.index = g, len(g.members)
	g.members = append(g.members, raw)
}

func (r *reactor) leaveCancelGroup(raw *rawRequest) {
	g := raw.cancelGroup
	if g == nil {
		return
	}
	last := len(g.members) - 1
	g.members[raw.index] = g.members[last]
	g.members[raw.index].index = raw.index
	g.members, raw.cancelGroup = slices.Delete(g.members, last, last+1), nil
	if last == 0 {
		g.stop()
		delete(r.requests.cancelGroups, g.ctx.Done())
	}
}

func (g *cancelGroup) handle(r *reactor) {
	cause := contextError(g.ctx)
	r.pool.Spread(func() bool {
		// Its answer takes a member out of the group.
		if n := len(g.members); n > 0 {
			r.pool.Cancel(&g.members[n-1].Waiter, cause)
		}
		return len(g.members) == 0
	})
}
