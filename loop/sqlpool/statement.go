package sqlpool

import (
	"context"
	"database/sql/driver"
)

// A statement is what database/sql takes for a prepared statement. It lasts no longer
// than its handle.
type statement struct {
	handle *handle
	own    driver.Stmt
}

func (h *handle) Prepare(query string) (driver.Stmt, error) {
	return h.PrepareContext(context.Background(), query)
}

func (h *handle) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	purpose := calledBy(sqlNewStmt, sqlKnownStmt)
	return call(ctx, h, func(s *session) (driver.Stmt, error) {
		own, cached, err := s.statements.prepare(ctx, query, purpose)
		if err != nil {
			return nil, err
		}
		st := &statement{h, own}
		if !cached {
			if h.uncached == nil {
				h.uncached = map[*statement]struct{}{}
			}
			h.uncached[st] = struct{}{}
		}
		return st, nil
	})
}

func (st *statement) Close() error {
	if _, ok := st.handle.uncached[st]; !ok {
		return nil // the session's cache has it, or the lease is over
	}
	delete(st.handle.uncached, st)
	return st.own.Close()
}

// closeStatements closes what a sql.Conn has left open. Its caller may close that later,
// when the session is someone else's.
func (h *handle) closeStatements() {
	for st := range h.uncached {
		_ = st.Close()
	}
}

// NumInput and CheckNamedValue leave their checks to convertArgs.
func (st *statement) NumInput() int                            { return -1 }
func (st *statement) CheckNamedValue(*driver.NamedValue) error { return nil }

func (st *statement) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return call(ctx, st.handle, func(s *session) (driver.Result, error) { return execStmt(ctx, s.conn, st.own, args) })
}

func (st *statement) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return call(ctx, st.handle, func(s *session) (driver.Rows, error) { return queryStmt(ctx, s.conn, st.own, args) })
}

func (st *statement) Exec(args []driver.Value) (driver.Result, error) {
	return st.ExecContext(context.Background(), numbered(args))
}

func (st *statement) Query(args []driver.Value) (driver.Rows, error) {
	return st.QueryContext(context.Background(), numbered(args))
}
