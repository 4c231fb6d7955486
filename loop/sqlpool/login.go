package sqlpool

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
)

// loginGrace is how long a login may go on once it is no longer wanted. One that
// finishes can say goodbye. Servers count one that is cut off as an abandoned
// session, and MySQL blocks a host that has too many.
const loginGrace = time.Second

// errDBClosed reads as the one that database/sql keeps to itself.
var errDBClosed = errors.New("sql: database is closed")

// A loginError carries the driver's error through the loop.
type loginError struct {
	// of is the self of the Connector that logged in.
	of    *atomic.Pointer[Connector]
	cause error
}

func (e *loginError) Error() string { return e.cause.Error() }
func (e *loginError) Unwrap() error { return e.cause }

// dialThrough returns the [loop.Contact.Dial] of the Connector in self.
func dialThrough(self *atomic.Pointer[Connector]) func(context.Context) (loop.Link, error) {
	return func(try context.Context) (loop.Link, error) {
		if c := self.Load(); c != nil {
			return c.login(try)
		}
		return loop.Link{}, loop.Permanent(&loginError{self, errDBClosed})
	}
}

func (c *Connector) login(try context.Context) (loop.Link, error) {
	c.dialled.Store(true)
	if _, ok := loop.ConfiguredContact(try); ok {
		err := fmt.Errorf("sqlpool: peer %.200q has addrs in its settings, but its connector chooses the server; remove addrs", c.name)
		return loop.Link{}, loop.Permanent(&loginError{c.self, err})
	}
	if c.memory.found.Load() {
		return loop.Link{}, loop.Permanent(&loginError{c.self, errInMemory})
	}
	if refusal := c.refusal.Load(); refusal != nil {
		return loop.Link{}, loop.Permanent(refusal)
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(try))
	defer cancel()
	cancelSoon := func() {
		sleep(ctx, loginGrace)
		cancel()
	}
	defer context.AfterFunc(try, cancelSoon)()
	defer context.AfterFunc(c.open, cancelSoon)()

	badConns := c.badConns.Load()
	conn, err := c.connectMakingRoom(ctx)
	if err == nil && livesInMemory(ctx, conn) {
		c.leaveLoop(conn)
		return loop.Link{}, loop.Permanent(&loginError{c.self, errInMemory})
	}
	if err != nil && (ctx.Err() != nil || saysDialWasCancelled(err) || try.Err() != nil && saysSocketBroke(err)) {
		return loop.Link{}, err // it was cut off, which says nothing about the next
	} else if err != nil {
		refusal := &loginError{c.self, err}
		c.refusal.Store(refusal)
		return loop.Link{}, loop.Permanent(refusal)
	}
	c.refusal.Store(nil)
	s := newSession(c, conn, badConns)
	return loop.Link{Session: s, Value: s, IdleTimeout: s.idleTimeout}, nil
}

// saysDialWasCancelled reports whether the loop ended a DialContext along with its try.
// That answer can arrive before the try's context has ended.
func saysDialWasCancelled(err error) bool {
	checkout, ok := errors.AsType[*loop.CheckoutError](err)
	return ok && errors.Is(checkout, context.Canceled)
}

// saysSocketBroke tells the server's answer from what a driver returns when the loop has
// closed a socket from DialContext under it. MySQL's driver hides that cause behind a text.
func saysSocketBroke(err error) bool {
	_, onSocket := errors.AsType[*net.OpError](err)
	return onSocket || errors.Is(err, net.ErrClosed) || errors.Is(err, driver.ErrBadConn) ||
		strings.Contains(err.Error(), "invalid connection")
}
