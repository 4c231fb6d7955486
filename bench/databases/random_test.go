package databases

import (
	"bytes"
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mattn/go-sqlite3"
	"github.com/berth/berth/loop/sqlpool"
)

// An insert is one random call. It adds its id to a table, so the rows count how often
// it reached the server.
type insert struct {
	id, way string
	// timeout, if positive, may end it anywhere.
	timeout time.Duration
	err     error
}

var ways = []string{"call", "shared statement", "new statement", "Conn", "transaction", "statement in a transaction"}

// lostMark is in the id of each insert whose answers never arrive.
const lostMark = "answer-is-lost"

// randomInserts returns the same calls each time, with ids that begin with round.
func randomInserts(round string, withFaults bool) []insert {
	r, inserts := rand.New(rand.NewPCG(1, 2)), make([]insert, 120)
	for i := range inserts {
		in := &inserts[i]
		in.id, in.way = fmt.Sprint(round, " ", i), ways[r.IntN(len(ways))]
		if fault := r.IntN(8); fault == 0 && withFaults {
			in.id += lostMark
		} else if fault == 1 && withFaults {
			in.timeout = time.Duration(1 + r.IntN(int(3*time.Millisecond)))
		}
	}
	return inserts
}

// mayRepeat reports whether database/sql tries the insert again after ErrBadConn.
func (in *insert) mayRepeat() bool {
	return in.way != "Conn" && !strings.Contains(in.way, "transaction")
}

func (in *insert) run(db *sql.DB, shared *sql.Stmt, query string) (err error) {
	timeout := patience
	if in.timeout > 0 {
		timeout = in.timeout
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	switch in.way {
	case "call":
		_, err = db.ExecContext(ctx, query, in.id)
	case "shared statement":
		_, err = shared.ExecContext(ctx, in.id)
	case "new statement":
		var stmt *sql.Stmt
		if stmt, err = db.PrepareContext(ctx, query); err == nil {
			defer stmt.Close()
			_, err = stmt.ExecContext(ctx, in.id)
		}
	case "Conn":
		var conn *sql.Conn
		if conn, err = db.Conn(ctx); err == nil {
			defer conn.Close()
			_, err = conn.ExecContext(ctx, query, in.id)
		}
	default:
		var tx *sql.Tx
		if tx, err = db.BeginTx(ctx, nil); err != nil {
			return err
		}
		defer tx.Rollback()
		if in.way == "transaction" {
			_, err = tx.ExecContext(ctx, query, in.id)
		} else {
			_, err = tx.StmtContext(ctx, shared).ExecContext(ctx, in.id)
		}
		if err == nil {
			err = tx.Commit()
		}
	}
	return err
}

// play runs inserts from several goroutines, and calls midway, if set, once half have begun.
func play(t *testing.T, db *sql.DB, query string, inserts []insert, midway func()) []insert {
	shared, err := db.Prepare(query)
	if err != nil {
		t.Fatal(err)
	}
	defer shared.Close()
	var wg sync.WaitGroup
	var taken atomic.Int32
	for range 6 {
		wg.Go(func() {
			for i := int(taken.Add(1)) - 1; i < len(inserts); i = int(taken.Add(1)) - 1 {
				if i == len(inserts)/2 && midway != nil {
					midway()
				}
				inserts[i].err = inserts[i].run(db, shared, query)
			}
		})
	}
	wg.Wait()
	return inserts
}

// rowsByID counts the rows in the tables of all dbs together.
func rowsByID(t *testing.T, dbs ...*sql.DB) map[string]int {
	counts := map[string]int{}
	for _, db := range dbs {
		rows, err := db.Query("SELECT id FROM inserts")
		if err != nil {
			t.Fatal(err)
		}
		for id := ""; rows.Next() && rows.Scan(&id) == nil; {
			counts[id]++
		}
		if err := rows.Err(); err != nil {
			t.Fatal(err)
		}
	}
	return counts
}

// checkBounds checks what holds whatever happens: success means a row, and there is more
// than one only where database/sql repeats a call, which it does up to tries times.
func checkBounds(t *testing.T, inserts []insert, rows map[string]int, tries int) {
	t.Helper()
	for _, in := range inserts {
		if n := rows[in.id]; in.err == nil && n == 0 || n > tries || n > 1 && !in.mayRepeat() {
			t.Errorf("%+v made %d rows", in, n)
		}
	}
}

// checkSame compares the inserts whose fate does not depend on timing.
func checkSame(t *testing.T, pooled, plain []insert, rows map[string]int) {
	t.Helper()
	checkBounds(t, pooled, rows, 3)
	for i, got := range pooled {
		want := plain[i]
		if got.timeout == 0 && (rows[got.id] != rows[want.id] || (got.err == nil) != (want.err == nil)) {
			t.Errorf("%+v made %d rows, but with sql.OpenDB %+v made %d", got, rows[got.id], want, rows[want.id])
		}
	}
}

// A lossyConn breaks when the answer to an insert with lostMark has come.
type lossyConn struct {
	net.Conn
	losing atomic.Bool
}

func (c *lossyConn) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte(lostMark)) {
		c.losing.Store(true)
	}
	return c.Conn.Write(p)
}

func (c *lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.losing.Load() {
		return 0, io.EOF
	}
	return n, err
}

func lossy(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &lossyConn{Conn: conn}, nil
	}
}

// openPlain opens tenant 0 outside the loop, with a new table of inserts.
func (r rig) openPlain(dial dialFunc) *sql.DB {
	db := sql.OpenDB(r.connectorVia(dial, r.loginOf(0)))
	r.Cleanup(func() { db.Close() })
	db.SetMaxIdleConns(10)
	r.exec(db, "DROP TABLE IF EXISTS inserts")
	r.exec(db, "CREATE TABLE inserts (id varchar(99))")
	return db
}

func (r rig) openVia(dial dialFunc) *sql.DB {
	db := sqlpool.OpenDB(r.loop, "t0", r.connectorVia(dial, r.loginOf(0)))
	r.Cleanup(func() { db.Close() })
	return db
}

func TestRandomCallsReachTheServerAsOftenAsWithOpenDB(t *testing.T) {
	forEachBackend(t, 4, func(r rig) {
		plainDB := r.openPlain(lossy(plainDial))
		plain := play(r.T, plainDB, r.insert, randomInserts("plain", true), nil)
		pooled := play(r.T, r.openVia(lossy(r.loopDial())), r.insert, randomInserts("pooled", true), nil)
		checkSame(r.T, pooled, plain, rowsByID(r.T, r.openVia(r.loopDial())))
	})
}

func TestRandomCallsAcrossARestart(t *testing.T) {
	forEachBackend(t, 4, func(r rig) {
		r.openPlain(plainDial).Close()
		db := r.openVia(r.loopDial())
		var err error
		during := play(r.T, db, r.insert, randomInserts("during", false), func() { err = r.server.Restart() })
		r.must(err)
		after := play(r.T, db, r.insert, randomInserts("after", false), nil)
		rows := rowsByID(r.T, db)
		checkBounds(r.T, during, rows, 3)
		checkBounds(r.T, after, rows, 1)
		// As with sql.OpenDB, a driver may fail a call on each connection that it had.
		if n := failures(after, func(*insert) bool { return true }); n > 4 {
			r.Errorf("%d calls failed after the restart", n)
		}
	})
}

func failures(inserts []insert, counts func(*insert) bool) (n int) {
	for _, in := range inserts {
		if in.err != nil && counts(&in) {
			n++
		}
	}
	return n
}

// The old primary turns read-only and keeps its sessions, and its address moves to another server.
func TestRandomCallsAcrossAFailover(t *testing.T) {
	forEachBackend(t, 4, func(r rig) {
		if r.standby == nil {
			var err error
			r.standby, err = r.startWithTenants()
			r.must(err)
		}
		var moved atomic.Bool
		toStandby := func(ctx context.Context, network, _ string) (net.Conn, error) {
			return plainDial(ctx, network, r.standby.Addr())
		}
		oldPrimary, newPrimary := r.openPlain(plainDial), r.openPlain(toStandby)
		db := r.openVia(func(ctx context.Context, network, addr string) (net.Conn, error) {
			if moved.Load() {
				addr = r.standby.Addr()
			}
			return r.loop.DialContext(ctx, network, addr)
		})
		admin := func(queries []string) {
			for _, query := range queries {
				r.exec(r.monitor, query)
			}
		}
		before := play(r.T, db, r.insert, randomInserts("before", false), nil)
		moved.Store(true)
		admin(r.readOnly)
		defer admin(r.writable)
		during := play(r.T, db, r.insert, randomInserts("during", false), nil)
		if r.dialect == mariaDB {
			// Its driver says ErrBadConn, and counts on database/sql's retries.
			if n := failures(during, (*insert).mayRepeat); n > 0 {
				r.Errorf("%d calls failed in spite of their retries", n)
			}
		} else {
			// Its drivers keep a read-only session, in any pool, until its lifetime is over.
			db.SetConnMaxLifetime(200 * time.Millisecond)
			time.Sleep(200 * time.Millisecond)
		}
		after := play(r.T, db, r.insert, randomInserts("after", false), nil)
		rows, onNew := rowsByID(r.T, oldPrimary, newPrimary), rowsByID(r.T, newPrimary)
		checkBounds(r.T, append(before, during...), rows, 1)
		for _, in := range after {
			if in.err != nil || onNew[in.id] != 1 {
				r.Errorf("%+v made %d rows on the new primary", in, onNew[in.id])
			}
		}
	})
}

// sqliteFile is a connector, which the driver does not have.
type sqliteFile string

func (f sqliteFile) Driver() driver.Driver                        { return &sqlite3.SQLiteDriver{} }
func (f sqliteFile) Connect(context.Context) (driver.Conn, error) { return f.Driver().Open(string(f)) }

func TestRandomCallsOnSQLite(t *testing.T) {
	const query = "INSERT INTO inserts VALUES (?)"
	file := sqliteFile(filepath.Join(t.TempDir(), "db") + "?_journal=WAL&_sync=OFF&_txlock=immediate&_busy_timeout=60000")
	plainDB, db := sql.OpenDB(file), sqlpool.OpenDB(startLoop(t, 3), "file", file)
	defer plainDB.Close()
	defer db.Close()
	if _, err := db.Exec("CREATE TABLE inserts (id text)"); err != nil {
		t.Fatal(err)
	}
	plain := play(t, plainDB, query, randomInserts("plain", true), nil)
	pooled := play(t, db, query, randomInserts("pooled", true), nil)
	checkSame(t, pooled, plain, rowsByID(t, db))
}

// The database lives in its one connection, so a second would find no table.
func TestSQLiteInMemoryKeepsItsOneConnection(t *testing.T) {
	db := sqlpool.OpenDB(startLoop(t, 3), "memory", sqliteFile(":memory:"))
	defer db.Close()
	db.SetMaxOpenConns(1)
	if _, err := db.Exec("CREATE TABLE inserts (id text)"); err != nil {
		t.Fatal(err)
	}
	inserts := play(t, db, "INSERT INTO inserts VALUES (?)", randomInserts("memory", false), nil)
	if rows := rowsByID(t, db); len(rows) != len(inserts) {
		t.Errorf("%d inserts made %d rows", len(inserts), len(rows))
	}
}
