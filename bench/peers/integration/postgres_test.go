package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop"
)

func postgresURL(s *servers.Server) string {
	return fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=disable", password, s.Addr())
}

func pgxOn(t *testing.T, l *loop.Loop, s *servers.Server, size int32) *pgxpool.Pool {
	cfg, err := pgxpool.ParseConfig(postgresURL(s))
	check(t, err)
	cfg.MaxConns, cfg.ConnConfig.DialFunc = size, l.DialContext
	db, err := pgxpool.NewWithConfig(t.Context(), cfg)
	check(t, err)
	t.Cleanup(db.Close)
	return db
}

func TestPgxNeedsASpareSlotToCancelAQuery(t *testing.T) {
	server := startPostgres(t)
	observer, err := pgx.Connect(t.Context(), postgresURL(server))
	check(t, err)
	defer observer.Close(t.Context())
	sleeping := func() (found bool) {
		check(t, observer.QueryRow(t.Context(), "select count(*) > 0 from pg_stat_activity where wait_event = 'PgSleep'").Scan(&found))
		return found
	}

	l := startLoop(t, 2)
	db := pgxOn(t, l, server, 1)
	spare, err := l.DialContext(t.Context(), "tcp", server.Addr())
	check(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	returned := make(chan error, 1)
	go func() {
		_, err := db.Exec(ctx, "select pg_sleep(600)")
		returned <- err
	}()
	eventually(t, "the query runs", sleeping)

	cancel()
	if err := <-returned; !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	eventually(t, "the cancel request waits for a slot", func() bool {
		return statsOf(t, l).WaitingByStage[loop.StageSlot.String()] == 1
	})
	if !sleeping() {
		t.Fatal("the query ended with no slot to cancel it through")
	}

	check(t, spare.Close())
	eventually(t, "the query is cancelled", func() bool { return !sleeping() })
	check(t, db.Ping(within(t, patience)))
}

func TestPgxLooksUpNamesItself(t *testing.T) {
	server, l := startPostgres(t), startLoop(t, 1)
	cfg, err := pgconn.ParseConfig(postgresURL(server))
	check(t, err)
	var dialled string
	cfg.Host = "localhost"
	cfg.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		dialled = addr
		return l.DialContext(ctx, network, addr)
	}
	connect := func(want string) {
		conn, err := pgconn.ConnectConfig(t.Context(), cfg)
		check(t, err)
		check(t, conn.Close(t.Context()))
		if dialled != want {
			t.Errorf("berth was asked for %s, want %s", dialled, want)
		}
	}
	connect(server.Addr())
	cfg.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	connect(fmt.Sprint("localhost:", cfg.Port))
}
