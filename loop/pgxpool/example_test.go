package pgxpool_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"
	jackc "github.com/jackc/pgx/v5/pgxpool"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/pgxpool"
)

func Example() {
	ctx := context.Background()
	l, err := loop.New(loop.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	go l.Run(ctx)

	cfg, err := pgx.ParseConfig("postgres://app@127.0.0.1/tenant17")
	if err != nil {
		log.Fatal(err)
	}
	db := pgxpool.New(l, "pg/tenant-17", cfg) // keep one for each tenant
	defer db.Close()

	var name string
	if err := db.QueryRow(ctx, "select current_database()").Scan(&name); err != nil {
		log.Fatal(err)
	}
	fmt.Println(name)
}

func ExampleNewWithConfig() {
	var l *loop.Loop // a running loop
	config, err := jackc.ParseConfig("postgres://app@127.0.0.1/tenant17?pool_max_conns=8")
	if err != nil {
		log.Fatal(err)
	}
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "set search_path = orders")
		return err
	}
	db := pgxpool.NewWithConfig(l, "pg/tenant-17", config)
	defer db.Close()
}

func ExamplePool_Acquire_listen() {
	var db *pgxpool.Pool // from New
	ctx := context.Background()
	conn, err := db.Acquire(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Release()
	if _, err := conn.Exec(ctx, "listen orders"); err != nil {
		log.Fatal(err)
	}
	for {
		news, err := conn.Conn().WaitForNotification(ctx)
		if err != nil {
			return
		}
		fmt.Println(news.Payload)
	}
}
