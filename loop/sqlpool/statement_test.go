package sqlpool_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestStatementOutlivesEviction(t *testing.T) {
	l, f := startLoop(t, 1), &fakeDB{name: "a"}
	other := (&fakeDB{name: "b"}).openIn(t, l)
	stmt, err := f.openIn(t, l).Prepare("who")
	must(t, err)
	for round := range 3 {
		if ask(t, other, "b"); f.statements.Load() != 0 {
			t.Fatal("a statement was left open on an evicted connection")
		}
		for range 5 {
			if name, id, err := answer(stmt.QueryRow()); name != "a" || id != int64(round+2) {
				t.Fatalf("got %q, %d, %v", name, id, err)
			}
		}
	}
	if n := f.count("prepare"); n != 4 {
		t.Errorf("prepared %d times on 4 connections", n)
	}
}

func TestBusyStatementIsNotPreparedForEachQuery(t *testing.T) {
	const slots, callers = 3, 30
	f := &fakeDB{name: "a"}
	stmt, err := f.openIn(t, startLoop(t, slots)).Prepare("who")
	must(t, err)
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for range 50 {
				if _, err := stmt.Exec(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if open, made := f.statements.Load(), f.count("prepare"); open > slots || made > slots {
		t.Errorf("%d are open, of %d prepared", open, made)
	}
}

func TestClosedStatementIsFreedAtTheNextLease(t *testing.T) {
	f := &fakeDB{name: "a"}
	db := f.openIn(t, startLoop(t, 1))
	stmt, err := db.Prepare("who")
	must(t, err)
	must(t, stmt.Close())
	if ask(t, db, "a"); f.statements.Load() != 0 {
		t.Errorf("the driver saw %q", f.transcript())
	}
}

// The schema may have changed since the first was prepared.
func TestNewStatementIsPreparedAnew(t *testing.T) {
	f := &fakeDB{name: "a"}
	db := f.openIn(t, startLoop(t, 1))
	for range 2 {
		_, err := db.Prepare("who")
		must(t, err)
	}
	if f.count("prepare") != 2 {
		t.Errorf("the driver saw %q", f.transcript())
	}
}

func TestStatementReportsAFailedCheckoutAfterOneLogin(t *testing.T) {
	l := startLoop(t, 1)
	f := &fakeDB{name: "a"}
	f.before = func(_ context.Context, _ *fakeConn, call string) error {
		if call == "login" && f.logins.Load() == 2 {
			return errRefusedArgument
		}
		return nil
	}
	stmt, err := f.openIn(t, l).Prepare("get ?")
	must(t, err)
	release := hold(t, (&fakeDB{name: "b"}).openIn(t, l), 1)
	_, err = stmt.ExecContext(within(t, brief), point{})
	wantNoSlot(t, err)
	release()
	if _, err := stmt.Exec(point{}); err != errRefusedArgument || f.logins.Load() != 2 {
		t.Errorf("got %v after %d logins", err, f.logins.Load())
	}
	_, err = stmt.Exec(point{})
	must(t, err)
}

func TestEvictionSpendsNoRoundTripOnEachStatement(t *testing.T) {
	l := startLoop(t, 1)
	far := &fakeDB{name: "a", before: func(_ context.Context, _ *fakeConn, call string) error {
		if strings.HasPrefix(call, "unprepare") {
			time.Sleep(200 * time.Millisecond)
		}
		return nil
	}}
	db := far.openIn(t, l)
	for i := range 20 {
		_, err := db.Prepare(fmt.Sprint(i))
		must(t, err)
	}
	ask(t, (&fakeDB{name: "b"}).openIn(t, l), "b")
	if n := far.count("unprepare"); n > 1 || far.count("goodbye") != 1 {
		t.Errorf("the slot waited for %d round trips: %q", n, far.transcript())
	}
}

func TestNewStatementIsPreparedAnewOnEveryConnection(t *testing.T) {
	f := &fakeDB{name: "a"}
	db := f.openIn(t, startLoop(t, 2))
	for round := 1; round <= 2; round++ {
		stmt, err := db.Prepare("who")
		must(t, err)
		// Open rows keep their connection, so these use both.
		first, err := stmt.Query()
		must(t, err)
		second, err := stmt.Query()
		must(t, err)
		must(t, errors.Join(first.Close(), second.Close()))
		if f.count("prepare") != 2*round {
			t.Fatalf("the driver saw %q", f.transcript())
		}
	}
}

func TestOtherStatementsDoNotMakeOnePrepareAgain(t *testing.T) {
	f := &fakeDB{name: "a"}
	db := f.openIn(t, startLoop(t, 1))
	kept, err := db.Prepare("kept")
	must(t, err)
	for i := range 200 {
		passing, err := db.Prepare(fmt.Sprint(i))
		must(t, err)
		must(t, passing.Close())
		_, err = kept.Exec()
		must(t, err)
	}
	if made, open := f.count("prepare kept"), f.statements.Load(); made != 1 || open != 1 {
		t.Errorf("it was prepared %d times, and %d statements are open", made, open)
	}
}

func TestClosedStatementsAreFreedAFewAtATimeAfterTheCall(t *testing.T) {
	const statements = 20
	f := &fakeDB{name: "a", before: func(_ context.Context, _ *fakeConn, call string) error {
		if strings.HasPrefix(call, "unprepare") {
			time.Sleep(5 * time.Millisecond)
		}
		return nil
	}}
	db := f.openIn(t, startLoop(t, 1))
	var stmts []*sql.Stmt
	for i := range statements {
		stmt, err := db.Prepare(fmt.Sprint(i))
		must(t, err)
		stmts = append(stmts, stmt)
	}
	for _, stmt := range stmts {
		must(t, stmt.Close())
	}
	for left := int32(statements - 1); left >= 0; left-- {
		ask(t, db, "a")
		if calls := f.transcript(); f.statements.Load() != left || !strings.HasPrefix(calls[len(calls)-1], "unprepare") {
			t.Fatalf("want %d left, after %q", left, calls)
		}
	}
}

func TestStatementClosesWhileACallerWaits(t *testing.T) {
	l := startLoop(t, 1)
	db := (&fakeDB{name: "a"}).openIn(t, l)
	stmt, err := db.Prepare("who")
	must(t, err)
	for range 2 {
		tx, err := db.Begin()
		must(t, err)
		done := make(chan error)
		go func() { _, err := db.Exec("other"); done <- err }()
		eventually(t, "it waits", func() bool { return stats(t, l).Waiting == 1 })
		_, err = tx.Stmt(stmt).Exec()
		must(t, errors.Join(err, stmt.Close(), tx.Commit(), <-done))
		stmt, err = db.Prepare("who")
		must(t, err)
	}
}

func TestStatementOfAConnDoesNotTouchTheNextLease(t *testing.T) {
	f := &fakeDB{name: "a"}
	db := f.openIn(t, startLoop(t, 1))
	conn, err := db.Conn(t.Context())
	must(t, err)
	stmt, err := conn.PrepareContext(t.Context(), "who")
	must(t, errors.Join(err, conn.Close()))
	defer hold(t, db, 1)()
	before := len(f.transcript())
	if must(t, stmt.Close()); len(f.transcript()) != before || f.statements.Load() != 0 {
		t.Errorf("the driver saw %q", f.transcript())
	}
}

// pgx answers a prepare with the statement that it has for that text, planned for an older schema.
func TestClosedStatementIsFreedBeforeItsTextIsPreparedAgain(t *testing.T) {
	f := &fakeDB{name: "a"}
	f.before = func(_ context.Context, _ *fakeConn, call string) error {
		if strings.HasPrefix(call, "prepare") && f.statements.Load() != 0 {
			t.Errorf("the driver saw %q", f.transcript())
		}
		return nil
	}
	db := f.openIn(t, startLoop(t, 1))
	for range 2 {
		stmt, err := db.Prepare("skip")
		must(t, errors.Join(err, stmt.Close()))
	}
	_, err := db.Exec("skip")
	must(t, err)
}
