package redispool_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/internal/storetest"
)

func TestManyClientsShareFewSlots(t *testing.T) {
	const clients, slots, turns = 200, 40, 5
	server, l, dialer, ctx := startRedis(t, "--databases", "200"), storetest.Start(t, slots), new(storetest.Dialer), t.Context()
	looptest.Together(t, clients, func(i int) error {
		c := open(t, l, optionsFor(server, noRetries, func(o *redis.Options) { o.DB, o.Dialer = i, dialer.DialContext }))
		for turn := range int64(turns) {
			if n, err := c.Incr(ctx, "n").Result(); err != nil || n != 2*turn+1 {
				return fmt.Errorf("client %d, turn %d: %d, %v", i, turn, n, err)
			}
			if _, err := c.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Incr(ctx, "n").Err() }); err != nil {
				return err
			}
		}
		return nil
	})
	want := fmt.Sprintf("cmdstat_incr:calls=%d,", 2*clients*turns)
	looptest.Equal(t, "each command ran once", strings.Contains(observe(t, server).Info(ctx, "commandstats").Val(), want), true)
	looptest.Equal(t, "sockets within the cap", dialer.Peak.Load() <= slots, true)
	looptest.Equal(t, "enough evictions", l.Now().EvictedDirect >= clients-slots, true)
}

func TestTLSAndTheGuardApply(t *testing.T) {
	server, l, ctx := startRedis(t), storetest.Start(t, 4), t.Context()
	o, err := redis.ParseURL("rediss://:" + storetest.Password + "@" + server.TLSAddr + "?dialer_retries=1")
	looptest.Check(t, err)
	if _, ok := errors.AsType[*tls.CertificateVerificationError](open(t, l, o).Ping(ctx).Err()); !ok {
		t.Error("an unknown certificate was not refused")
	}
	o.TLSConfig = &tls.Config{RootCAs: server.ClientTLS().RootCAs}
	c := open(t, l, o)
	l.Refuse.Store(true)
	storetest.Is(t, c.Ping(ctx).Err(), storetest.ErrRefused)
	storetest.Is(t, c.Subscribe(ctx).Ping(ctx), storetest.ErrRefused)
	l.Refuse.Store(false)
	looptest.Check(t, c.Ping(ctx).Err())
	looptest.Check(t, c.Subscribe(ctx).Ping(ctx))
	looptest.Equal(t, "sockets that the guard saw in time", l.Guarded.Load(), 3)

	for _, dial := range []func(context.Context, string, string) (net.Conn, error){
		new(storetest.Dialer).DialContext, l.DialContext, (&tls.Dialer{Config: server.ClientTLS()}).DialContext,
	} {
		o.Dialer = dial
		looptest.Check(t, open(t, l, o).Ping(ctx).Err())
	}
}

func TestABadPasswordStaysItsOwn(t *testing.T) {
	server, l := startRedis(t), storetest.Start(t, 4)
	good := open(t, l, optionsFor(server))
	looptest.Check(t, good.Ping(t.Context()).Err())
	err := open(t, l, optionsFor(server, func(o *redis.Options) { o.Password = "wrong-secret" })).Ping(t.Context()).Err()
	if !redis.IsAuthError(err) || strings.Contains(err.Error(), "wrong-secret") {
		t.Errorf("got %v", err)
	}
	looptest.Check(t, good.Ping(t.Context()).Err())
	looptest.Equal(t, "logins", l.Guarded.Load(), 2)
	l.UntilOpen(1)
}

func TestAFailedDialIsRetriedAsTheOptionsSay(t *testing.T) {
	var dials atomic.Int64
	c := open(t, storetest.Start(t, 4), &redis.Options{
		Addr: "127.0.0.1:1", DialerRetries: 3, DialerRetryTimeout: time.Millisecond,
		Dialer: func(context.Context, string, string) (net.Conn, error) {
			dials.Add(1)
			return nil, syscall.ECONNREFUSED
		},
	})
	looptest.Equal(t, "error", c.Ping(t.Context()).Err(), error(syscall.ECONNREFUSED))
	looptest.Equal(t, "dials", dials.Load(), 3)
}

func TestACommandIsRetriedOnTheOnlySlot(t *testing.T) {
	server, l := startRedis(t), storetest.Start(t, 1)
	observer, c := observe(t, server), open(t, l, optionsFor(server))
	popped := blockAside(t, c, observer)
	looptest.Check(t, observer.ClientKillByFilter(t.Context(), "type", "normal").Err())
	looptest.Check(t, observer.RPush(t.Context(), "never", "x").Err())
	looptest.Check(t, <-popped)
	looptest.Equal(t, "dials", l.Guarded.Load(), 2)
	looptest.Check(t, c.Ping(t.Context()).Err())
}

func TestAWatchDoesNotOutliveItsConnection(t *testing.T) {
	server, ctx := startRedis(t), t.Context()
	l := storetest.Start(t, 4)
	observer, c := observe(t, server), open(t, l, optionsFor(server))
	err := c.Watch(ctx, func(tx *redis.Tx) error {
		looptest.Check(t, observer.ClientKillByFilter(ctx, "type", "normal").Err())
		_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Incr(ctx, "n").Err() })
		return err
	}, "n")
	looptest.Equal(t, "dials, where a second would wait in a full pool", l.Guarded.Load(), 1)
	if err == nil || c.Get(ctx, "n").Err() != redis.Nil {
		t.Errorf("the transaction ran unwatched: %v", err)
	}
}

func TestAHookOnATxDoesNotLoseItsWatch(t *testing.T) {
	c, ctx := open(t, storetest.Start(t, 4), optionsFor(startRedis(t))), t.Context()
	err := c.Watch(ctx, func(tx *redis.Tx) error {
		tx.AddHook(new(recorder))
		looptest.Check(t, c.Incr(ctx, "n").Err())
		_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Incr(ctx, "n").Err() })
		return err
	}, "n")
	if n := c.Get(ctx, "n").Val(); n != "1" || !strings.Contains(fmt.Sprint(err), "AddHook") {
		t.Errorf("n is %s: %v", n, err)
	}
}

func TestTimeouts(t *testing.T) {
	server, l, ctx := startRedis(t), storetest.Start(t, 4), t.Context()
	hasty := open(t, l, optionsFor(server, func(o *redis.Options) { o.ContextTimeoutEnabled = true }))
	looptest.Check(t, hasty.Ping(ctx).Err())
	if err := hasty.BLPop(looptest.Within(t, storetest.Brief), 0, "other").Err(); !os.IsTimeout(err) && !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	l.UntilOpen(0)
	looptest.Equal(t, "the next reply", hasty.Echo(ctx, "mine").Val(), "mine")

	c := open(t, l, optionsFor(server, func(o *redis.Options) { o.PoolSize, o.PoolTimeout = 1, 2*storetest.Brief }))
	blocked := blockAside(t, c, observe(t, server))
	storetest.Is(t, c.Ping(looptest.Within(t, storetest.Brief)).Err(), loop.ErrTimeout)
	looptest.Equal(t, "error", c.Ping(ctx).Err(), redis.ErrPoolTimeout)
	looptest.Check(t, c.Close())
	storetest.Is(t, <-blocked, redis.ErrClosed)
	l.UntilOpen(1)
}

func TestARestartFailsNoLaterCommand(t *testing.T) {
	server, l, ctx := startRedis(t), storetest.Start(t, 8), t.Context()
	c := open(t, l, optionsFor(server, noRetries))
	sub := c.Subscribe(ctx, "news")
	defer sub.Close()
	news := sub.Channel()
	looptest.Together(t, 8, func(int) error { return c.Ping(ctx).Err() })
	looptest.Check(t, server.Restart())
	looptest.Together(t, 8, func(int) error { return c.Ping(ctx).Err() })
	looptest.Until(t, "the subscription is back", func() bool { return c.Publish(ctx, "news", "hello").Val() == 1 })
	looptest.Equal(t, "payload", (<-news).Payload, "hello")
}

func TestIdleOptionsApply(t *testing.T) {
	server, l, ctx := startRedis(t), storetest.Start(t, 8), t.Context()
	c := open(t, l, optionsFor(server, func(o *redis.Options) { o.MinIdleConns = 3 }))
	l.UntilOpen(3)
	c.Close()
	l.UntilOpen(0)

	looptest.Check(t, open(t, l, optionsFor(server, func(o *redis.Options) { o.ConnMaxIdleTime = storetest.Brief })).Ping(ctx).Err())
	l.UntilOpen(0)

	c = open(t, l, optionsFor(server, func(o *redis.Options) { o.MaxIdleConns = 1 }))
	looptest.Check(t, c.Watch(ctx, func(*redis.Tx) error { return c.Ping(ctx).Err() }))
	l.UntilOpen(1)

	c = open(t, l, optionsFor(server, noRetries, func(o *redis.Options) { o.ConnMaxLifetime = storetest.Brief }))
	first := c.ClientID(ctx).Val()
	looptest.Until(t, "the connection is replaced", func() bool {
		id, err := c.ClientID(ctx).Result()
		looptest.Check(t, err)
		return id != first
	})
}

func TestOptionsThatCannotBeObeyedAreNamed(t *testing.T) {
	l := storetest.Start(t, 4)
	for name, o := range map[string]*redis.Options{
		"PoolFIFO":                 {PoolFIFO: true},
		"PipelinePoolSize":         {PipelinePoolSize: 4},
		"ClientSideCacheConfig":    {ClientSideCacheConfig: new(redis.ClientSideCacheConfig)},
		"MaintNotificationsConfig": {MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeEnabled}},
	} {
		o.Dialer = func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("dialled") }
		c := open(t, l, o)
		for _, err := range []error{c.Ping(t.Context()).Err(), c.Subscribe(t.Context()).Ping(t.Context())} {
			if !strings.Contains(fmt.Sprint(err), name) {
				t.Errorf("%s: got %v", name, err)
			}
		}
	}
}

func TestAConnectionWhoseCallerHasLeftIsClosed(t *testing.T) {
	server, l, proceed := startRedis(t), storetest.Start(t, 4), make(chan struct{})
	conn := open(t, l, optionsFor(server, func(o *redis.Options) {
		o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			<-proceed
			return l.DialContext(ctx, network, addr)
		}
	})).Conn()
	defer conn.Close()
	storetest.Is(t, conn.Ping(looptest.Within(t, storetest.Brief)).Err(), context.DeadlineExceeded)
	l.UntilOpen(1)
	close(proceed)
	l.UntilOpen(0)
}
