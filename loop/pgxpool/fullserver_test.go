package pgxpool_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/internal/storetest"
	"github.com/berth/berth/loop/pgxpool"
)

func TestIdleSessionsGiveWayOnAFullServer(t *testing.T) {
	const room = 6
	pg := postgres{servers.ForTest(t, func() (*servers.Server, error) {
		return servers.Postgres(storetest.Password, fmt.Sprint("max_connections=", room), "superuser_reserved_connections=0")
	})}
	l, ctx := storetest.Start(t, 200), t.Context()
	wantRefusal := func(db *pgxpool.Pool) {
		t.Helper()
		err := db.Ping(ctx)
		if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != "53300" {
			t.Errorf("got %v", err)
		}
	}
	first, second := open(t, l, "first", pg.config(t, "")), open(t, l, "second", pg.config(t, ""))

	looptest.Check(t, errOf(first.Exec(ctx, "create role barred login connection limit 0 password '"+storetest.Password+"'")))
	before := pid(t, first)
	wantRefusal(open(t, l, "barred", pg.config(t, "user=barred dbname=postgres")))
	looptest.Equal(t, "the session of a bystander to a role's own limit", pid(t, first), before)

	var held []*pgxpool.Conn
	for range room {
		conn, err := first.Acquire(ctx)
		looptest.Check(t, err)
		defer conn.Release()
		held = append(held, conn)
	}
	wantRefusal(second)
	for _, conn := range held {
		looptest.Check(t, conn.Ping(ctx))
		conn.Release()
	}
	looptest.Check(t, second.Ping(ctx))
	looptest.Together(t, 10*room, func(int) error { return errOf(second.Exec(ctx, "select pg_sleep(0.05)")) })
}
