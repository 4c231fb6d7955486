package loop

import (
	"context"
	"fmt"
	"time"
)

// Request is a checkout made through [Loop.Requests].
type Request struct {
	Peer string
	// Contact, if set, says how to reach Peer. Leave it unchanged until the
	// Result has come.
	Contact *Contact
	// Deadline and Context are optional. The earlier deadline counts; with none,
	// [Config.CheckoutTimeout] does. The reactor calls Context's methods, so they
	// must not block.
	Deadline time.Time
	Context  context.Context
	// NoWait asks for an idle connection, or else [ErrUnavailable].
	NoWait bool
	// Tag comes back in the Result.
	Tag any
	// Reply needs room for every Result that is owed to it. One that does not fit
	// is counted in [Stats.RepliesDropped], and its connection is taken back.
	Reply chan<- Result

	msg message
}

// Result answers a [Request]. Exactly one of Conn and Err is set, and Err is a
// [*CheckoutError].
type Result struct {
	Conn *Conn
	Err  error
	Tag  any
}

// Requests returns the reactor's inbox, through which one goroutine can keep any
// number of checkouts in flight. Never close it: the loop sends on it too, and
// would panic. Select on [Loop.Done] when sending and when waiting: no Result is
// sent after Done, and a request that is unanswered by then has failed with
// [ErrClosed].
func (l *Loop) Requests() chan<- Request { return l.inbox }

// spareRequests absorbs a full inbox without pinning a burst's memory.
const spareRequests = inboxSize

type requests struct {
	spare          []*rawRequest
	watchers       map[<-chan struct{}]*watcher
	repliesDropped uint64
}

type rawRequest struct {
	checkout
	reply chan<- Result
	tag   any
	ctx   context.Context
	// The request is watcher.members[index].
	watcher *watcher
	index   int
}

func (r *reactor) request(req *Request) {
	if req.Reply == nil {
		r.repliesDropped++
		return
	}
	raw := r.newRawRequest()
	raw.Peer, raw.contact, raw.NoWait = req.Peer, req.Contact, req.NoWait
	raw.reply, raw.tag, raw.ctx = req.Reply, req.Tag, req.Context
	raw.Deadline, raw.Nested = 0, false
	if !req.Deadline.IsZero() {
		raw.Deadline = r.instant(req.Deadline)
	}
	if raw.ctx != nil {
		if err := r.applyContext(raw); err != nil {
			r.reply(raw, nil, refusal(req.Peer, err))
			return
		}
	}
	raw.handle(r)
	if raw.Waiting() && raw.ctx != nil {
		r.watchContext(raw)
	}
}

func (r *reactor) newRawRequest() *rawRequest {
	if n := len(r.spare); n > 0 {
		raw := r.spare[n-1]
		r.spare = r.spare[:n-1]
		return raw
	}
	raw := &rawRequest{}
	raw.Data, raw.raw = &raw.checkout, raw
	return raw
}

// applyContext is the first use of raw's context, which may be a nil pointer. An
// overdue request still goes to the pool, to be counted and explained.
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
		if at := r.instant(deadline); raw.Deadline == 0 || at < raw.Deadline {
			raw.Deadline = at
		}
	}
	raw.Nested = r.resolver != nil && raw.ctx.Value(resolving{r.Loop}) != nil
	return nil
}

func (r *reactor) reply(raw *rawRequest, conn *Conn, err error) {
	if conn != nil && raw.ctx != nil && raw.ctx.Err() != nil {
		conn.handle(r)
		conn, err = nil, refusal(raw.Peer, contextError(raw.ctx))
	}
	if !offer(raw.reply, Result{conn, err, raw.tag}) {
		r.repliesDropped++
		if conn != nil {
			conn.handle(r)
		}
	}
	r.unwatchContext(raw)
	raw.contact, raw.Contact, raw.reply, raw.tag, raw.ctx = nil, nil, nil, nil, nil
	if len(r.spare) < spareRequests {
		r.spare = append(r.spare, raw)
	}
}
