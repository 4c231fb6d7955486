package databases

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/berth/berth/loop/sqlpool"
)

type countingConnector struct {
	driver.Connector
	logins atomic.Int32
}

func (c *countingConnector) Connect(ctx context.Context) (driver.Conn, error) {
	c.logins.Add(1)
	return c.Connector.Connect(ctx)
}

func TestRefusedLoginIsTheDriversOwnError(t *testing.T) {
	forEachBackend(t, 1, func(r rig) {
		good := r.open(1)
		for _, as := range []login{{"t0", "wrong", r.databaseOf("t0")}, {"t0", password, "missing"}} {
			c := &countingConnector{Connector: r.connectorFor(as)}
			db := sqlpool.OpenDB(r.loop, "t0", c)
			for range 3 {
				if err := db.Ping(); !r.isOwn(err) {
					r.Errorf("got %T: %v", err, err)
				}
				r.must(r.ask(good, 1, 0))
			}
			if r.must(db.Close()); c.logins.Load() != 3 {
				r.Errorf("3 calls made %d logins", c.logins.Load())
			}
		}
	})
}

func TestTransactionKeepsItsConnectionInAFullPool(t *testing.T) {
	forEachBackend(t, 3, func(r rig) {
		db := r.open(0)
		r.exec(db, "CREATE TABLE notes (n int)")
		defer r.exec(db, "DROP TABLE notes")
		for want, end := range []func(*sql.Tx) error{(*sql.Tx).Rollback, (*sql.Tx).Commit} {
			tx, err := db.BeginTx(r.Context(), &sql.TxOptions{Isolation: sql.LevelSerializable})
			r.must(err)
			_, err = tx.Exec("INSERT INTO notes VALUES (1)")
			r.must(err)
			for other := 1; other < 5; other++ {
				r.must(r.ask(r.open(other), other, 0))
			}
			r.must(end(tx))
			if n := r.count(db, "SELECT count(*) FROM notes"); n != want {
				r.Errorf("the table has %d rows, want %d", n, want)
			}
		}
	})
}

func (r rig) exec(db *sql.DB, query string) {
	r.Helper()
	_, err := db.Exec(query)
	r.must(err)
}

func TestStatementOutlivesEvictionAndIsFreed(t *testing.T) {
	forEachBackend(t, 1, func(r rig) {
		db, other := r.open(0), r.open(1)
		stmt, err := db.Prepare(r.who)
		r.must(err)
		for nonce := range 6 {
			if nonce%2 == 0 {
				r.must(r.ask(other, 1, nonce))
			}
			r.must(r.check(stmt.QueryRow(nonce), 0, nonce))
		}
		open := r.count(db, r.prepared)
		r.must(stmt.Close())
		r.must(db.Ping()) // a connection frees closed statements at the end of a call
		if left := r.count(db, r.prepared); open != 1 || left != 0 {
			r.Errorf("the server had %d statements, and %d after Close", open, left)
		}
	})
}

// lib/pq's COPY is a statement with state, whose Close matters.
func TestCopyThroughPQ(t *testing.T) {
	r := newRig(t, backends[1], 1)
	db := r.open(0)
	r.exec(db, "CREATE TEMP TABLE copied (n int)")
	for range 2 {
		tx, err := db.Begin()
		r.must(err)
		stmt, err := tx.Prepare("COPY copied (n) FROM STDIN")
		r.must(err)
		for n := range 50 {
			_, err = stmt.Exec(n)
			r.must(err)
		}
		r.must(errors.Join(stmt.Close(), tx.Commit()))
	}
	if n := r.count(db, "SELECT count(*) FROM copied"); n != 100 {
		t.Errorf("copied %d rows", n)
	}
}

func TestPgxsOwnArgumentsAndConnection(t *testing.T) {
	r := newRig(t, backends[0], 1)
	conn, err := r.open(0).Conn(t.Context())
	r.must(err)
	defer conn.Close()
	r.must(r.check(conn.QueryRowContext(t.Context(), "SELECT current_user, cardinality(@list::int[])", pgx.NamedArgs{"list": []int{4, 5}}), 0, 2))
	r.must(conn.Raw(func(raw any) error { return sqlpool.Unwrap(raw).(*stdlib.Conn).Conn().Ping(t.Context()) }))
}

// pgx ends a connection that timed out in the background.
func TestSlotIsHeldUntilPgxHasClosedItsSocket(t *testing.T) {
	r := newRig(t, backends[0], 1)
	cfg, err := pgx.ParseConfig(r.loginOf(0).url(r.server.Addr()))
	r.must(err)
	dial, dials, letCancel := cfg.DialFunc, 0, make(chan struct{})
	cfg.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if dials++; dials == 2 {
			<-letCancel
		}
		return dial(ctx, network, addr)
	}
	db, other := sqlpool.OpenDB(r.loop, "t0", stdlib.GetConnector(*cfg)), r.open(1)
	defer db.Close()
	if !r.timeOut(db) {
		t.Fatal("the query did not time out")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if err := other.PingContext(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("another tenant got %v while the socket was open", err)
	}
	close(letCancel)
	r.must(r.ask(other, 1, 0))
}
