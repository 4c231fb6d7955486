package sqlpool

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
	"testing"
	"time"
)

// A spy is a driver that keeps no connection, and says who connects and prepares.
type spy struct {
	driver.Connector
	driver.Conn
	callers chan string
}

type spyStmt struct{ driver.Stmt }

func (s spy) Connect(context.Context) (driver.Conn, error) {
	if calledBy(sqlOwnConnect) == "" {
		s.callers <- "the opener"
	}
	return s, nil
}

func (s spy) Prepare(string) (driver.Stmt, error) {
	s.callers <- calledBy(sqlNewStmt, sqlKnownStmt)
	return spyStmt{}, nil
}

func (spy) IsValid() bool                                  { return false }
func (spy) Close() error                                   { return nil }
func (spyStmt) Close() error                               { return nil }
func (spyStmt) NumInput() int                              { return 0 }
func (spyStmt) Exec([]driver.Value) (driver.Result, error) { return driver.ResultNoRows, nil }

func TestPrivatePartsOfDatabaseSQLAreAsExpected(t *testing.T) {
	callers := make(chan string, 10)
	db := sql.OpenDB(spy{callers: callers})
	defer db.Close()
	view, err := viewOf(db)
	if err != nil {
		t.Fatal(err)
	}
	wantLimits := func(want limits) {
		t.Helper()
		if got := view.limits(); got != want {
			t.Errorf("read %+v, want %+v", got, want)
		}
	}
	wantCaller := func(want string) {
		t.Helper()
		if len(callers) == 0 || <-callers != want {
			t.Errorf("the caller was not %q", want)
		}
	}
	wantLimits(limits{})

	stmt, _ := db.Prepare("text")
	wantCaller(sqlNewStmt)
	stmt.Exec()
	wantCaller(sqlKnownStmt)
	db.Exec("text")
	wantCaller("")
	if !view.isOpen(stmt) || !slices.Equal(view.openStmts("text"), []*sql.Stmt{stmt}) || view.openStmts("other") != nil {
		t.Error("the open statement was not found")
	}
	if stmt.Close(); view.isOpen(stmt) || view.openStmts("text") != nil {
		t.Error("the closed statement was found")
	}

	db.SetMaxIdleConns(0)
	wantLimits(limits{limitsIdle: true})
	db.SetMaxIdleConns(1)
	db.SetMaxOpenConns(1)
	db.SetConnMaxLifetime(time.Hour)
	db.SetConnMaxIdleTime(time.Minute)
	conn, _ := db.Conn(t.Context())
	go func() {
		for db.Stats().WaitCount == 0 {
			time.Sleep(time.Millisecond)
		}
		conn.Close()
	}()
	db.Ping()
	wantCaller("the opener")
	wantLimits(limits{maxOpen: 1, maxIdle: 1, limitsIdle: true, lifetime: time.Hour, idleTime: time.Minute, everWaited: true})
}
