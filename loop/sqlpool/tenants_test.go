package sqlpool_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/sqlpool"
)

const brief = 30 * time.Millisecond

// wantNoSlot checks that err is from a checkout that found the pool full.
func wantNoSlot(t *testing.T, err error) {
	t.Helper()
	// On a loaded machine the deadline can pass before database/sql asks.
	if _, ok := errors.AsType[*loop.CheckoutError](err); !errors.Is(err, context.DeadlineExceeded) || !ok && err != context.DeadlineExceeded {
		t.Errorf("got %v, want a checkout's timeout", err)
	}
}

func TestManyTenantsShareFewSlots(t *testing.T) {
	const slots, tenants, callers = 4, 50, 16
	l := startLoop(t, slots)
	var sessions atomic.Int32
	var dbs []*sql.DB
	var stmts []*sql.Stmt
	for i := range tenants {
		f := &fakeDB{name: fmt.Sprint(i), before: func(_ context.Context, _ *fakeConn, call string) error {
			if call == "login" && sessions.Add(1) > slots {
				t.Error("a login passed the cap")
			} else if call == "goodbye" {
				sessions.Add(-1)
			}
			return nil
		}}
		db := f.openIn(t, l)
		db.SetMaxIdleConns(i % 4)
		db.SetMaxOpenConns(i % 3)
		stmt, err := db.Prepare("who")
		must(t, err)
		dbs, stmts = append(dbs, db), append(stmts, stmt)
	}
	var wg sync.WaitGroup
	for seed := range uint64(callers) {
		wg.Go(func() {
			zipf := rand.NewZipf(rand.New(rand.NewPCG(seed, 1)), 1.1, 1, tenants-1)
			for range 100 {
				i := zipf.Uint64()
				ask(t, dbs[i], fmt.Sprint(i))
				if name, _, err := answer(stmts[i].QueryRow()); name != fmt.Sprint(i) {
					t.Errorf("a statement of %d was answered by %q, %v", i, name, err)
				}
			}
		})
	}
	wg.Wait()
	for _, db := range dbs {
		must(t, db.Close())
	}
	eventually(t, "all have said goodbye", func() bool { return sessions.Load() == 0 })
}

func TestConnectionInUseIsNotEvicted(t *testing.T) {
	uses := map[string]func(*sql.DB) (func() error, error){
		"transaction": func(db *sql.DB) (func() error, error) { tx, err := db.Begin(); return tx.Commit, err },
		"Conn":        func(db *sql.DB) (func() error, error) { c, err := db.Conn(t.Context()); return c.Close, err },
		"rows":        func(db *sql.DB) (func() error, error) { r, err := db.Query("who"); return r.Close, err },
	}
	for name, use := range uses {
		t.Run(name, func(t *testing.T) {
			l, a := startLoop(t, 1), &fakeDB{name: "a"}
			b := (&fakeDB{name: "b"}).openIn(t, l)
			ask(t, b, "b")
			end, err := use(a.openIn(t, l))
			must(t, err)
			wantNoSlot(t, b.PingContext(within(t, brief)))
			_, err = b.Conn(within(t, brief))
			wantNoSlot(t, err)
			must(t, end())
			if ask(t, b, "b"); a.count("goodbye") != 1 {
				t.Errorf("the evicted connection saw %q", a.transcript())
			}
		})
	}
}

// A waiter that leaves just as its turn comes makes database/sql shelve a handle
// that nobody has used.
func TestWaitersThatGiveUpPinNoSlot(t *testing.T) {
	l := startLoop(t, 1)
	db := (&fakeDB{name: "a"}).openIn(t, l)
	db.SetMaxOpenConns(1)
	for i := range int64(50) {
		release := hold(t, db, 1)
		ctx, cancel := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		wg.Go(func() { db.PingContext(ctx) })
		eventually(t, "it waits", func() bool { return db.Stats().WaitCount > i })
		release()
		cancel()
		wg.Wait()
		eventually(t, "nothing is leased", func() bool { return db.Stats().InUse == 0 && stats(t, l).Leased == 0 })
	}
}

type passwordError struct{}

func (*passwordError) Error() string { return "wrong password" }

func TestRefusedLoginFailsOnlyItsTenant(t *testing.T) {
	const callers = 20
	l, refusal := startLoop(t, 2), &passwordError{}
	bad := &fakeDB{name: "bad", before: func(context.Context, *fakeConn, string) error { return refusal }}
	badDB, good := bad.openIn(t, l), (&fakeDB{name: "good"}).openIn(t, l)
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			if err := badDB.Ping(); err != error(refusal) {
				t.Errorf("got %#v, want the driver's own error", err)
			}
			ask(t, good, "good")
		})
	}
	if wg.Wait(); bad.logins.Load() > callers {
		t.Errorf("%d calls made %d logins", callers, bad.logins.Load())
	}
}

func TestMinimumDoesNotRepeatARefusedLogin(t *testing.T) {
	t.Parallel()
	l := startLoop(t, 5)
	must(t, l.SetPeer(t.Context(), "a", loop.PeerConfig{Min: 1}))
	var mended atomic.Bool
	f := &fakeDB{name: "a", before: func(context.Context, *fakeConn, string) error {
		if mended.Load() {
			return nil
		}
		return &passwordError{}
	}}
	db := f.openIn(t, l)
	db.Ping()
	eventually(t, "the loop has tried again", func() bool { return stats(t, l).DialFailures >= 3 })
	if n := f.logins.Load(); n != 1 {
		t.Errorf("one call made %d logins", n)
	}
	mended.Store(true)
	ask(t, db, "a")
}

// With one permit, the second tenant's login displaces the first's once that counts as stalled.
func TestRefusalOfADisplacedLoginIsNotAskedForAgain(t *testing.T) {
	t.Parallel()
	l, refusal := startLoop(t, 2), &passwordError{}
	slow, letGo := blockIn("login")
	block := slow.before
	slow.before = func(ctx context.Context, c *fakeConn, call string) error {
		block(ctx, c, call)
		return refusal
	}
	result := make(chan error)
	go func() { result <- slow.openIn(t, l).Ping() }()
	eventually(t, "it logs in", func() bool { return slow.count("login") == 1 })
	ask(t, (&fakeDB{name: "b"}).openIn(t, l), "b")
	letGo()
	if err := <-result; err != error(refusal) || slow.logins.Load() != 1 {
		t.Errorf("got %v after %d logins", err, slow.logins.Load())
	}
}

func TestLastTryGetsANewConnectionAfterARestart(t *testing.T) {
	const stale = 6
	f := &fakeDB{name: "a", before: func(_ context.Context, c *fakeConn, call string) error {
		if strings.HasPrefix(call, "query") && c.id <= stale {
			return driver.ErrBadConn
		}
		return nil
	}}
	db := f.openIn(t, startLoop(t, 10))
	hold(t, db, stale)()
	ask(t, db, "a")
}

func TestOneBadConnectionCostsNoOther(t *testing.T) {
	f := &fakeDB{name: "a"}
	db := f.openIn(t, startLoop(t, 10))
	hold(t, db, 3)()
	conn, err := db.Conn(t.Context())
	must(t, err)
	conn.Raw(func(any) error { return driver.ErrBadConn })
	if hold(t, db, 2)(); f.logins.Load() != 3 {
		t.Errorf("made %d logins, want 3", f.logins.Load())
	}
}

func TestDatabasesWithOneNameShareNothing(t *testing.T) {
	l := startLoop(t, 3)
	refusing := &fakeDB{before: func(context.Context, *fakeConn, string) error { return errRefusedArgument }}
	var wg sync.WaitGroup
	for _, f := range []*fakeDB{{name: "reader"}, {name: "writer"}, refusing} {
		db := sqlpool.OpenDB(l, "shop", f)
		wg.Go(func() {
			for range 100 {
				if f != refusing {
					ask(t, db, f.name)
				} else if err := db.Ping(); err != errRefusedArgument {
					t.Errorf("the refused login got %v", err)
				}
			}
			db.Close()
			eventually(t, "its connections are closed", func() bool { return f.open.Load() == 0 })
		})
	}
	wg.Wait()
}

func TestReopenedDatabaseKeepsItsName(t *testing.T) {
	l := startLoop(t, 3)
	for _, f := range []*fakeDB{{name: "old"}, {name: "new"}} {
		db := sqlpool.OpenDB(l, "shop", f)
		ask(t, db, f.name)
		if s, err := l.PeerStats(t.Context(), "shop"); err != nil || s.Idle != 1 {
			t.Errorf("%s: got %+v, %v", f.name, s, err)
		}
		must(t, db.Close())
	}
}

func TestPeerSettingsApplyToEachDatabaseOfThatName(t *testing.T) {
	l := startLoop(t, 5)
	must(t, l.SetPeer(t.Context(), "a", loop.PeerConfig{Max: 1}))
	dbs := []*sql.DB{(&fakeDB{name: "a"}).openIn(t, l), (&fakeDB{name: "a"}).openIn(t, l)}
	for _, db := range dbs {
		release := hold(t, db, 1)
		wantNoSlot(t, db.PingContext(within(t, brief)))
		release()
	}
	must(t, l.Clear(t.Context(), "a", loop.ClearOptions{Pause: true}))
	for _, db := range dbs {
		if err := db.Ping(); !errors.Is(err, loop.ErrPaused) {
			t.Errorf("got %v", err)
		}
	}
}

func TestMinimumIsKeptUntilTheDatabaseCloses(t *testing.T) {
	l, f := startLoop(t, 5), &fakeDB{name: "a"}
	must(t, l.SetPeer(t.Context(), "a", loop.PeerConfig{Min: 3}))
	db := f.openIn(t, l)
	ask(t, db, "a")
	eventually(t, "three are idle", func() bool { return stats(t, l).Idle == 3 })
	must(t, db.Close())
	eventually(t, "none is open", func() bool { return stats(t, l).Open == 0 })
	if s := stats(t, l); s.DialFailures != 0 || f.logins.Load() != 3 {
		t.Errorf("after %d logins the loop has %+v", f.logins.Load(), s)
	}
}

func TestLeakNamesTheCallersLine(t *testing.T) {
	events := make(chan loop.Event, 100)
	l := startLoop(t, 1, loop.WithEvents(events))
	cfg := loop.DefaultConfig()
	cfg.LeakAfter = brief
	must(t, l.Reconfigure(t.Context(), cfg))
	rows, err := (&fakeDB{name: "a"}).openIn(t, l).Query("who")
	must(t, err)
	defer rows.Close()
	for e := range events {
		if e.Type == loop.EventLeak {
			if !strings.Contains(e.Site, "tenants_test.go") {
				t.Errorf("the site is %s", e.Site)
			}
			return
		}
	}
}

func TestConfiguredAddressesAreRefusedByName(t *testing.T) {
	l, f := startLoop(t, 1), &fakeDB{name: "a"}
	must(t, l.SetPeer(t.Context(), "a", loop.PeerConfig{Addrs: []string{"127.0.0.1:1"}}))
	if err := f.openIn(t, l).Ping(); err == nil || !strings.Contains(err.Error(), "addrs") || f.logins.Load() != 0 {
		t.Errorf("got %v after %d logins", err, f.logins.Load())
	}
}

func TestConnReportsAFailedCheckoutOnce(t *testing.T) {
	const slots = 8
	l, refusal := startLoop(t, slots), &passwordError{}
	var refusing atomic.Bool
	f := &fakeDB{name: "a", before: func(_ context.Context, _ *fakeConn, call string) error {
		if call == "login" && refusing.Load() {
			return refusal
		}
		return nil
	}}
	db := f.openIn(t, l)
	hold(t, db, slots)()
	_, err := db.Prepare("who")
	must(t, err)

	release := hold(t, (&fakeDB{name: "b"}).openIn(t, l), slots)
	_, err = db.Conn(within(t, brief))
	wantNoSlot(t, err)
	if failures := stats(t, l).CheckoutFailures; failures > 1 {
		t.Errorf("one call counted as %d failed checkouts", failures)
	}
	release()

	refusing.Store(true)
	logins := f.logins.Load()
	if _, err := db.Conn(t.Context()); err != error(refusal) || f.logins.Load() != logins+1 {
		t.Errorf("got %v after %d logins, want the driver's error after one", err, f.logins.Load()-logins)
	}
	refusing.Store(false)
	ask(t, db, "a")
}

// After a failover the old primary still answers reads, which must not vouch for it.
func TestLastTryGetsANewConnectionThoughOldOnesStillRead(t *testing.T) {
	const old = 6
	var db *sql.DB
	f := &fakeDB{name: "a", before: func(_ context.Context, c *fakeConn, call string) error {
		if strings.HasPrefix(call, "exec") && c.id <= old {
			hold(t, db, 3)()
			return driver.ErrBadConn
		}
		return nil
	}}
	db = f.openIn(t, startLoop(t, 10))
	hold(t, db, old)()
	_, err := db.Exec("write")
	must(t, err)
}

func TestWarmConnectionIsResetBeforeItsFirstUse(t *testing.T) {
	const warm = 4
	l := startLoop(t, 10)
	must(t, l.SetPeer(t.Context(), "a", loop.PeerConfig{Min: warm}))
	var restarted atomic.Bool
	f := &fakeDB{name: "a", before: func(_ context.Context, c *fakeConn, call string) error {
		switch {
		case c == nil || c.id > warm || !restarted.Load():
			return nil
		case call == "reset":
			return driver.ErrBadConn
		}
		return io.ErrUnexpectedEOF
	}}
	db := f.openIn(t, l)
	ask(t, db, "a")
	eventually(t, "the minimum is idle", func() bool { return stats(t, l).Idle == warm })
	restarted.Store(true)
	for range 2 * warm {
		ask(t, db, "a")
	}
}

// pgx's OptionResetSession may read the tenant from that context.
func TestCallerHeldBackByMaxOpenConnsResetsWithItsOwnContext(t *testing.T) {
	type key struct{}
	f := &fakeDB{name: "a", before: func(ctx context.Context, _ *fakeConn, call string) error {
		if call == "reset" && ctx.Value(key{}) == nil {
			t.Error("the reset got another context")
		}
		return nil
	}}
	db := f.openIn(t, startLoop(t, 5))
	db.SetMaxOpenConns(1)
	release, done := hold(t, db, 1), make(chan error)
	go func() { done <- db.PingContext(context.WithValue(t.Context(), key{}, true)) }()
	eventually(t, "it waits", func() bool { return db.Stats().WaitCount == 1 })
	release()
	if must(t, <-done); f.count("reset") != 1 || f.logins.Load() != 1 {
		t.Errorf("the driver saw %q", f.transcript())
	}
}
