package databases

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const slots, callers, perCaller = 40, 64, 16

func (r rig) openAll() (dbs []*sql.DB) {
	for tenant := range tenants {
		dbs = append(dbs, r.open(tenant))
	}
	return dbs
}

// load has each caller run op n times, for tenants drawn by Zipf's law.
func load(n int, op func(tenant, nonce int)) {
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() {
			zipf := rand.NewZipf(rand.New(rand.NewPCG(1, uint64(caller))), 1.1, 1, tenants-1)
			for i := range n {
				op(int(zipf.Uint64()), caller*n+i)
			}
		})
	}
	wg.Wait()
}

// watch samples a count of the server's until peak is called.
func (r rig) watch(query string) (peak func() int) {
	stop, result := make(chan struct{}), make(chan int)
	go func() {
		for most := 0; ; {
			var n int
			_ = r.monitor.QueryRow(query).Scan(&n) // it fails during a restart
			most = max(most, n)
			select {
			case <-stop:
				result <- most
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	}()
	return func() int {
		close(stop)
		return <-result
	}
}

// checkPeak allows each slot one old session that the server is still ending.
func (r rig) checkPeak(peak int) {
	r.Logf("the server showed at most %d sessions, on a cap of %d", peak, slots)
	if peak == 0 || peak > 2*slots {
		r.Fail()
	}
}

func TestFiveHundredTenantsOnFortySlots(t *testing.T) {
	forEachBackend(t, slots, func(r rig) {
		abandoned, dbs, peak := r.count(r.monitor, r.abandoned), r.openAll(), r.watch(r.sessions)
		load(perCaller, func(tenant, nonce int) {
			if nonce%2 == 1 && nonce/2 < tenants {
				tenant = nonce / 2 // so that none is left out
			}
			var err error
			if nonce%4 == 0 {
				err = r.askInTransaction(dbs[tenant], tenant, nonce)
			} else {
				err = r.ask(dbs[tenant], tenant, nonce)
			}
			if err != nil {
				r.Error(err)
			}
		})
		r.checkPeak(peak())
		for _, db := range dbs {
			r.must(db.Close())
		}
		r.awaitNoSessions()
		if n := r.count(r.monitor, r.abandoned) - abandoned; n != 0 {
			r.Errorf("%d sessions ended with no goodbye", n)
		}
	})
}

func (r rig) askInTransaction(db *sql.DB, tenant, nonce int) error {
	tx, err := db.BeginTx(r.Context(), nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	for range 2 {
		if err := r.check(tx.QueryRow(r.who, nonce), tenant, nonce); err != nil {
			return err
		}
	}
	return tx.Commit()
}

func TestTimeoutsAndARestartPileUpNoSessions(t *testing.T) {
	forEachBackend(t, slots, func(r rig) {
		dbs, peak := r.openAll(), r.watch(r.sessions)
		var timeouts atomic.Int32
		mixed := func(mustWork bool) func(tenant, nonce int) {
			return func(tenant, nonce int) {
				if err := r.ask(dbs[tenant], tenant, nonce); err != nil && mustWork {
					r.Error(err)
				}
				if nonce%2 == 0 && r.timeOut(dbs[tenant]) {
					timeouts.Add(1)
				}
			}
		}
		load(4, mixed(true))
		var wg sync.WaitGroup
		wg.Go(func() { load(1, mixed(false)) })
		err := r.server.Restart()
		wg.Wait()
		r.must(err)
		// As with sql.OpenDB, a driver may fail a query on each connection that it had.
		var failures atomic.Int32
		load(2, func(tenant, nonce int) {
			if r.ask(dbs[tenant], tenant, nonce) != nil {
				failures.Add(1)
			}
		})
		if r.checkPeak(peak()); timeouts.Load() < 3*slots || failures.Load() > slots {
			r.Errorf("%d queries timed out, and %d failed after the restart", timeouts.Load(), failures.Load())
		}
	})
}

// timeOut reports whether it got a connection and gave up a slow query on it.
func (r rig) timeOut(db *sql.DB) bool {
	conn, err := db.Conn(r.Context())
	if err != nil {
		return false
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(r.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = conn.ExecContext(ctx, r.slow)
	return err != nil && ctx.Err() != nil
}

func TestQueryAfterARestartFindsALiveConnection(t *testing.T) {
	forEachBackend(t, slots, func(r rig) {
		db := r.open(0)
		var conns []*sql.Conn
		for range 10 {
			conn, err := db.Conn(r.Context())
			r.must(err)
			conns = append(conns, conn)
		}
		for _, conn := range conns {
			conn.Close()
		}
		r.must(r.server.Restart())
		r.must(r.ask(db, 0, 1))
	})
}
