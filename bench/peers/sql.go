package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop/sqlpool"
)

const (
	sqlPassword = "not-a-secret"
	// oneTenantConns is also its number of callers.
	oneTenantConns                          = 16
	manyTenants, tenantSlots, tenantCallers = 500, 40, 64
	// tenantTimes lengthens runs in which a login, at some milliseconds, is common.
	tenantTimes = 8
)

// postgres has room for a pool for each tenant, so that no contender is refused.
func postgres(s settings) (*servers.Server, error) {
	return servers.Postgres(sqlPassword, fmt.Sprint("max_connections=", 100+s.size(4*manyTenants)))
}

// connectorFor returns pgx's connector. Tenants differ in their application name.
func (j job) connectorFor(tenant string) (driver.Connector, error) {
	cfg, err := pgx.ParseConfig(fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=disable&application_name=%s", sqlPassword, j.Addrs[0], tenant))
	if err != nil {
		return nil, err
	}
	return stdlib.GetConnector(*cfg), nil
}

func askName(ctx context.Context, db *sql.DB, want string) error {
	var name string
	err := db.QueryRowContext(ctx, "SELECT current_setting($1)", "application_name").Scan(&name)
	if err == nil && name != want {
		return fmt.Errorf("a query for %s was answered by %s", want, name)
	}
	return err
}

// An opener makes a tenant's database.
type opener func(tenant string, c driver.Connector) *sql.DB

// throughBerth runs measure with databases that share that many slots.
func throughBerth(slots int, measure func(job, opener) (sample, error)) measure {
	return func(j job) (sample, error) {
		b, err := startBerth(j.size(slots), nil)
		if err != nil {
			return nil, err
		}
		defer b.stop()
		return measure(j, func(tenant string, c driver.Connector) *sql.DB { return sqlpool.OpenDB(b.Loop, tenant, c) })
	}
}

// keeping opens plain databases that keep that many idle connections each.
func keeping(idle int) opener {
	return func(_ string, c driver.Connector) *sql.DB {
		db := sql.OpenDB(c)
		db.SetMaxIdleConns(idle)
		return db
	}
}

func plainOneTenant(j job) (sample, error) { return oneTenant(j, keeping(oneTenantConns)) }

func oneTenant(j job, open opener) (sample, error) {
	c, err := j.connectorFor("only")
	if err != nil {
		return nil, err
	}
	db, conns := open("only", c), j.size(oneTenantConns)
	defer db.Close()
	err = fill(conns, func(int) (func(), error) {
		conn, err := db.Conn(context.Background())
		return func() { conn.Close() }, err
	})
	if err != nil {
		return nil, err
	}
	return j.drive(conns, func(c *caller) error {
		defer c.waitedSince(c.clock())
		return askName(c.ctx, db, "only")
	})
}

func berthTenants(j job, open opener) (sample, error) { return zipfTenants(j, open, nil) }

func poolEach(j job) (sample, error) { return zipfTenants(j, keeping(tenantCallers), nil) }

func noIdleGated(j job) (sample, error) {
	return zipfTenants(j, keeping(0), make(chan struct{}, j.size(tenantSlots)))
}

// zipfTenants queries each tenant once, and then measures. gate, if set, is a semaphore.
func zipfTenants(j job, open opener, gate chan struct{}) (sample, error) {
	peak, err := j.watchSessions()
	if err != nil {
		return nil, err
	}
	defer peak()
	dbs, names := make([]*sql.DB, j.size(manyTenants)), make([]string, j.size(manyTenants))
	// The most popular comes last, so that a pool that evicts starts warm too.
	for i := len(dbs) - 1; i >= 0; i-- {
		names[i] = fmt.Sprint("tenant", i)
		c, err := j.connectorFor(names[i])
		if err != nil {
			return nil, err
		}
		dbs[i] = open(names[i], c)
		defer dbs[i].Close()
		if err := askName(context.Background(), dbs[i], names[i]); err != nil {
			return nil, err
		}
	}
	j.Time *= tenantTimes
	draw := zipf(len(dbs))
	s, err := j.drive(j.size(tenantCallers), func(c *caller) error {
		defer c.waitedSince(c.clock())
		if gate != nil {
			gate <- struct{}{}
			defer func() { <-gate }()
		}
		i := draw(c.random)
		return askName(c.ctx, dbs[i], names[i])
	})
	s[peakSessions] = float64(peak())
	return s, err
}

// watchSessions waits until the server has no tenant's session, and then samples
// its count. peak ends that.
func (j job) watchSessions() (peak func() int, err error) {
	c, err := j.connectorFor("monitor")
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(c)
	count := func() (n int, err error) {
		err = db.QueryRow("SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'tenant%'").Scan(&n)
		return n, err
	}
	const period = 50 * time.Millisecond
	for n := 1; n > 0; time.Sleep(period) {
		if n, err = count(); err != nil {
			db.Close()
			return nil, err
		}
	}
	watching, stop := context.WithCancel(context.Background())
	most, done := 0, make(chan struct{})
	go func() {
		defer close(done)
		defer db.Close()
		for watching.Err() == nil {
			time.Sleep(period)
			n, _ := count() // a missed sample counts as none
			most = max(most, n)
		}
	}()
	return func() int {
		stop()
		<-done
		return most
	}, nil
}
