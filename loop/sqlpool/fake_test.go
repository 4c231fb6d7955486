//lint:file-ignore SA1019 The fake driver has the deprecated interfaces too.

package sqlpool_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/sqlpool"
)

const patience = 20 * time.Second

var (
	must       = looptest.Check
	eventually = looptest.Until
	within     = looptest.Within
	stats      = looptest.Stats
)

func TestMain(m *testing.M) { looptest.Main(m) }

func startLoop(t *testing.T, slots int, opts ...loop.Option) *loop.Loop {
	cfg := looptest.Capped(slots)
	cfg.CheckoutTimeout = patience
	return looptest.Start(t, cfg, opts...)
}

// A fakeDB is a connector that writes down what its connections are asked to do.
// Every query answers with the database's name and the connection's number.
type fakeDB struct {
	name string
	// dress chooses which optional interfaces a connection has; the default is modern.
	dress func(*fakeConn) driver.Conn
	// before runs ahead of each call, and its error is the call's. conn is nil for a login.
	before func(ctx context.Context, conn *fakeConn, call string) error

	logins, open, statements atomic.Int32
	mu                       sync.Mutex
	calls                    []string
}

// openIn opens f in l, or in database/sql's own pool if l is nil.
func (f *fakeDB) openIn(t *testing.T, l *loop.Loop) (db *sql.DB) {
	if l == nil {
		db = sql.OpenDB(f)
	} else {
		db = sqlpool.OpenDB(l, f.name, f)
	}
	t.Cleanup(func() { db.Close() })
	return db
}

func (f *fakeDB) record(ctx context.Context, c *fakeConn, call string) error {
	f.mu.Lock()
	f.calls = append(f.calls, call)
	f.mu.Unlock()
	if c != nil {
		c.calls++ // unguarded, so that the race detector sees two users
		if c.closed {
			panic(call + " on a closed connection")
		}
	}
	if f.before != nil {
		return f.before(ctx, c, call)
	}
	return nil
}

func (f *fakeDB) transcript() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.calls)
}

func (f *fakeDB) count(prefix string) int {
	return len(slices.DeleteFunc(f.transcript(), func(call string) bool { return !strings.HasPrefix(call, prefix) }))
}

func (f *fakeDB) Driver() driver.Driver { return nil }
func (f *fakeDB) Close() error          { return f.record(context.Background(), nil, "shut connector") }

func (f *fakeDB) Connect(ctx context.Context) (driver.Conn, error) {
	c := &fakeConn{db: f, id: int64(f.logins.Add(1))}
	if err := f.record(ctx, nil, "login"); err != nil {
		return nil, err
	}
	f.open.Add(1)
	if f.dress == nil {
		return modernConn{c}, nil
	}
	return f.dress(c), nil
}

// A fakeConn has only what driver.Conn demands.
type fakeConn struct {
	db              *fakeDB
	id              int64
	calls           int
	invalid, closed bool
}

func (c *fakeConn) do(ctx context.Context, format string, args ...any) error {
	return c.db.record(ctx, c, fmt.Sprintf(format, args...))
}

func (c *fakeConn) Close() error {
	defer c.db.open.Add(-1)
	err := c.do(context.Background(), "goodbye")
	c.closed = true
	return err
}

func (c *fakeConn) prepare(ctx context.Context, query string) (*fakeStmt, error) {
	if err := c.do(ctx, "prepare %s", query); err != nil {
		return nil, err
	}
	c.db.statements.Add(1)
	return &fakeStmt{c, query}, nil
}

func (c *fakeConn) Prepare(query string) (driver.Stmt, error) {
	return c.prepare(context.Background(), query)
}
func (c *fakeConn) Begin() (driver.Tx, error) { return c, c.do(context.Background(), "begin") }
func (c *fakeConn) Commit() error             { return c.do(context.Background(), "commit") }
func (c *fakeConn) Rollback() error           { return c.do(context.Background(), "rollback") }

type fakeStmt struct {
	conn  *fakeConn
	query string
}

func (s *fakeStmt) NumInput() int { return strings.Count(s.query, "?") }

func (s *fakeStmt) Close() error {
	s.conn.db.statements.Add(-1)
	return s.conn.do(context.Background(), "unprepare %s", s.query)
}

func (s *fakeStmt) Exec(args []driver.Value) (driver.Result, error) {
	return driver.RowsAffected(1), s.conn.do(context.Background(), "exec prepared %s %#v", s.query, args)
}

func (s *fakeStmt) Query(args []driver.Value) (driver.Rows, error) {
	return &fakeRows{conn: s.conn}, s.conn.do(context.Background(), "query prepared %s %#v", s.query, args)
}

type fakeRows struct {
	conn *fakeConn
	read bool
}

func (r *fakeRows) Columns() []string                     { return []string{"name", "id"} }
func (r *fakeRows) ColumnTypeDatabaseTypeName(int) string { return "FAKE" }
func (r *fakeRows) Close() error                          { return nil }

func (r *fakeRows) Next(dest []driver.Value) error {
	if r.read {
		return io.EOF
	}
	r.read, dest[0], dest[1] = true, r.conn.db.name, r.conn.id
	return nil
}

// A legacyConn has the deprecated optional interfaces.
type legacyConn struct{ *fakeConn }

func (c legacyConn) Exec(query string, args []driver.Value) (driver.Result, error) {
	return driver.RowsAffected(1), c.do(context.Background(), "exec %s %#v", query, args)
}

func (c legacyConn) Query(query string, args []driver.Value) (driver.Rows, error) {
	return &fakeRows{conn: c.fakeConn}, c.do(context.Background(), "query %s %#v", query, args)
}

func (c legacyConn) Prepare(query string) (driver.Stmt, error) {
	s, err := c.prepare(context.Background(), query)
	return legacyStmt{s}, err
}

type legacyStmt struct{ *fakeStmt }

func (legacyStmt) ColumnConverter(int) driver.ValueConverter { return driver.String }

// A modernConn has the present ones.
type modernConn struct{ *fakeConn }

// These arguments mean something to a modernConn or its statements.
type (
	option  struct{}
	point   struct{ x, y int }
	refused struct{}
)

var errRefusedArgument = errors.New("the driver refuses this argument")

func (c modernConn) CheckNamedValue(arg *driver.NamedValue) error {
	switch arg.Value.(type) {
	case option:
		return driver.ErrRemoveArgument
	case point:
		return nil
	case refused:
		return errRefusedArgument
	}
	return driver.ErrSkip
}

func (c modernConn) Ping(ctx context.Context) error         { return c.do(ctx, "ping") }
func (c modernConn) ResetSession(ctx context.Context) error { return c.do(ctx, "reset") }
func (c modernConn) IsValid() bool                          { return !c.invalid }

func (c modernConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	return c, c.do(ctx, "begin %+v", opts)
}

func (c modernConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if strings.HasPrefix(query, "skip") {
		return nil, driver.ErrSkip
	}
	return driver.RowsAffected(1), c.do(ctx, "exec %s %#v", query, args)
}

func (c modernConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return &fakeRows{conn: c.fakeConn}, c.do(ctx, "query %s %#v", query, args)
}

func (c modernConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	s, err := c.prepare(ctx, query)
	return modernStmt{s}, err
}

type modernStmt struct{ *fakeStmt }

func (s modernStmt) CheckNamedValue(arg *driver.NamedValue) error {
	if p, ok := arg.Value.(point); ok {
		arg.Value = fmt.Sprint(p)
		return nil
	}
	return modernConn{}.CheckNamedValue(arg)
}

func (s modernStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return driver.RowsAffected(1), s.conn.do(ctx, "exec prepared %s %#v", s.query, args)
}

func (s modernStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return &fakeRows{conn: s.conn}, s.conn.do(ctx, "query prepared %s %#v", s.query, args)
}

// answer returns who answered a query.
func answer(row *sql.Row) (name string, id int64, err error) {
	err = row.Scan(&name, &id)
	return name, id, err
}

// ask runs a query that must be answered by the database called want.
func ask(t *testing.T, db *sql.DB, want string) (id int64) {
	t.Helper()
	name, id, err := answer(db.QueryRowContext(within(t, patience), "who"))
	if err != nil || name != want {
		t.Errorf("a query for %s was answered by %q, %v", want, name, err)
	}
	return id
}

// hold leases n connections at once.
func hold(t *testing.T, db *sql.DB, n int) (release func()) {
	t.Helper()
	var conns []*sql.Conn
	for range n {
		conn, err := db.Conn(within(t, patience))
		must(t, err)
		conns = append(conns, conn)
	}
	return func() {
		for _, conn := range conns {
			conn.Close()
		}
	}
}
