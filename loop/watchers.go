package loop

import (
	"context"
	"slices"
)

// A watcher cancels the waiting raw requests that share one context.
type watcher struct {
	ctx     context.Context
	stop    func() bool
	members []*rawRequest
}

func (r *reactor) watchContext(raw *rawRequest) {
	done := raw.ctx.Done()
	if done == nil {
		return
	}
	w := r.watchers[done]
	if w == nil {
		w = &watcher{ctx: raw.ctx}
		w.stop = context.AfterFunc(raw.ctx, func() { r.post(w) })
		r.watchers[done] = w
	}
	raw.watcher, raw.index = w, len(w.members)
	w.members = append(w.members, raw)
}

func (r *reactor) unwatchContext(raw *rawRequest) {
	w := raw.watcher
	if w == nil {
		return
	}
	last := len(w.members) - 1
	w.members[raw.index] = w.members[last]
	w.members[raw.index].index = raw.index
	w.members, raw.watcher = slices.Delete(w.members, last, last+1), nil
	if last == 0 {
		w.stop()
		delete(r.watchers, w.ctx.Done())
	}
}

func (w *watcher) handle(r *reactor) {
	cause := contextError(w.ctx)
	for _, raw := range w.members {
		r.pool.Cancel(&raw.Waiter, cause)
	}
}
