package sqlpool

import (
	"context"
	"errors"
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
	tenant *tenant
	cause  error
}

func (e *loginError) Error() string { return e.cause.Error() }
func (e *loginError) Unwrap() error { return e.cause }

// login is the tenant's [loop.Contact.Dial].
func (t *tenant) login(try context.Context) (loop.Link, error) {
	t.dialled.Store(true)
	if t.closed() {
		return loop.Link{}, loop.Permanent(&loginError{t, errDBClosed})
	}
	if refusal := t.refusal.Load(); refusal != nil {
		return loop.Link{}, loop.Permanent(refusal)
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(try))
	defer cancel()
	cancelSoon := func() {
		sleep(ctx, loginGrace)
		cancel()
	}
	defer context.AfterFunc(try, cancelSoon)()
	defer context.AfterFunc(t.open, cancelSoon)()
	conn, err := t.connector.Connect(ctx)
	if err != nil && ctx.Err() != nil {
		return loop.Link{}, err // it was cut off, which says nothing about the next
	} else if err != nil {
		refusal := &loginError{t, err}
		t.refusal.Store(refusal)
		return loop.Link{}, loop.Permanent(refusal)
	}
	t.refusal.Store(nil)
	s := newSession(t, conn)
	return loop.Link{Session: s, Value: s}, nil
}
