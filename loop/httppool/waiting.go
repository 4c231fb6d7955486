package httppool

import (
	"cmp"
	"context"
	"net/http/httptrace"
	"sync/atomic"
)

// A waitingRequest lets a dial use the context values and the trace of the request that
// caused it. The pool keeps a contact's functions for later dials, so they must let go
// of the request when its wait ends. A nil waitingRequest has nothing to give.
type waitingRequest struct {
	values atomic.Pointer[context.Context]
	trace  atomic.Pointer[httptrace.ClientTrace]
}

func newWaitingRequest(values context.Context, trace *httptrace.ClientTrace) *waitingRequest {
	w := new(waitingRequest)
	w.values.Store(&values)
	w.trace.Store(trace)
	return w
}

func (w *waitingRequest) end() {
	w.values.Store(nil)
	w.trace.Store(nil)
}

// valuesIn adds the request's values to ctx.
func (w *waitingRequest) valuesIn(ctx context.Context) context.Context {
	if w != nil {
		if values := w.values.Load(); values != nil {
			return withValues{ctx, *values}
		}
	}
	return ctx
}

// takeTrace gives the request's trace to the first try that asks.
func (w *waitingRequest) takeTrace() *httptrace.ClientTrace {
	if w == nil {
		return noTrace
	}
	return cmp.Or(w.trace.Swap(nil), noTrace)
}

type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any {
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.values.Value(key)
}
