package pgxpool_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	jackc "github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/puddle/v2"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/internal/storetest"
	"github.com/berth/berth/loop/pgxpool"
)

func (pg postgres) manyTenantsShareFewSlots(t *testing.T) {
	const tenants, slots, each = 200, 40, 2
	observer, l, dialer := pg.observer(t), storetest.Start(t, slots), new(storetest.Dialer)
	looptest.Check(t, errOf(observer.Exec(t.Context(), "create table visits (tenant text, session text)")))
	const abandoned = "select sessions_abandoned from pg_stat_database where datname = 'postgres'"
	before := ask[int](t, observer, abandoned)
	looptest.Together(t, tenants, func(i int) error {
		name := fmt.Sprint("tenant", i)
		cfg := pg.config(t, "application_name="+name)
		cfg.DialFunc = dialer.DialContext
		db := open(t, l, name, cfg)
		for range each {
			if _, err := db.Exec(looptest.Within(t, 2*looptest.Patience), "insert into visits values ($1, current_setting('application_name'))", name); err != nil {
				return err
			}
		}
		return nil
	})
	looptest.Equal(t, "rows", ask[int](t, observer, "select count(*) from visits"), tenants*each)
	looptest.Equal(t, "rows from the right session", ask[int](t, observer, "select count(*) from visits where tenant = session"), tenants*each)
	looptest.Equal(t, "sockets within the cap", dialer.Peak.Load() <= slots, true)
	looptest.Equal(t, "enough evictions", l.Now().EvictedDirect >= tenants-slots, true)
	// On a busy machine the loop may give up a slow login just as it finishes.
	looptest.Equal(t, "evictions said goodbye", ask[int](t, observer, abandoned)-before < tenants/20, true)
}

func (pg postgres) unfinishedWorkIsNeverReused(t *testing.T) {
	db := open(t, storetest.Start(t, 4), "db", pg.config(t, "pool_max_conns=1"))
	for _, test := range []struct {
		sql    string
		reused bool
	}{{"select 1", true}, {"begin", false}, {"begin; select 1/0", false}, {"listen news", false}, {"", false}} {
		conn, err := db.Acquire(t.Context())
		looptest.Check(t, err)
		first := pid(t, conn)
		if test.sql != "" {
			conn.Exec(t.Context(), test.sql)
		} else {
			rows, _ := conn.Query(t.Context(), "select generate_series(1, 100000)")
			rows.Next()
		}
		conn.Release()
		conn.Release()
		looptest.Equal(t, "reused after "+test.sql, pid(t, db) == first, test.reused)
	}
}

func (pg postgres) cancelGetsThroughAFullPool(t *testing.T) {
	const slots = 4
	observer, l := pg.observer(t), storetest.Start(t, slots)
	db := open(t, l, "db", pg.config(t, ""))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	first := sleepAside(ctx, db)
	untilSleeping(t, observer, 1)
	victim := ask[int](t, observer, "select pid from pg_stat_activity where wait_event = 'PgSleep'")
	others, cancelOthers := context.WithCancel(t.Context())
	defer cancelOthers()
	for range 2 * slots {
		sleepAside(others, db)
	}
	untilSleeping(t, observer, slots-1)
	dials := l.Guarded.Load()

	cancel()
	storetest.Is(t, <-first, context.Canceled)
	looptest.Until(t, "the server ends the query", func() bool {
		return ask[int](t, observer, fmt.Sprint("select count(*) from pg_stat_activity where pid = ", victim)) == 0
	})
	untilSleeping(t, observer, slots-1)
	looptest.Equal(t, "sockets for the cancel request and the next query", l.Guarded.Load()-dials, 2)
	looptest.Equal(t, "the peak, with a slot that no query may take", l.Now().PeakOpen, slots)
	cancelOthers()
	untilSleeping(t, observer, 0)
}

func (pg postgres) listeningIsNoLeak(t *testing.T) {
	l := storetest.Start(t, 4, func(c *loop.Config) { c.LeakAfter = time.Second })
	db := open(t, l, "db", pg.config(t, ""))
	listener, err := db.Acquire(t.Context())
	looptest.Check(t, err)
	defer listener.Release()
	looptest.Check(t, errOf(listener.Exec(t.Context(), "listen news")))
	forgotten, err := db.Acquire(t.Context())
	looptest.Check(t, err)
	defer forgotten.Release()
	looptest.Until(t, "a leak is reported", func() bool { return l.Now().Leaks > 0 })

	looptest.Check(t, errOf(forgotten.Exec(t.Context(), "notify news, 'hello'")))
	news, err := listener.Conn().WaitForNotification(t.Context())
	looptest.Check(t, err)
	looptest.Equal(t, "payload", news.Payload, "hello")
	time.Sleep(storetest.Brief)
	looptest.Equal(t, "leaks", l.Now().Leaks, 1)
}

func (pg postgres) tlsAndTheGuardApply(t *testing.T) {
	for _, params := range []string{"sslmode=require", "sslmode=require connect_timeout=30"} {
		l, cfg := storetest.Start(t, 1), pg.config(t, params)
		cfg.TLSConfig = pg.ClientTLS()
		db := open(t, l, "db", cfg)
		l.Refuse.Store(true)
		storetest.Is(t, db.Ping(t.Context()), storetest.ErrRefused)
		l.Refuse.Store(false)
		looptest.Equal(t, "TLS", ask[bool](t, db, "select ssl from pg_stat_ssl where pid = pg_backend_pid()"), true)
		looptest.Equal(t, "sockets that the guard saw in time", l.Guarded.Load(), 1)
	}
}

func (pg postgres) aUsersDialerIsKept(t *testing.T) {
	var dials atomic.Int64
	dialer := &net.Dialer{Control: func(string, string, syscall.RawConn) error { dials.Add(1); return nil }}
	cfg := pg.config(t, "")
	cfg.DialFunc, cfg.Host = dialer.DialContext, "db.invalid"
	cfg.LookupFunc = func(context.Context, string) ([]string, error) { return []string{"127.0.0.1"}, nil }
	observer, db := pg.observer(t), open(t, storetest.Start(t, 4), "db", cfg)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	sleepAside(ctx, db)
	untilSleeping(t, observer, 1)
	cancel()
	untilSleeping(t, observer, 0)
	looptest.Equal(t, "dials, with the cancel request's", dials.Load(), 2)
}

func (pg postgres) aBadPasswordStaysItsOwn(t *testing.T) {
	l := storetest.Start(t, 4)
	good, bad := open(t, l, "db", pg.config(t, "")), open(t, l, "db", pg.config(t, "password=wrong-secret"))
	looptest.Check(t, good.Ping(t.Context()))
	err := bad.Ping(t.Context())
	_, own := err.(*pgconn.ConnectError)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); !own || !ok || refusal.Code != "28P01" || strings.Contains(err.Error(), "wrong-secret") {
		t.Errorf("got %T: %v", err, err)
	}
	looptest.Check(t, good.Ping(t.Context()))
	looptest.Equal(t, "logins", l.Guarded.Load(), 2)
}

func (pg postgres) poolParametersApply(t *testing.T) {
	l := storetest.Start(t, 8)
	db := open(t, l, "db", pg.config(t, "pool_min_conns=2 pool_max_conns=2"))
	looptest.Until(t, "the minimum is open", func() bool { return l.Now().Idle == 2 })
	looptest.Check(t, db.AcquireFunc(t.Context(), func(*pgxpool.Conn) error {
		return db.AcquireFunc(t.Context(), func(*pgxpool.Conn) error {
			storetest.Is(t, db.Ping(looptest.Within(t, storetest.Brief)), loop.ErrTimeout)
			return nil
		})
	}))
	db.Close()
	l.UntilOpen(0)

	looptest.Check(t, open(t, l, "db", pg.config(t, "pool_max_conn_idle_time=20ms")).Ping(t.Context()))
	l.UntilOpen(0)
	db = open(t, l, "db", pg.config(t, "pool_max_conn_lifetime=20ms"))
	first := pid(t, db)
	looptest.Until(t, "the connection is replaced", func() bool { return pid(t, db) != first })

	if err := open(t, l, "db", pg.config(t, "pool_max_conns=many")).Ping(t.Context()); !strings.Contains(fmt.Sprint(err), "pool_max_conns") {
		t.Errorf("got %v", err)
	}
}

type poolTracer struct {
	note func(string)
}

func (poolTracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}
func (poolTracer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}
func (p poolTracer) TraceAcquireStart(ctx context.Context, pool *jackc.Pool, _ jackc.TraceAcquireStartData) context.Context {
	p.note("start:" + pool.Config().ConnConfig.User)
	return ctx
}
func (p poolTracer) TraceAcquireEnd(context.Context, *jackc.Pool, jackc.TraceAcquireEndData) {
	p.note("acquired")
}
func (p poolTracer) TraceRelease(*jackc.Pool, jackc.TraceReleaseData) { p.note("release") }

func (pg postgres) hooksRun(t *testing.T) {
	notes := make(chan string, 100)
	note := func(s string) { notes <- s }
	config, err := jackc.ParseConfig(pg.url("password=wrong"))
	looptest.Check(t, err)
	config.ConnConfig.Tracer = poolTracer{note: note}
	config.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error { c.Password = storetest.Password; return nil }
	config.AfterConnect = func(context.Context, *pgx.Conn) error { note("connected"); return nil }
	config.ShouldPing = func(context.Context, jackc.ShouldPingParams) bool { note("ping"); return true }
	config.PrepareConn = func(context.Context, *pgx.Conn) (bool, error) { note("prepare"); return true, nil }
	config.AfterRelease = func(*pgx.Conn) bool { note("released"); return false }
	config.BeforeClose = func(*pgx.Conn) { note("close") }
	l := storetest.Start(t, 4)
	db := pgxpool.NewWithConfig(l.Loop, "db", config)
	defer db.Close()
	looptest.Check(t, db.Ping(t.Context()))
	l.UntilOpen(0)
	var got []string
	for len(notes) > 0 {
		got = append(got, <-notes)
	}
	looptest.Equal(t, "hooks", strings.Join(got, " "), "start:postgres connected ping prepare acquired release released close")

	config.PrepareConn = func(context.Context, *pgx.Conn) (bool, error) { return false, nil }
	choosy := pgxpool.NewWithConfig(l.Loop, "db", config)
	defer choosy.Close()
	if err := choosy.Ping(t.Context()); !strings.Contains(fmt.Sprint(err), "PrepareConn") {
		t.Errorf("got %v", err)
	}
}

func (pg postgres) closeFailsWaitersAndAwaitsLeases(t *testing.T) {
	l := storetest.Start(t, 4)
	db := open(t, l, "db", pg.config(t, "pool_max_conns=1"))
	conn, err := db.Acquire(t.Context())
	looptest.Check(t, err)
	waiter := looptest.Aside(func() error { return db.Ping(t.Context()) })
	looptest.Until(t, "a call waits", func() bool { return l.Now().Waiting == 1 })
	closed := looptest.Aside(func() error { db.Close(); return nil })
	storetest.Is(t, <-waiter, puddle.ErrClosedPool)
	looptest.Check(t, conn.Ping(t.Context()))
	looptest.Equal(t, "Close has returned during a lease", len(closed), 0)
	conn.Release()
	<-closed
	l.UntilOpen(0)
}

func (pg postgres) interruptEndsAQuery(t *testing.T) {
	observer, l := pg.observer(t), storetest.Start(t, 4)
	db := open(t, l, "db", pg.config(t, ""))
	query := sleepAside(t.Context(), db)
	untilSleeping(t, observer, 1)
	looptest.Check(t, l.Clear(t.Context(), "db", loop.ClearOptions{Interrupt: true}))
	if <-query == nil {
		t.Error("the query succeeded")
	}
	untilSleeping(t, observer, 0)
	l.UntilOpen(0)
}

func (pg postgres) restartFailsNoLaterCall(t *testing.T) {
	l := storetest.Start(t, 8)
	db := open(t, l, "db", pg.config(t, ""))
	looptest.Together(t, 8, func(int) error { return errOf(db.Exec(t.Context(), "select pg_sleep(0.02)")) })
	looptest.Check(t, pg.Restart())
	looptest.Together(t, 8, func(int) error { return db.Ping(t.Context()) })
}
