package sqlpool_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/sqlpool"
)

// blockIn makes a kind of call ignore its context and wait until it is let go.
func blockIn(prefix string) (f *fakeDB, letGo func()) {
	gate := make(chan struct{})
	return &fakeDB{name: "a", before: func(_ context.Context, _ *fakeConn, call string) error {
		if strings.HasPrefix(call, prefix) {
			<-gate
		}
		return nil
	}}, func() { close(gate) }
}

func TestClosingTheDatabaseClosesItsConnections(t *testing.T) {
	l, f := startLoop(t, 5), &fakeDB{name: "a"}
	db := f.openIn(t, l)
	tx, err := db.Begin()
	must(t, err)
	hold(t, db, 3)()
	must(t, db.Close())
	eventually(t, "only the transaction's is open", func() bool { return f.open.Load() == 1 })
	must(t, tx.Commit())
	eventually(t, "none is open", func() bool { return f.open.Load() == 0 && stats(t, l).Open == 0 })
}

func TestClosingTheDatabaseEndsItsLogins(t *testing.T) {
	t.Parallel()
	f := &fakeDB{name: "a", before: func(ctx context.Context, _ *fakeConn, call string) error {
		if call == "login" {
			<-ctx.Done()
		}
		return ctx.Err()
	}}
	db := f.openIn(t, startLoop(t, 5))
	result := make(chan error)
	go func() { result <- db.Ping() }()
	eventually(t, "it logs in", func() bool { return f.count("login") == 1 })
	must(t, db.Close())
	if err := <-result; err == nil || !strings.Contains(err.Error(), "database is closed") {
		t.Errorf("got %v", err)
	}
}

func TestClosingTheDatabaseFailsCallsThatWaitForASlot(t *testing.T) {
	l := startLoop(t, 1)
	defer hold(t, (&fakeDB{name: "b"}).openIn(t, l), 1)()
	db := (&fakeDB{name: "a"}).openIn(t, l)
	result := make(chan error)
	go func() { result <- db.PingContext(within(t, 2*patience)) }()
	eventually(t, "it waits", func() bool { return stats(t, l).Waiting == 1 })
	must(t, db.Close())
	eventually(t, "it has left", func() bool { return stats(t, l).Waiting == 0 })
	if err, want := <-result, db.Ping(); err == nil || err.Error() != want.Error() {
		t.Errorf("got %v, want %v", err, want)
	}
}

func TestLoginThatIgnoresItsContextKeepsItsSlotButNotItsCaller(t *testing.T) {
	l := startLoop(t, 1)
	f, letGo := blockIn("login")
	a, b := f.openIn(t, l), (&fakeDB{name: "b"}).openIn(t, l)
	eventually(t, "it logs in", func() bool {
		wantNoSlot(t, a.PingContext(within(t, brief)))
		return f.count("login") == 1
	})
	wantNoSlot(t, b.PingContext(within(t, brief)))
	letGo()
	if ask(t, b, "b"); f.open.Load() != 0 {
		t.Error("the late connection is still open")
	}
}

func TestGoodbyeThatBlocksKeepsItsSlot(t *testing.T) {
	l := startLoop(t, 1)
	f, letGo := blockIn("goodbye")
	a, b := f.openIn(t, l), (&fakeDB{name: "b"}).openIn(t, l)
	ask(t, a, "a")
	wantNoSlot(t, b.PingContext(within(t, brief)))
	letGo()
	ask(t, b, "b")
}

func TestAbandonedQueriesDoNotPileUpOnTheServer(t *testing.T) {
	t.Parallel()
	var cancel context.CancelFunc
	l := startLoop(t, 1)
	f := &fakeDB{name: "a", before: func(_ context.Context, c *fakeConn, call string) error {
		if strings.HasPrefix(call, "exec") {
			time.Sleep(brief)
			cancel()
			c.invalid = true
			return context.Canceled
		}
		return nil
	}}
	a, b := f.openIn(t, l), (&fakeDB{name: "b"}).openIn(t, l)
	// The first is only counted. The second keeps its slot for a while.
	for range 2 {
		var ctx context.Context
		ctx, cancel = context.WithCancel(t.Context())
		_, err := a.ExecContext(ctx, "sleep")
		cancel()
		if err != context.Canceled {
			t.Fatalf("got %v", err)
		}
	}
	wantNoSlot(t, b.PingContext(within(t, brief)))
	ask(t, b, "b")
}

func TestInterruptWaitsForTheDriverAndFailsTheTransaction(t *testing.T) {
	l := startLoop(t, 1)
	f, letGo := blockIn("exec slow")
	db := f.openIn(t, l)
	tx, err := db.Begin()
	must(t, err)
	result := make(chan error)
	go func() {
		_, err := tx.Exec("slow")
		result <- err
	}()
	eventually(t, "it runs", func() bool { return f.count("exec slow") == 1 })
	must(t, l.Clear(t.Context(), "a", loop.ClearOptions{Interrupt: true}))
	letGo()
	must(t, <-result)
	eventually(t, "calls fail", func() bool {
		_, err := tx.Exec("next")
		return errors.Is(err, driver.ErrBadConn)
	})
	if err := tx.Commit(); err == nil || f.count("commit") != 0 {
		t.Errorf("the commit got %v", err)
	}
	if id := ask(t, db, "a"); id != 2 {
		t.Errorf("connection %d answered", id)
	}
}

func TestLoginThatIsNoLongerWantedFinishesAndSaysGoodbye(t *testing.T) {
	l := startLoop(t, 2)
	f := &fakeDB{name: "a"}
	f.before = func(ctx context.Context, _ *fakeConn, call string) error {
		if call == "login" && f.logins.Load() == 1 {
			if err := l.Clear(ctx, "a", loop.ClearOptions{Interrupt: true}); err != nil {
				return err
			}
			time.Sleep(brief)
		}
		return ctx.Err()
	}
	ask(t, f.openIn(t, l), "a")
	eventually(t, "the first has said goodbye", func() bool { return f.count("goodbye") == 1 })
}

func TestClosedDatabasesFreeTheirConnectors(t *testing.T) {
	l := startLoop(t, 2)
	var connectors []weak.Pointer[fakeDB]
	for i := range 30 {
		f := &fakeDB{}
		db := sqlpool.OpenDB(l, fmt.Sprint(i), f)
		for range 30 { // enough for the loop to stock the connection
			must(t, db.Ping())
		}
		must(t, db.Close())
		connectors = append(connectors, weak.Make(f))
	}
	// The reactor's buffers may still point at the last few connections.
	eventually(t, "they are collected", func() bool {
		runtime.GC()
		connectors = slices.DeleteFunc(connectors, func(p weak.Pointer[fakeDB]) bool { return p.Value() == nil })
		return len(connectors) <= 3
	})
}

func TestLoginWhoseSocketTheLoopClosedFailsNoCall(t *testing.T) {
	t.Parallel()
	server, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer server.Close()
	for name, report := range map[string]func(error) error{
		"cause shown":  func(err error) error { return fmt.Errorf("login: %w", err) },
		"cause hidden": func(error) error { return errors.New("invalid connection") },
	} {
		t.Run(name, func(t *testing.T) {
			l, f := startLoop(t, 1), &fakeDB{name: "a"}
			f.before = func(ctx context.Context, _ *fakeConn, call string) error {
				if call != "login" || f.logins.Load() > 1 {
					return nil
				}
				conn, err := l.DialContext(ctx, "tcp", server.Addr().String())
				if err != nil {
					return err
				}
				l.Clear(ctx, "a", loop.ClearOptions{Interrupt: true})
				_, err = conn.Read(make([]byte, 1))
				return report(err)
			}
			ask(t, f.openIn(t, l), "a")
		})
	}
}

func TestClosedDatabaseLeavesTheContactCacheButNotItsSettings(t *testing.T) {
	l := startLoop(t, 3)
	must(t, l.SetPeer(t.Context(), "limited", loop.PeerConfig{Max: 1}))
	var dbs []*sql.DB
	for _, name := range []string{"a", "a", "limited"} {
		db := (&fakeDB{name: name}).openIn(t, l)
		ask(t, db, name)
		dbs = append(dbs, db)
	}
	for _, db := range dbs {
		must(t, db.Close())
	}
	eventually(t, "only the configured peer is left", func() bool { return stats(t, l).Peers == 1 })
	db := (&fakeDB{name: "limited"}).openIn(t, l)
	defer hold(t, db, 1)()
	wantNoSlot(t, db.PingContext(within(t, brief)))
}

func TestLoginWhoseDialWasCancelledFailsNoCall(t *testing.T) {
	l, f := startLoop(t, 2), &fakeDB{name: "a"}
	f.before = func(ctx context.Context, _ *fakeConn, call string) (err error) {
		if call == "login" && f.logins.Load() == 1 {
			ctx, cancel := context.WithCancel(ctx)
			cancel()
			_, err = l.DialContext(ctx, "unix", t.TempDir()+"/socket")
		}
		return err
	}
	if id := ask(t, f.openIn(t, l), "a"); id != 2 {
		t.Errorf("login %d answered", id)
	}
}
