package sqlpool_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"strings"
	"sync"
	"testing"

	"github.com/berth/berth/loop/sqlpool"
)

// A wrapper stands between database/sql and a connector, as a tracer's does.
type wrapper struct {
	driver.Connector
	hidesValidator bool
}

func (w wrapper) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := w.Connector.Connect(ctx)
	if err != nil || w.hidesValidator {
		return struct{ driver.Conn }{conn}, err
	}
	return struct {
		driver.Conn
		driver.Validator
	}{conn, conn.(driver.Validator)}, nil
}

func TestWrappedConnectorPoolsAndObeysItsDatabase(t *testing.T) {
	l, f := startLoop(t, 2), &fakeDB{name: "a"}
	c := sqlpool.NewConnector(l, "a", f)
	defer c.Close()
	db := sql.OpenDB(wrapper{Connector: c})
	defer db.Close()
	if must(t, c.Attach(db)); f.logins.Load() != 0 {
		t.Error("Attach logged in")
	}
	if first := ask(t, db, "a"); ask(t, db, "a") != first || stats(t, l).Leased != 0 {
		t.Errorf("the driver saw %q", f.transcript())
	}
	db.SetMaxIdleConns(0)
	if first := ask(t, db, "a"); ask(t, db, "a") == first {
		t.Error("SetMaxIdleConns was ignored")
	}
}

// A detour connects on a goroutine of its own, as a wrapper with a time limit may.
type detour struct{ driver.Connector }

func (d detour) Connect(ctx context.Context) (conn driver.Conn, err error) {
	var wg sync.WaitGroup
	wg.Go(func() { conn, err = d.Connector.Connect(ctx) })
	wg.Wait()
	return conn, err
}

func TestCallerThatLeavesPinsNoSlotThoughAWrapperHidesWhoConnects(t *testing.T) {
	l := startLoop(t, 1)
	f, letGo := blockIn("goodbye")
	c := sqlpool.NewConnector(l, "a", f)
	db := sql.OpenDB(detour{c})
	defer db.Close()
	must(t, c.Attach(db))
	db.SetMaxOpenConns(1)
	conn, err := db.Conn(t.Context())
	must(t, err)
	ctx, leave := context.WithCancel(t.Context())
	left := make(chan error)
	go func() { left <- db.PingContext(ctx) }()
	eventually(t, "database/sql holds it back", func() bool { return db.Stats().WaitCount == 1 })
	conn.Raw(func(any) error { return driver.ErrBadConn })
	eventually(t, "it waits for the slot", func() bool { return stats(t, l).Waiting == 1 })
	leave()
	<-left
	letGo()
	ask(t, (&fakeDB{name: "b"}).openIn(t, l), "b")
}

func TestConnectorSaysHowItWasMisused(t *testing.T) {
	l := startLoop(t, 1)
	wantError := func(err error, text string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want an error with %q", err, text)
		}
	}
	open := func(c driver.Connector) *sql.DB {
		db := sql.OpenDB(c)
		t.Cleanup(func() { db.Close() })
		return db
	}
	c := sqlpool.NewConnector(l, "a", &fakeDB{})
	db := open(c)
	wantError(db.Ping(), "Attach")
	must(t, c.Attach(db))
	wantError(c.Attach(db), "already attached")

	c = sqlpool.NewConnector(l, "b", &fakeDB{})
	wantError(c.Attach(db), "not opened on this Connector")
	db = open(wrapper{c, true})
	wantError(c.Attach(db), "Validator")
	_, err := db.Exec("set")
	wantError(err, "Validator")
}
