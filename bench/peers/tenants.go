package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/sqlpool"
)

const manyTenants, tenantSlots, tenantCallers, tenantQueries = 500, 40, 64, 1500

var tenantsRow = row{
	name: "tenants", title: "PostgreSQL, 500 tenants (Zipf), 40 slots, 64 callers", server: postgres, long: true,
	note: "After one query to each tenant, callers take the same 1,500 queries in order. The server counts logins, which use SCRAM, " +
		"and sessions, every 50 ms. PgBouncer is in transaction mode with `max_user_connections`, and trusts its clients. " +
		"A pool each has no limit. The gate admits 40 queries. The best order runs one query at a time, and knows which come next.",
	contenders: []contender{
		{"berth, tiered", berthTenants("tiered")}, {"berth, balanced", berthTenants("balanced")}, {"PgBouncer", bouncedTenants},
		{"a pool each", poolEach}, {"no idle, gated", noIdleGated}, {"the best order", bestOrder},
	},
	targets: []target{
		atMost(1, logins, "berth, tiered", "PgBouncer"), atMost(1, logins, "berth, balanced", "PgBouncer"),
		atLeast(1, rate, "berth, tiered", "PgBouncer"), atLeast(1, rate, "berth, balanced", "PgBouncer"),
		atLeast(1, rate, "berth, tiered", "no idle, gated"),
	},
}

// A trace says which tenant each query goes to.
type trace struct {
	tenants         []string
	warmUp, queries []int
}

func (j job) tenantTrace() (t trace) {
	n, random := j.size(manyTenants), rand.New(rand.NewPCG(1, 2))
	for i := range n {
		// The most popular comes last, so that a pool that evicts starts warm too.
		t.tenants, t.warmUp = append(t.tenants, fmt.Sprint("tenant", i)), append(t.warmUp, n-1-i)
	}
	draw := zipf(n)
	for range j.size(tenantQueries) {
		t.queries = append(t.queries, draw(random))
	}
	return t
}

func bestOrder(j job) (sample, error) {
	return sample{logins: float64(j.tenantTrace().fewestLogins(j.size(tenantSlots)))}, nil
}

// fewestLogins counts those after the warm-up, if a full pool always closes the session that is
// needed again last. No order of eviction has fewer (Belady's rule).
func (t trace) fewestLogins(slots int) (n int) {
	all := slices.Concat(t.warmUp, t.queries)
	nextUse := map[int]int{} // of each tenant that has a session
	for at, tenant := range all {
		if _, open := nextUse[tenant]; !open {
			if at >= len(t.warmUp) {
				n++
			}
			if len(nextUse) == slots {
				victim := -1
				for other, use := range nextUse {
					if victim < 0 || use > nextUse[victim] {
						victim = other
					}
				}
				delete(nextUse, victim)
			}
		}
		nextUse[tenant] = len(all)
		if i := slices.Index(all[at+1:], tenant); i >= 0 {
			nextUse[tenant] = at + 1 + i
		}
	}
	return n
}

// A tenancy is one way to reach the tenants.
type tenancy struct {
	open opener
	// bouncer is PgBouncer's address, if queries go through that.
	bouncer string
	// gate, if set, is a semaphore.
	gate chan struct{}
}

func berthTenants(eviction string) measure {
	return func(j job) (sample, error) {
		b, err := startBerth(j.size(tenantSlots), func(cfg *loop.Config) { cfg.Eviction = eviction })
		if err != nil {
			return nil, err
		}
		defer b.stop()
		return tenancy{open: func(tenant string, c driver.Connector) *sql.DB { return sqlpool.OpenDB(b.Loop, tenant, c) }}.measure(j)
	}
}

func bouncedTenants(j job) (sample, error) {
	bouncer, err := servers.PgBouncer(j.Addrs[0], sqlPassword, j.tenantTrace().tenants, j.size(tenantSlots))
	if err != nil {
		return nil, err
	}
	defer bouncer.Stop()
	return tenancy{open: keeping(tenantCallers), bouncer: bouncer.Addr()}.measure(j)
}

func poolEach(j job) (sample, error) { return tenancy{open: keeping(tenantCallers)}.measure(j) }

func noIdleGated(j job) (sample, error) {
	return tenancy{open: keeping(0), gate: make(chan struct{}, j.size(tenantSlots))}.measure(j)
}

func (w tenancy) measure(j job) (sample, error) {
	server, err := j.newMonitor()
	if err != nil {
		return nil, err
	}
	defer server.Close()
	t := j.tenantTrace()
	dbs := make([]*sql.DB, len(t.tenants))
	for _, i := range t.warmUp {
		addr, database := j.Addrs[0], "postgres"
		if w.bouncer != "" {
			addr, database = w.bouncer, t.tenants[i]
		}
		// A prepared statement would not outlast a transaction in PgBouncer, so nobody uses one.
		c, err := connectorTo(addr, database, t.tenants[i]+"&default_query_exec_mode=exec")
		if err != nil {
			return nil, err
		}
		dbs[i] = w.open(t.tenants[i], c)
		defer dbs[i].Close()
		if err := askName(context.Background(), dbs[i], t.tenants[i]); err != nil {
			return nil, err
		}
	}
	before, err := server.logins()
	if err != nil {
		return nil, err
	}
	peak := server.watchSessions()
	s, err := j.replay(t.queries, func(ctx context.Context, i int) error {
		if w.gate != nil {
			w.gate <- struct{}{}
			defer func() { <-w.gate }()
		}
		return askName(ctx, dbs[i], t.tenants[i])
	})
	s[peakSessions] = float64(peak())
	after, countErr := server.logins()
	s[logins] = float64(after - before)
	return s, errors.Join(err, countErr)
}

// replay has tenantCallers take the queries in order, each once.
func (j job) replay(queries []int, query func(ctx context.Context, tenant int) error) (sample, error) {
	var taken atomic.Int64
	var callers sync.WaitGroup
	took, errs, began := make([]time.Duration, len(queries)), make([]error, len(queries)), time.Now()
	for range j.size(tenantCallers) {
		callers.Go(func() {
			for i := taken.Add(1) - 1; int(i) < len(queries); i = taken.Add(1) - 1 {
				ctx, cancel := j.newContext(requestTimeout)
				start := time.Now()
				errs[i] = query(ctx, queries[i])
				took[i] = time.Since(start)
				cancel()
			}
		})
	}
	callers.Wait()
	s := sample{}
	s.setRate(len(queries), time.Since(began))
	s.setPercentiles(took)
	return s, errors.Join(errs...)
}

// A monitor asks the server about the tenants' sessions, over one connection of its own.
type monitor struct{ *sql.DB }

const monitorPeriod = 50 * time.Millisecond

// newMonitor returns once the last contender's sessions have gone.
func (j job) newMonitor() (monitor, error) {
	c, err := connectorTo(j.Addrs[0], "postgres", "monitor")
	if err != nil {
		return monitor{}, err
	}
	m := monitor{sql.OpenDB(c)}
	for {
		if n, err := m.sessions(); err != nil {
			return m, errors.Join(err, m.Close())
		} else if n == 0 {
			return m, nil
		}
		time.Sleep(monitorPeriod)
	}
}

func (m monitor) sessions() (n int, err error) {
	err = m.QueryRow("SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'tenant%'").Scan(&n)
	return n, err
}

// logins counts all so far. It first lets those finish that are under way.
func (m monitor) logins() (n int, err error) {
	time.Sleep(2 * monitorPeriod)
	err = m.QueryRow("SELECT sessions FROM pg_stat_database WHERE datname = 'postgres'").Scan(&n)
	return n, err
}

// watchSessions samples their count until peak is called.
func (m monitor) watchSessions() (peak func() int) {
	var stopped atomic.Bool
	most := make(chan int)
	go func() {
		highest := 0
		for done := false; !done; time.Sleep(monitorPeriod) {
			done = stopped.Load()
			n, _ := m.sessions() // a missed sample counts as none
			highest = max(highest, n)
		}
		most <- highest
	}()
	return func() int {
		stopped.Store(true)
		return <-most
	}
}
