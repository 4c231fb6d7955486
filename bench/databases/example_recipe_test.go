package databases

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/XSAM/otelsql"
	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"
	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/sqlpool"
)

// Keep one *sql.DB for each tenant, and close it when the tenant goes.
func openPgx(l *loop.Loop, tenant, url string) (*sql.DB, error) {
	cfg, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	cfg.DialFunc = sqlpool.NewDialer(l).DialContext
	connector := stdlib.GetConnector(*cfg)
	return sqlpool.OpenDB(l, "pg/"+tenant, connector), nil
}

func openPQ(l *loop.Loop, tenant, url string) (*sql.DB, error) {
	c, err := pq.NewConnector(url)
	if err != nil {
		return nil, err
	}
	c.Dialer(sqlpool.NewDialer(l))
	return sqlpool.OpenDB(l, "pg/"+tenant, c), nil
}

func openMySQL(l *loop.Loop, tenant, dsn string) (*sql.DB, error) {
	cfg, err := mysql.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	cfg.DialFunc = l.DialContext
	c, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	return sqlpool.OpenDB(l, "mysql/"+tenant, c), nil
}

func openTraced(l *loop.Loop, tenant, url string) (*sql.DB, error) {
	cfg, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	cfg.DialFunc = sqlpool.NewDialer(l).DialContext
	c := sqlpool.NewConnector(l, "pg/"+tenant, stdlib.GetConnector(*cfg))
	db := otelsql.OpenDB(c)
	return db, c.Attach(db)
}

// Two tenants take turns on one session.
func Example_tenants() {
	server, err := servers.Postgres(password)
	if err != nil {
		log.Fatal(err)
	}
	defer server.Stop()

	cfg := loop.DefaultConfig()
	cfg.MaxConnections = 1
	l, err := loop.New(cfg)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go l.Run(ctx)

	for _, tenant := range []string{"postgres", "template1"} {
		db, err := openPgx(l, tenant, fmt.Sprintf("postgres://postgres:%s@%s/%s", password, server.Addr(), tenant))
		if err != nil {
			log.Fatal(err)
		}
		defer db.Close()
		var name string
		err = db.QueryRowContext(ctx, "SELECT current_database()").Scan(&name)
		stats, _ := l.Stats(ctx)
		fmt.Println(name, err, stats.Open)
	}
	// Output:
	// postgres <nil> 1
	// template1 <nil> 1
}
