package databases

import (
	"context"
	"crypto/x509"
	"database/sql"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http/httptest"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// forEachRecipe runs test with each function of example_recipe_test.go.
func forEachRecipe(t *testing.T, test func(r rig, open func(*loop.Loop) *sql.DB)) {
	for _, recipe := range []struct {
		name string
		backend
		open func(l *loop.Loop, tenant, url string) (*sql.DB, error)
	}{{"pgx", backends[0], openPgx}, {"otelsql", backends[0], openTraced}, {"pq", backends[1], openPQ}, {"mysql", backends[2], openMySQL}} {
		t.Run(recipe.name, func(t *testing.T) {
			r := newRig(t, recipe.backend, 4)
			url := r.loginOf(0).url(r.server.Addr())
			if r.dialect == mariaDB {
				url = fmt.Sprintf("t0:%s@tcp(%s)/t0", password, r.server.Addr())
			}
			test(r, func(l *loop.Loop) *sql.DB {
				db, err := recipe.open(l, "t0", url)
				r.must(err)
				r.Cleanup(func() { db.Close() })
				return db
			})
		})
	}
}

func (r rig) openSlots() int {
	stats, err := r.loop.Stats(r.Context())
	r.must(err)
	return stats.Open
}

func TestRecipeMeetsTheGuard(t *testing.T) {
	forEachRecipe(t, func(r rig, open func(*loop.Loop) *sql.DB) {
		refusal := errors.New("not that address")
		guarded := startLoop(r.T, 4, loop.WithControl(func(context.Context, string, string, syscall.RawConn) error { return refusal }))
		if err := open(guarded).Ping(); !errors.Is(err, refusal) {
			r.Errorf("got %v", err)
		}
	})
}

func TestRecipeTakesOneSlotAndNoticesARestart(t *testing.T) {
	forEachRecipe(t, func(r rig, open func(*loop.Loop) *sql.DB) {
		db := open(r.loop)
		r.must(r.ask(db, 0, 1))
		if n := r.openSlots(); n != 1 {
			r.Errorf("one session takes %d slots", n)
		}
		r.must(r.server.Restart())
		for end := time.Now().Add(patience); r.openSlots() > 0; time.Sleep(time.Millisecond) {
			if time.Now().After(end) {
				r.Fatal("the dead connection keeps its slot")
			}
		}
		r.must(r.ask(db, 0, 2))
	})
}

// Each cancel request needs a slot, while the queries hold all that they can get.
func TestRecipeCancelsQueriesInAFullPool(t *testing.T) {
	forEachRecipe(t, func(r rig, open func(*loop.Loop) *sql.DB) {
		if r.dialect == mariaDB {
			return // its driver only hangs up
		}
		db, began := open(r.loop), time.Now()
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(r.Context(), 500*time.Millisecond)
				defer cancel()
				db.ExecContext(ctx, r.slow)
			})
		}
		wg.Wait()
		r.must(db.Close())
		// Without a slot, pgx's request waits for 5 s, and lib/pq's gives up after 10.
		if r.awaitNoSessions(); time.Since(began) > 5*time.Second {
			r.Errorf("the queries ran for %v", time.Since(began))
		}
	})
}

func TestRecipeKeepsTLS(t *testing.T) {
	r := newRig(t, backends[0], 4)
	r.turnOnTLS()
	url := fmt.Sprintf("postgres://t0:%s@%s/postgres?sslmode=require", password, r.server.Addr())
	for _, open := range []func(*loop.Loop, string, string) (*sql.DB, error){openPgx, openPQ} {
		db, err := open(r.loop, "t0", url)
		r.must(err)
		for range 2 {
			if r.count(db, "SELECT count(*) FROM pg_stat_ssl WHERE ssl AND pid = pg_backend_pid()") != 1 || r.openSlots() != 1 {
				t.Error("the session is not one TLS connection")
			}
		}
		r.must(db.Close())
	}
}

// turnOnTLS has PostgreSQL write httptest's certificate to its own folder, and restarts it.
func (r rig) turnOnTLS() {
	web := httptest.NewTLSServer(nil)
	web.Close()
	pair := web.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	r.must(err)
	for file, block := range map[string]*pem.Block{"server.crt": {Type: "CERTIFICATE", Bytes: pair.Certificate[0]}, "server.key": {Type: "PRIVATE KEY", Bytes: key}} {
		r.exec(r.monitor, fmt.Sprintf(`COPY (SELECT string_to_table('%s', E'\n')) TO PROGRAM 'umask 077; cat >%s'`, pem.EncodeToMemory(block), file))
	}
	r.exec(r.monitor, "ALTER SYSTEM SET ssl = on")
	r.must(r.server.Restart())
}
