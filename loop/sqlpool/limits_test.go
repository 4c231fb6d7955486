package sqlpool_test

import (
	"database/sql"
	"sync"
	"testing"
	"time"
)

var ageLimits = map[string]func(*sql.DB, time.Duration){
	"SetConnMaxLifetime": (*sql.DB).SetConnMaxLifetime,
	"SetConnMaxIdleTime": (*sql.DB).SetConnMaxIdleTime,
}

func TestAgeLimitsCloseIdleConnections(t *testing.T) {
	for name, set := range ageLimits {
		t.Run(name, func(t *testing.T) {
			f := &fakeDB{name: "a"}
			db := f.openIn(t, startLoop(t, 5))
			release := hold(t, db, 1)
			set(db, brief)
			hold(t, db, 2)()
			release()
			eventually(t, "all are closed", func() bool { return f.open.Load() == 0 })
		})
	}
}

func TestAgeLimitsReachAConnectionThatIsAlreadyIdle(t *testing.T) {
	for name, set := range ageLimits {
		t.Run(name, func(t *testing.T) {
			db := (&fakeDB{name: "a"}).openIn(t, startLoop(t, 5))
			first := ask(t, db, "a")
			set(db, brief)
			if time.Sleep(2 * brief); ask(t, db, "a") == first {
				t.Error("the old connection answered")
			}
		})
	}
}

func TestLifetimeEndsAConnectionThatIsNeverIdle(t *testing.T) {
	db := (&fakeDB{name: "a"}).openIn(t, startLoop(t, 1))
	db.SetConnMaxLifetime(brief)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for end := time.Now().Add(patience); ask(t, db, "a") < 3; {
				if time.Now().After(end) {
					t.Error("the connection was not replaced")
					return
				}
			}
		})
	}
	wg.Wait()
}

func TestMaxIdleConnsLimitsIdleConnections(t *testing.T) {
	l, f := startLoop(t, 10), &fakeDB{name: "a"}
	db := f.openIn(t, l)
	if hold(t, db, 6)(); stats(t, l).Idle != 6 {
		t.Errorf("with no setting, got %+v", stats(t, l))
	}
	db.SetMaxIdleConns(3)
	ask(t, db, "a")
	eventually(t, "one call has left three", func() bool { return f.open.Load() == 3 })
	for range 2 {
		hold(t, db, 6)()
		eventually(t, "three are left", func() bool { return f.open.Load() == 3 && stats(t, l).Idle == 3 })
	}
}

func TestConnectionGoesToAWaiterWhateverMaxIdleConnsIs(t *testing.T) {
	l, f := startLoop(t, 1), &fakeDB{name: "a"}
	db := f.openIn(t, l)
	db.SetMaxIdleConns(0)
	release, answered := hold(t, db, 1), make(chan int64)
	go func() { answered <- ask(t, db, "a") }()
	eventually(t, "it waits", func() bool { return stats(t, l).Waiting == 1 })
	if release(); <-answered != 1 {
		t.Errorf("the driver saw %q", f.transcript())
	}
}

func TestMaxOpenConnsCountsAConnectionThatIsClosing(t *testing.T) {
	f, letGo := blockIn("goodbye")
	db := f.openIn(t, startLoop(t, 5))
	db.SetMaxOpenConns(1)
	db.SetMaxIdleConns(0)
	ask(t, db, "a")
	wantNoSlot(t, db.PingContext(within(t, brief)))
	letGo()
	ask(t, db, "a")
}
