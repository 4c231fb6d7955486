package databases

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"
	"github.com/berth/berth/bench/internal/testloop"
	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/sqlpool"
)

const (
	tenants  = 500
	password = "not-a-secret"
	patience = 60 * time.Second
)

// A dialect is a kind of server, and what to ask it. Each tenant is a user.
// On MariaDB it has a database too; PostgreSQL would take 4 GB for 500.
type dialect struct {
	start func() (*servers.Server, error)
	admin login
	// addTenants makes users t0 to t499.
	addTenants string
	// who returns the tenant's name and its argument. slow takes far longer than any timeout.
	who, slow string
	// sessions counts the tenants' sessions, abandoned those that ended with no
	// goodbye, and prepared the statements that who has made.
	sessions, abandoned, prepared string
	// insert adds its argument to the table inserts. readOnly makes the server, with the
	// sessions that it has, refuse a tenant's writes, and writable undoes that.
	insert             string
	readOnly, writable []string
	databaseOf         func(user string) string

	once sync.Once
	// standby is a second server, which the first test of a failover starts.
	server, standby *servers.Server
	err             error
}

type login struct{ user, password, database string }

var postgres = &dialect{
	start: func() (*servers.Server, error) { return servers.Postgres(password) },
	admin: login{"postgres", password, "postgres"},
	addTenants: fmt.Sprintf(`DO $$ BEGIN
		GRANT ALL ON SCHEMA public TO public;
		FOR i IN 0..%d LOOP EXECUTE format('CREATE USER t%%s PASSWORD %%L', i, '%s'); END LOOP;
	END $$`, tenants-1, cheapVerifier(password)),
	who:        "SELECT current_user, $1::int",
	slow:       "SELECT pg_sleep(30)",
	sessions:   "SELECT count(*) FROM pg_stat_activity WHERE usename LIKE 't%'",
	abandoned:  "SELECT sum(sessions_abandoned) FROM pg_stat_database",
	prepared:   "SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE 'SELECT current_user%'",
	insert:     "INSERT INTO inserts VALUES ($1)",
	readOnly:   []string{"ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()"},
	writable:   []string{"ALTER SYSTEM RESET default_transaction_read_only", "SELECT pg_reload_conf()"},
	databaseOf: func(string) string { return "postgres" },
}

var mariaDB = &dialect{
	start: func() (*servers.Server, error) { return servers.MariaDB(password) },
	admin: login{"admin", password, ""},
	addTenants: fmt.Sprintf(`BEGIN NOT ATOMIC FOR i IN 0..%d DO
		EXECUTE IMMEDIATE CONCAT('CREATE DATABASE t', i);
		EXECUTE IMMEDIATE CONCAT('GRANT ALL ON t', i, '.* TO t', i, '@''127.0.0.1'' IDENTIFIED BY ''%s''');
	END FOR; END`, tenants-1, password),
	who:        "SELECT DATABASE(), ?",
	slow:       "SELECT SLEEP(30)",
	sessions:   "SELECT count(*) FROM information_schema.processlist WHERE user LIKE 't%'",
	abandoned:  "SELECT variable_value FROM information_schema.global_status WHERE variable_name = 'aborted_clients'",
	prepared:   "SELECT variable_value FROM information_schema.global_status WHERE variable_name = 'prepared_stmt_count'",
	insert:     "INSERT INTO inserts VALUES (?)",
	readOnly:   []string{"SET GLOBAL read_only = 1"},
	writable:   []string{"SET GLOBAL read_only = 0"},
	databaseOf: func(user string) string { return user },
}

func TestMain(m *testing.M) {
	mysql.SetLogger(&mysql.NopLogger{})
	m.Run()
	for _, d := range []*dialect{postgres, mariaDB} {
		for _, server := range []*servers.Server{d.server, d.standby} {
			if server != nil {
				server.Stop()
			}
		}
	}
}

// A backend is a driver and its server.
type backend struct {
	*dialect
	name      string
	connector func(addr string, as login, dial dialFunc) (driver.Connector, error)
	// isOwn reports whether err is, unwrapped, what the driver returns for a refused login.
	isOwn func(err error) bool
}

func is[E error](err error) bool {
	_, ok := err.(E)
	return ok
}

func (as login) url(addr string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", as.user, as.password, addr, as.database)
}

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

var plainDial dialFunc = new(net.Dialer).DialContext

// pqDialer is a dialFunc as lib/pq wants it. It calls only DialContext.
type pqDialer struct {
	pq.Dialer
	dial dialFunc
}

func (d pqDialer) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	return d.dial(ctx, network, addr)
}

var backends = []backend{
	{postgres, "pgx", func(addr string, as login, dial dialFunc) (driver.Connector, error) {
		cfg, err := pgx.ParseConfig(as.url(addr))
		if err != nil {
			return nil, err
		}
		cfg.DialFunc = dial
		return stdlib.GetConnector(*cfg), nil
	}, is[*pgconn.ConnectError]},
	{postgres, "pq", func(addr string, as login, dial dialFunc) (driver.Connector, error) {
		c, err := pq.NewConnector(as.url(addr))
		if err != nil {
			return nil, err
		}
		c.Dialer(pqDialer{dial: dial})
		return c, nil
	}, is[*pq.Error]},
	{mariaDB, "mysql", func(addr string, as login, dial dialFunc) (driver.Connector, error) {
		cfg, err := mysql.ParseDSN(fmt.Sprintf("%s:%s@tcp(%s)/%s?rejectReadOnly=true", as.user, as.password, addr, as.database))
		if err != nil {
			return nil, err
		}
		cfg.DialFunc = dial
		return mysql.NewConnector(cfg)
	}, is[*mysql.MySQLError]},
}

// A rig is a backend with a running server and loop.
type rig struct {
	backend
	*testing.T
	loop *loop.Loop
	// monitor is outside the loop.
	monitor *sql.DB
}

// forEachBackend runs test on a loop with that many slots. The servers last for all tests.
func forEachBackend(t *testing.T, slots int, test func(r rig)) {
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) { test(newRig(t, b, slots)) })
	}
}

func newRig(t *testing.T, b backend, slots int) rig {
	r := rig{backend: b, T: t}
	b.once.Do(func() {
		b.server, b.err = b.startWithTenants()
	})
	if errors.Is(b.err, servers.ErrNotInstalled) && os.Getenv("CI") == "" {
		t.Skip(b.err)
	}
	r.must(b.err)
	r.monitor = sql.OpenDB(r.connectorFor(b.admin))
	t.Cleanup(func() { r.monitor.Close() })
	r.awaitNoSessions()

	r.loop = startLoop(t, slots)
	return r
}

func (b backend) startWithTenants() (*servers.Server, error) {
	server, err := b.start()
	if err != nil {
		return nil, err
	}
	c, err := b.connector(server.Addr(), b.admin, plainDial)
	if err == nil {
		db := sql.OpenDB(c)
		defer db.Close()
		_, err = db.Exec(b.addTenants)
	}
	return server, err
}

var startLoop = testloop.Capped

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) connectorFor(as login) driver.Connector { return r.connectorVia(plainDial, as) }

func (r rig) connectorVia(dial dialFunc, as login) driver.Connector {
	c, err := r.connector(r.server.Addr(), as, dial)
	r.must(err)
	return c
}

// loopDial returns the dial function of the driver's recipe.
func (r rig) loopDial() dialFunc {
	if r.name == "mysql" {
		return r.loop.DialContext
	}
	return sqlpool.NewDialer(r.loop).DialContext
}

func nameOf(tenant int) string { return fmt.Sprint("t", tenant) }

func (r rig) loginOf(tenant int) login {
	return login{nameOf(tenant), password, r.databaseOf(nameOf(tenant))}
}

func (r rig) open(tenant int) *sql.DB { return r.openAs(r.loginOf(tenant)) }

func (r rig) openAs(as login) *sql.DB {
	db := sqlpool.OpenDB(r.loop, as.user, r.connectorVia(r.loopDial(), as))
	r.Cleanup(func() { db.Close() })
	return db
}

func (r rig) count(db *sql.DB, query string) (n int) {
	r.Helper()
	r.must(db.QueryRow(query).Scan(&n))
	return n
}

func (r rig) awaitNoSessions() {
	r.Helper()
	for end := time.Now().Add(patience); r.count(r.monitor, r.sessions) > 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			r.Fatal("the server still has tenants' sessions")
		}
	}
}

// check fails the test at an answer from the wrong tenant, and returns any error.
func (r rig) check(row *sql.Row, tenant, nonce int) error {
	var name string
	var echo int
	err := row.Scan(&name, &echo)
	if err == nil && (name != nameOf(tenant) || echo != nonce) {
		r.Errorf("query %d of tenant %d got %d from %s", nonce, tenant, echo, name)
	}
	return err
}

func (r rig) ask(db *sql.DB, tenant, nonce int) error {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	return r.check(db.QueryRowContext(ctx, r.who, nonce), tenant, nonce)
}
