package pgxpool_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/internal/storetest"
	"github.com/berth/berth/loop/pgxpool"
)

type postgres struct{ *servers.Server }

// TestPostgres runs its cases on one server, which is slow to make.
func TestPostgres(t *testing.T) {
	pg := postgres{servers.ForTest(t, func() (*servers.Server, error) { return servers.Postgres(storetest.Password, "ssl=on") })}
	for _, test := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"BehavesAsJackcsPool", pg.behavesAsJackcsPool},
		{"ManyTenantsShareFewSlots", pg.manyTenantsShareFewSlots},
		{"UnfinishedWorkIsNeverReused", pg.unfinishedWorkIsNeverReused},
		{"CancelGetsThroughAFullPool", pg.cancelGetsThroughAFullPool},
		{"ListeningIsNoLeak", pg.listeningIsNoLeak},
		{"TLSAndTheGuardApply", pg.tlsAndTheGuardApply},
		{"AUsersDialerIsKept", pg.aUsersDialerIsKept},
		{"ABadPasswordStaysItsOwn", pg.aBadPasswordStaysItsOwn},
		{"PoolParametersApply", pg.poolParametersApply},
		{"HooksRun", pg.hooksRun},
		{"CloseFailsWaitersAndAwaitsLeases", pg.closeFailsWaitersAndAwaitsLeases},
		{"InterruptEndsAQuery", pg.interruptEndsAQuery},
		{"RestartFailsNoLaterCall", pg.restartFailsNoLaterCall},
	} {
		t.Run(test.name, test.run)
	}
}

// url turns TLS off unless params turn it on.
func (pg postgres) url(params string) string {
	return fmt.Sprintf("host=127.0.0.1 port=%s user=postgres password=%s sslmode=disable %s", pg.Addr()[len("127.0.0.1:"):], storetest.Password, params)
}

func (pg postgres) config(t *testing.T, params string) *pgx.ConnConfig {
	cfg, err := pgx.ParseConfig(pg.url(params))
	looptest.Check(t, err)
	return cfg
}

func open(t *testing.T, l *storetest.Loop, name string, cfg *pgx.ConnConfig) *pgxpool.Pool {
	db := pgxpool.New(l.Loop, name, cfg)
	t.Cleanup(db.Close)
	return db
}

// observer returns a connection outside any loop.
func (pg postgres) observer(t *testing.T) *pgx.Conn {
	conn, err := pgx.Connect(t.Context(), pg.url(""))
	looptest.Check(t, err)
	t.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

type querier interface {
	QueryRow(context.Context, string, ...any) pgx.Row
}

func ask[T any](t *testing.T, db querier, sql string) (answer T) {
	t.Helper()
	looptest.Check(t, db.QueryRow(t.Context(), sql).Scan(&answer))
	return answer
}

func pid(t *testing.T, db querier) int { return ask[int](t, db, "select pg_backend_pid()") }

func untilSleeping(t *testing.T, observer querier, n int) {
	t.Helper()
	looptest.Until(t, fmt.Sprint(n, " queries sleep"), func() bool {
		return ask[int](t, observer, "select count(*) from pg_stat_activity where wait_event = 'PgSleep'") == n
	})
}

func sleepAside(ctx context.Context, db *pgxpool.Pool) <-chan error {
	return looptest.Aside(func() error {
		_, err := db.Exec(ctx, "select pg_sleep(600)")
		return err
	})
}
