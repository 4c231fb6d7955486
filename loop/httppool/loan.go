package httppool

import (
	"context"
	"net/http/httptrace"
)

// A loan lets a dial use a waiting request's context values and trace. The pool
// keeps a contact's functions for later dials, so they must not hold on to the
// request: the channel holds its context only while it waits. A nil loan is empty.
type loan chan lent

type lent struct {
	values context.Context
	trace  *httptrace.ClientTrace
}

func newLoan(values context.Context, trace *httptrace.ClientTrace) loan {
	l := make(loan, 1)
	l <- lent{values, trace}
	return l
}

func (l loan) end() {
	<-l
	close(l)
}

// valuesIn adds the request's values to ctx.
func (l loan) valuesIn(ctx context.Context) context.Context {
	if l == nil {
		return ctx
	}
	held, open := <-l
	if !open {
		return ctx
	}
	l <- held
	return withValues{ctx, held.values}
}

// takeTrace gives the request's trace to the first try that asks.
func (l loan) takeTrace() *httptrace.ClientTrace {
	if l == nil {
		return noTrace
	}
	held, open := <-l
	if !open {
		return noTrace
	}
	l <- lent{held.values, noTrace}
	return held.trace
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
