package sqlpool

import (
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"time"

	"github.com/berth/berth/loop"
)

// A handle is what database/sql takes for a connection. It has a session only
// while it is in use, and not the same one each time. database/sql calls it and
// its statements from one goroutine at a time.
//
// Connect or ResetSession begins a use. IsValid ends it; a Close without that
// means that the connection was bad.
type handle struct {
	tenant  *tenant
	session *session
	// failure is why the handle has no session. The next call reports it.
	failure error
	// spareTries is how often its first call may go on to another connection.
	spareTries int
	// statements counts those that are open. bound lists those that have one of
	// the driver's statements on session.
	statements int
	bound      []*statement
}

// use returns the handle's session, and checks one out if it has none.
func (h *handle) use(ctx context.Context) (_ *session, err error) {
	h.spareTries = 0
	switch {
	case h.failure != nil:
		err, h.failure = h.failure, nil
		return nil, err
	case h.session == nil:
		if h.session, err = h.tenant.checkOut(ctx); err != nil {
			return nil, err
		}
	case h.session.closing.Load():
		return nil, driver.ErrBadConn
	}
	if ctx.Done() != nil {
		h.session.called = time.Since(origin)
	}
	return h.session, nil
}

// sqlRetries is how often database/sql repeats a call that has met a bad connection.
const sqlRetries = 2

// call runs f on h's session. With spare tries, it replaces a reused connection that
// turns out bad, as database/sql would if ResetSession had not spent its retries.
func call[T any](ctx context.Context, h *handle, args []driver.NamedValue, f func(*session, []driver.NamedValue) (T, error)) (none T, _ error) {
	for spare := h.spareTries; ; spare-- {
		s, err := h.use(ctx)
		if err != nil {
			return none, err
		}
		if spare == 0 || !s.lease.Reused() {
			result, err := f(s, args)
			return result, s.note(ctx, err)
		}
		result, err := f(s, slices.Clone(args)) // they are converted in place
		if err == driver.ErrSkip {
			h.spareTries = spare // for the Prepare that follows
		}
		if !errors.Is(s.note(ctx, err), driver.ErrBadConn) {
			return result, err
		}
		h.Close()
	}
}

// ResetSession cannot report a failure: database/sql ignores any but ErrBadConn,
// for which it tries another handle and in the end Connect. So a checkout that
// has to wait is left to Connect, unless the handle must be kept. Its next call
// then reports the failure.
func (h *handle) ResetSession(ctx context.Context) error {
	if h.session == nil && h.statements == 0 {
		if h.session = h.tenant.tryCheckOut(ctx); h.session != nil {
			return nil
		}
		// A caller that SetMaxOpenConns has held back may be on its last try.
		if h.tenant.db.Stats().WaitCount == 0 {
			h.tenant.spendsRetries.Store(true)
			return driver.ErrBadConn
		}
	}
	_, h.failure = h.use(ctx)
	return nil
}

// IsValid releases the session. It has database/sql keep the handle for the sake of its
// statements, or if its next use will probably find a connection ready, as this one did.
func (h *handle) IsValid() (keep bool) {
	if s := h.detach(); s != nil {
		keep = s.lease.Stage() == loop.StageNone && !h.tenant.renamed.Load()
		s.release()
	}
	return keep || h.statements > 0
}

func (h *handle) Close() error {
	if s := h.detach(); s != nil {
		if s.lease.Reused() {
			h.tenant.era.Add(1)
		}
		s.discard()
	}
	return nil
}

// detach returns the session, if there is one, and leaves the driver's statements with it.
func (h *handle) detach() *session {
	s := h.session
	for _, st := range h.bound {
		s.statements.put(st.prepared)
		st.prepared = nil
	}
	clear(h.bound)
	h.session, h.failure, h.bound = nil, nil, h.bound[:0]
	return s
}

func (h *handle) Ping(ctx context.Context) error {
	_, err := call(ctx, h, nil, func(s *session, _ []driver.NamedValue) (_ struct{}, err error) {
		if pinger, ok := s.conn.(driver.Pinger); ok {
			err = pinger.Ping(ctx)
		}
		return struct{}{}, err
	})
	return err
}

// CheckNamedValue lets everything through to convertArgs, as the driver's
// connection may not be known yet.
func (h *handle) CheckNamedValue(*driver.NamedValue) error { return nil }

func (h *handle) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return call(ctx, h, args, func(s *session, args []driver.NamedValue) (driver.Result, error) {
		return execConn(ctx, s.conn, query, args)
	})
}

func (h *handle) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return call(ctx, h, args, func(s *session, args []driver.NamedValue) (driver.Rows, error) {
		return queryConn(ctx, s.conn, query, args)
	})
}

func (h *handle) Begin() (driver.Tx, error) {
	return h.BeginTx(context.Background(), driver.TxOptions{})
}

func (h *handle) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	tx, err := call(ctx, h, nil, func(s *session, _ []driver.NamedValue) (driver.Tx, error) {
		return begin(ctx, s.conn, opts)
	})
	if err != nil {
		return nil, err
	}
	return &transaction{tx, h.session, ctx}, nil
}

type transaction struct {
	own     driver.Tx
	session *session
	ctx     context.Context
}

func (tx *transaction) Commit() error {
	if tx.session.closing.Load() {
		return driver.ErrBadConn
	}
	return tx.own.Commit()
}

// Rollback applies a rule of database/sql's that the handle hides from it: after
// a cancelled transaction, only a driver that can both reset and validate its
// connection may keep it.
func (tx *transaction) Rollback() error {
	_, resets := tx.session.conn.(driver.SessionResetter)
	_, validates := tx.session.conn.(driver.Validator)
	if tx.ctx.Err() != nil && !(resets && validates) {
		tx.session.spoilt = true
	}
	return tx.own.Rollback()
}
