package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop/sqlpool"
)

const (
	sqlPassword = "not-a-secret"
	// oneTenantConns is also its number of callers.
	oneTenantConns = 16
)

// postgres has room for a pool for each tenant, so that no contender is refused.
func postgres(s settings) (*servers.Server, error) {
	return servers.Postgres(sqlPassword, fmt.Sprint("max_connections=", 100+s.size(4*manyTenants)))
}

// connectorTo returns pgx's connector. Tenants differ in their application name, which further options may follow.
func connectorTo(addr, database, name string) (driver.Connector, error) {
	cfg, err := pgx.ParseConfig(fmt.Sprintf("postgres://postgres:%s@%s/%s?sslmode=disable&application_name=%s", sqlPassword, addr, database, name))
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

func berthOneTenant(j job) (sample, error) {
	b, err := startBerth(j.size(oneTenantConns), nil)
	if err != nil {
		return nil, err
	}
	defer b.stop()
	return oneTenant(j, func(tenant string, c driver.Connector) *sql.DB { return sqlpool.OpenDB(b.Loop, tenant, c) })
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
	c, err := connectorTo(j.Addrs[0], "postgres", "only")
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
