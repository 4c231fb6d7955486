package main

import (
	"context"
	"net"
	"time"
)

// No run reaches these deadlines. They are there for what they cost.
const requestTimeout, callerTimeout = time.Minute, 24 * time.Hour

// newContext returns the kind of context that the flags ask for.
func (s settings) newContext(timeout time.Duration) (context.Context, context.CancelFunc) {
	switch {
	case s.Background:
		return context.Background(), func() {}
	case s.Cancellable:
		return context.WithCancel(context.Background())
	}
	return context.WithTimeout(context.Background(), timeout)
}

// withOwnContext gives each call of op a new context.
func (s settings) withOwnContext(op operation) operation {
	return func(c *caller) error {
		var cancel context.CancelFunc
		c.ctx, cancel = s.newContext(requestTimeout)
		defer cancel()
		return op(c)
	}
}

// applyDeadline makes ctx's deadline cover the I/O on conn, as a client library would.
func applyDeadline(ctx context.Context, conn net.Conn) error {
	if deadline, ok := ctx.Deadline(); ok {
		return conn.SetDeadline(deadline)
	}
	return nil
}
