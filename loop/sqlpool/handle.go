package sqlpool

import (
	"context"
	"database/sql/driver"
	"errors"
	"time"
)

// A handle is what database/sql takes for a connection. It lasts for one try of a
// call, or for one transaction or sql.Conn, and has one session all that time.
// database/sql calls it and its statements from one goroutine at a time.
type handle struct {
	connector *Connector
	limits    limits
	// session is nil only before the first call on a handle that Connect gave no lease.
	session *session
	// uncached holds the open statements that must end with the lease.
	uncached map[*statement]struct{}
	// ctx is that of the latest call.
	ctx context.Context
	// returned says that database/sql gave the handle back as a good one.
	returned bool
	// bad says that a call has returned ErrBadConn, and unfit that the session must not be reused.
	bad, unfit bool
}

// use returns the handle's session, and checks one out if it has none. database/sql may
// hold the handle's lock meanwhile. Nobody can be waiting for that, since only a
// statement leads other goroutines to a handle, and it has none yet.
func (h *handle) use(ctx context.Context) (_ *session, err error) {
	h.ctx = ctx
	if h.session == nil {
		h.session, err = h.connector.checkOut(ctx, h.limits)
	} else if h.session.closing.Load() {
		err = driver.ErrBadConn
	}
	return h.session, err
}

// call runs f on h's session, once, and notes what its error says about the session.
func call[T any](ctx context.Context, h *handle, f func(*session) (T, error)) (result T, _ error) {
	s, err := h.use(ctx)
	if err != nil {
		return result, err
	}
	var began time.Duration
	if ctx.Done() != nil {
		began = now()
	}
	switch result, err = f(s); {
	case err == nil:
	case ctx.Err() != nil:
		if errors.Is(err, ctx.Err()) {
			s.abandonedAfter = now() - began
		}
		if ctx.Err() == context.Canceled {
			s.lease.Cut()
		}
	case errors.Is(err, driver.ErrBadConn) && !h.bad && s.abandonedAfter == 0:
		h.bad = true
		h.connector.badConns.Add(1)
	}
	return result, err
}

// IsValid is database/sql's last call on a connection that it finds no fault with, and
// ends the lease. The answer makes database/sql close the handle and keep nothing.
func (h *handle) IsValid() bool {
	h.returned = true
	s := h.session
	if s == nil {
		return false
	}
	h.closeStatements()
	s.statements.endLease()
	reusable := !h.unfit && s.isValid()
	if reusable && s.statements.freeClosed(h.ctx) {
		reusable = s.isValid()
	}
	h.end(reusable, h.connector.db.limits())
	return false
}

// Close discards the session if IsValid has not come first. It must not use the dbView:
// by now a Stmt.Close may hold the DB's lock and be waiting for this handle's.
func (h *handle) Close() error {
	if h.session != nil {
		h.closeStatements()
		h.end(false, h.limits)
	}
	return nil
}

func (h *handle) end(reusable bool, lim limits) {
	h.session.end(reusable, lim)
	h.session, h.ctx = nil, nil // a sql.Stmt or a sql.Result may keep the handle in memory
}

// ResetSession is never called, as no handle is used twice. Without the method,
// database/sql would discard the connection of each cancelled transaction.
func (h *handle) ResetSession(context.Context) error { return nil }

func (h *handle) Ping(ctx context.Context) error {
	_, err := call(ctx, h, func(s *session) (_ struct{}, err error) {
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
	return call(ctx, h, func(s *session) (driver.Result, error) { return execConn(ctx, s.conn, query, args) })
}

func (h *handle) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return call(ctx, h, func(s *session) (driver.Rows, error) { return queryConn(ctx, s.conn, query, args) })
}

func (h *handle) Begin() (driver.Tx, error) {
	return h.BeginTx(context.Background(), driver.TxOptions{})
}

func (h *handle) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	tx, err := call(ctx, h, func(s *session) (driver.Tx, error) { return begin(ctx, s.conn, opts) })
	if err != nil {
		return nil, err
	}
	return &transaction{tx, h, ctx}, nil
}

type transaction struct {
	own    driver.Tx
	handle *handle
	ctx    context.Context
}

func (tx *transaction) Commit() error {
	if tx.handle.session.closing.Load() {
		return driver.ErrBadConn
	}
	return tx.own.Commit()
}

// Rollback applies a rule of database/sql's that the handle hides from it: after
// a cancelled transaction, only a driver that can both reset and validate its
// connection may keep it.
func (tx *transaction) Rollback() error {
	conn := tx.handle.session.conn
	_, resets := conn.(driver.SessionResetter)
	_, validates := conn.(driver.Validator)
	if tx.ctx.Err() != nil && !(resets && validates) {
		tx.handle.unfit = true
	}
	return tx.own.Rollback()
}
