package loop

import (
	"context"
	"slices"
)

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
	g := r.cancelGroups[done]
	if g == nil {
		g = &cancelGroup{ctx: raw.ctx}
		g.stop = context.AfterFunc(raw.ctx, func() { r.post(g) })
		r.cancelGroups[done] = g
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
		delete(r.cancelGroups, g.ctx.Done())
	}
}

func (g *cancelGroup) handle(r *reactor) {
	cause := contextError(g.ctx)
	r.startTask(func() bool {
		// Its answer takes a member out of the group.
		if n := len(g.members); n > 0 {
			r.pool.Cancel(&g.members[n-1].Waiter, cause)
		}
		return len(g.members) == 0
	})
}
