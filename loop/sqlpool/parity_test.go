package sqlpool_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/sqlpool"
)

var dresses = map[string]func(*fakeConn) driver.Conn{
	"bare":   func(c *fakeConn) driver.Conn { return c },
	"legacy": func(c *fakeConn) driver.Conn { return legacyConn{c} },
	"modern": func(c *fakeConn) driver.Conn { return modernConn{c} },
}

var argumentLists = [][]any{
	{}, {1}, {1, "two"}, {1, 2, 3}, {sql.Named("a", 1), 2}, {option{}, 1, option{}, 2}, {point{1, 2}, 1},
	{1, refused{}}, {sql.Named("a", refused{})}, {sql.NullInt64{Int64: 4, Valid: true}, (*sql.NullString)(nil)},
}

// A script uses a database, and tells see what it saw.
type script func(t *testing.T, db *sql.DB, f *fakeDB, see func(...any))

var scripts = map[string]script{
	"arguments": func(t *testing.T, db *sql.DB, _ *fakeDB, see func(...any)) {
		for _, args := range argumentLists {
			see(db.Exec("set ? ?", args...))
			see(db.Exec("skip ? ?", args...))
			see(answer(db.QueryRow("get ? ?", args...)))
		}
	},
	"statement": func(t *testing.T, db *sql.DB, _ *fakeDB, see func(...any)) {
		stmt, err := db.Prepare("get ? ?")
		must(t, err)
		for _, args := range argumentLists {
			see(stmt.Exec(args...))
			see(answer(stmt.QueryRow(args...)))
		}
		tx, err := db.Begin()
		must(t, err)
		see(tx.Stmt(stmt).Exec(1, 2))
		see(tx.Commit(), stmt.Close())
	},
	"transactions": func(t *testing.T, db *sql.DB, _ *fakeDB, see func(...any)) {
		for _, opts := range []*sql.TxOptions{nil, {ReadOnly: true}, {Isolation: sql.LevelSerializable}} {
			tx, err := db.BeginTx(t.Context(), opts)
			if see(err); err != nil {
				continue
			}
			for range 2 {
				stmt, err := tx.Prepare("copy")
				must(t, err)
				see(stmt.Exec())
			}
			see(tx.Rollback())
		}
	},
	"cancelled transaction": func(t *testing.T, db *sql.DB, _ *fakeDB, see func(...any)) {
		ctx, cancel := context.WithCancel(t.Context())
		_, err := db.BeginTx(ctx, nil)
		cancel()
		must(t, err)
		eventually(t, "it is rolled back", func() bool { return db.Stats().InUse == 0 })
		see(answer(db.QueryRow("who")))
	},
	"Conn and Raw": func(t *testing.T, db *sql.DB, _ *fakeDB, see func(...any)) {
		conn, err := db.Conn(t.Context())
		must(t, err)
		see(conn.PingContext(t.Context()))
		see(conn.Raw(func(raw any) error {
			see(fmt.Sprintf("%T", sqlpool.Unwrap(raw)))
			return nil
		}))
		see(conn.Raw(func(any) error { return driver.ErrBadConn }))
		see(conn.PingContext(t.Context()))
		see(answer(db.QueryRow("who")))
	},
	"column types": func(t *testing.T, db *sql.DB, _ *fakeDB, see func(...any)) {
		rows, err := db.Query("who")
		must(t, err)
		types, err := rows.ColumnTypes()
		see(types[0].DatabaseTypeName(), err, rows.Close())
	},
	"lost answers": func(t *testing.T, db *sql.DB, f *fakeDB, see func(...any)) {
		failing("exec", driver.ErrBadConn)(t, db, f, see)
		see(db.Exec("insert"))
		conn, err := db.Conn(t.Context())
		must(t, err)
		see(conn.ExecContext(t.Context(), "insert on a Conn"))
		tx, err := db.Begin()
		must(t, err)
		see(tx.Exec("insert in a transaction"))
		see(tx.Rollback())
	},
	"one text in two statements": func(t *testing.T, db *sql.DB, _ *fakeDB, see func(...any)) {
		stmt, err := db.Prepare("skip")
		must(t, err)
		see(db.Exec("skip"))
		tx, err := db.Begin()
		must(t, err)
		own, err := tx.Prepare("skip")
		must(t, err)
		see(own.Exec())
		see(tx.Stmt(stmt).Exec())
		see(tx.Commit())
		see(stmt.Exec())
	},
	"no idle connections": setting(func(db *sql.DB) { db.SetMaxIdleConns(0) }),
	"one connection":      setting(func(db *sql.DB) { db.SetMaxOpenConns(1) }),
	"short lifetime":      setting(func(db *sql.DB) { db.SetConnMaxLifetime(time.Nanosecond) }),
	"long lifetime":       setting(func(db *sql.DB) { db.SetConnMaxLifetime(time.Hour); db.SetConnMaxIdleTime(time.Hour) }),
	"bad ping": func(t *testing.T, db *sql.DB, f *fakeDB, see func(...any)) {
		failing("ping", driver.ErrBadConn)(t, db, f, see)
		see(db.Ping())
	},
	"bad query":    failing("query", driver.ErrBadConn),
	"bad reset":    failing("reset", driver.ErrBadConn),
	"bad login":    failing("login", driver.ErrBadConn),
	"failed query": failing("query", errRefusedArgument),
	"failed reset": failing("reset", errRefusedArgument),
	"failed login": failing("login", errRefusedArgument),
	"invalid connection": func(t *testing.T, db *sql.DB, f *fakeDB, see func(...any)) {
		f.before = func(_ context.Context, c *fakeConn, _ string) error {
			if c != nil {
				c.invalid = true
			}
			return nil
		}
		see(answer(db.QueryRow("who")))
		see(answer(db.QueryRow("who")))
	},
}

// setting changes a setting of a database that is in use.
func setting(set func(*sql.DB)) script {
	return func(t *testing.T, db *sql.DB, _ *fakeDB, see func(...any)) {
		release := hold(t, db, 1)
		set(db)
		release()
		for range 3 {
			see(answer(db.QueryRow("who")))
		}
	}
}

func failing(prefix string, err error) script {
	return func(_ *testing.T, db *sql.DB, f *fakeDB, see func(...any)) {
		f.before = func(_ context.Context, _ *fakeConn, call string) error {
			if strings.HasPrefix(call, prefix) {
				return err
			}
			return nil
		}
		for range 3 {
			see(answer(db.QueryRow("who")))
		}
	}
}

func TestCallerAndDriverSeeWhatTheyWouldWithOpenDB(t *testing.T) {
	for dressName, dress := range dresses {
		for name, run := range scripts {
			t.Run(dressName+"/"+name, func(t *testing.T) {
				play := func(l *loop.Loop) string {
					f := &fakeDB{name: "a", dress: dress}
					db := f.openIn(t, l)
					var seen strings.Builder
					run(t, db, f, func(values ...any) {
						for _, v := range values {
							if result, ok := v.(sql.Result); ok {
								v, _ = result.RowsAffected()
							}
							fmt.Fprint(&seen, v, " ")
						}
						seen.WriteString("\n")
					})
					// The loop says goodbye in the background.
					if l != nil {
						eventually(t, "nothing is closing", func() bool { s := stats(t, l); return s.Open == s.Idle })
					}
					must(t, db.Close())
					return seen.String() + strings.Join(f.transcript(), "\n")
				}
				want := play(nil)
				// With one slot, a goodbye comes before the next login, as it does there.
				got := play(startLoop(t, 1))
				if got != want {
					t.Errorf("with sqlpool:\n%s\n\nwith sql.OpenDB:\n%s", got, want)
				}
			})
		}
	}
}

func TestUnwrapOfSomethingElseIsNil(t *testing.T) {
	if conn := sqlpool.Unwrap("text"); conn != nil {
		t.Errorf("got %v", conn)
	}
}
