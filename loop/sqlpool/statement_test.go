package sqlpool_test

import (
	"context"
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
	const slots, callers = 3, 8
	f := &fakeDB{name: "a"}
	stmt, err := f.openIn(t, startLoop(t, slots)).Prepare("who")
	must(t, err)
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for range 200 {
				if _, err := stmt.Exec(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if open, made := f.statements.Load(), f.count("prepare"); open > slots || made > slots*callers {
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
