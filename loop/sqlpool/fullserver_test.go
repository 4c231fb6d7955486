package sqlpool_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/berth/berth/loop"
)

// serverWithRoom returns a fakeDB's before for a server that refuses further sessions with text.
func serverWithRoom(room int32, text string) func(context.Context, *fakeConn, string) error {
	var sessions atomic.Int32
	return func(_ context.Context, _ *fakeConn, call string) error {
		if call == "goodbye" {
			sessions.Add(-1)
		} else if call == "login" && sessions.Add(1) > room {
			sessions.Add(-1)
			return errors.New(text)
		}
		return nil
	}
}

func TestIdleSessionsMakeRoomOnAFullServer(t *testing.T) {
	const room = 5
	for text, makesRoom := range map[string]bool{
		"Error 1040: Too many connections":                           true,
		"FATAL: sorry, too many clients already (SQLSTATE 53300)":    true,
		`FATAL: too many connections for role "b" (SQLSTATE 53300)`:  false,
		"pq: zu viele Verbindungen (53300)":                          true,
		"wrong password for tenant_53300":                            false,
		"read tcp 127.0.0.1:53300->127.0.0.1:5432: connection reset": false,
	} {
		t.Run(text, func(t *testing.T) {
			l, server := startLoop(t, 20), serverWithRoom(room, text)
			early := &fakeDB{name: "a", before: server}
			hold(t, early.openIn(t, l), room)()
			err := (&fakeDB{name: "b", before: server}).openIn(t, l).Ping()
			if closed := early.count("goodbye"); (err == nil) != makesRoom || (closed == 1) != makesRoom || closed > 1 {
				t.Errorf("got %v, and %d idle sessions were closed", err, closed)
			}
		})
	}
}

func TestFullServerCostsAPinnedPeerNothing(t *testing.T) {
	l, memory := startLoop(t, 20), &fakeDB{name: "memory"}
	must(t, l.SetPeer(t.Context(), "memory", loop.PeerConfig{Pinned: true}))
	db := memory.openIn(t, l)
	first := ask(t, db, "memory")
	err := (&fakeDB{name: "b", before: serverWithRoom(0, "too many connections")}).openIn(t, l).Ping()
	if err == nil || ask(t, db, "memory") != first {
		t.Errorf("got %v, and the pinned database saw %q", err, memory.transcript())
	}
}

func TestServerThatStaysFullCostsOthersFewSessions(t *testing.T) {
	l, other := startLoop(t, 40), &fakeDB{name: "a"}
	hold(t, other.openIn(t, l), 30)()
	db := (&fakeDB{name: "b", before: serverWithRoom(0, "too many connections")}).openIn(t, l)
	for range 5 {
		if err := db.Ping(); err == nil || !strings.Contains(err.Error(), "too many") {
			t.Fatalf("got %v", err)
		}
	}
	// One series closes 7. A loaded machine may take long enough for a second.
	if closed := other.count("goodbye"); closed > 14 {
		t.Errorf("%d sessions were closed", closed)
	}
}

func TestManyTenantsTakeTurnsOnAFullServer(t *testing.T) {
	const room, tenants, callers = 10, 40, 6
	l, server := startLoop(t, 10*room), serverWithRoom(room, "too many connections")
	var dbs []*sql.DB
	for i := range tenants {
		dbs = append(dbs, (&fakeDB{name: fmt.Sprint(i), before: server}).openIn(t, l))
	}
	var wg sync.WaitGroup
	for seed := range uint64(callers) {
		wg.Go(func() {
			r := rand.New(rand.NewPCG(seed, 0))
			for range 50 {
				i := r.IntN(tenants)
				ask(t, dbs[i], fmt.Sprint(i))
			}
		})
	}
	wg.Wait()
}
