package sqlpool

import (
	"context"
	"database/sql/driver"
	"slices"
	"sync/atomic"
	"time"
)

// A statement is what database/sql takes for a prepared statement. It belongs to
// a handle, and so may run on any of the tenant's sessions.
type statement struct {
	handle *handle
	query  string
	made   time.Time
	// prepared is set from the statement's first use in a lease to the end of that lease.
	prepared *prepared
	// closed is read by whoever holds a session on which the statement once ran.
	closed atomic.Bool
}

// prepared is one of the driver's statements.
type prepared struct {
	own      driver.Stmt
	made     time.Time
	lastUser *statement
}

func (h *handle) Prepare(query string) (driver.Stmt, error) {
	return h.PrepareContext(context.Background(), query)
}

func (h *handle) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	st := &statement{handle: h, query: query, made: time.Now()}
	if _, err := call(ctx, h, nil, func(*session, []driver.NamedValue) (*session, error) { return st.bind(ctx) }); err != nil {
		return nil, err
	}
	h.statements++
	return st, nil
}

// bind makes sure that st is prepared on its handle's session, and returns that.
func (st *statement) bind(ctx context.Context) (*session, error) {
	s, err := st.handle.use(ctx)
	if err != nil || st.prepared != nil {
		return s, err
	}
	p := s.statements.take(st)
	if p == nil {
		own, err := prepare(ctx, s.conn, st.query)
		if err != nil {
			return nil, s.note(ctx, err)
		}
		p = &prepared{own: own, made: time.Now()}
	}
	p.lastUser, st.prepared = st, p
	st.handle.bound = append(st.handle.bound, st)
	return s, nil
}

// Close reaches only the session that is in hand. The others sweep their shelves.
func (st *statement) Close() error {
	if st.closed.Swap(true) {
		return nil
	}
	h, p := st.handle, st.prepared
	h.statements--
	if p == nil {
		return nil
	}
	st.prepared = nil
	h.bound = slices.DeleteFunc(h.bound, func(other *statement) bool { return other == st })
	return p.own.Close()
}

// NumInput and CheckNamedValue leave their checks to convertArgs, as the
// driver's statement may not exist yet.
func (st *statement) NumInput() int                            { return -1 }
func (st *statement) CheckNamedValue(*driver.NamedValue) error { return nil }

func (st *statement) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	s, err := st.bind(ctx)
	if err != nil {
		return nil, err
	}
	result, err := execStmt(ctx, s.conn, st.prepared.own, args)
	return result, s.note(ctx, err)
}

func (st *statement) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	s, err := st.bind(ctx)
	if err != nil {
		return nil, err
	}
	rows, err := queryStmt(ctx, s.conn, st.prepared.own, args)
	return rows, s.note(ctx, err)
}

func (st *statement) Exec(args []driver.Value) (driver.Result, error) {
	return st.ExecContext(context.Background(), numbered(args))
}

func (st *statement) Query(args []driver.Value) (driver.Rows, error) {
	return st.QueryContext(context.Background(), numbered(args))
}

// A statementShelf keeps a session's prepared statements between leases, one for
// each query. Errors in closing them have nobody to go to, as in database/sql.
type statementShelf map[string]*prepared

// take returns a statement that st may use, or nil. One that is older than st
// may have been planned for another schema.
func (shelf statementShelf) take(st *statement) *prepared {
	p := shelf[st.query]
	delete(shelf, st.query)
	if p != nil && !p.made.After(st.made) {
		_ = p.own.Close()
		return nil
	}
	return p
}

func (shelf statementShelf) put(p *prepared) {
	if twin := shelf[p.lastUser.query]; twin != nil {
		_ = twin.own.Close()
	}
	shelf[p.lastUser.query] = p
}

// sweepSample is how many live statements a sweep looks at, so that a lease
// costs no more for a program that has hundreds. A map's order is random, which
// gives each its turn.
const sweepSample = 8

// sweep closes statements whose last user has been closed.
func (shelf statementShelf) sweep() {
	live := 0
	for query, p := range shelf {
		if p.lastUser.closed.Load() {
			delete(shelf, query)
			_ = p.own.Close()
		} else if live++; live == sweepSample {
			return
		}
	}
}

// closeAllFor is how long a connection that is closing spends on its statements.
// An embedded database needs each closed, which is quick. With a server each may
// cost a round trip while somebody waits for the slot, and they end with the session.
const closeAllFor = 100 * time.Millisecond

func (shelf statementShelf) closeAll() {
	began := time.Now()
	for _, p := range shelf {
		if _ = p.own.Close(); time.Since(began) > closeAllFor {
			return
		}
	}
}
