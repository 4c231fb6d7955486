package redispool_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/internal/storetest"
)

// client is what the two clients share.
type client interface {
	redis.Cmdable
	Do(context.Context, ...any) *redis.Cmd
	Watch(context.Context, func(*redis.Tx) error, ...string) error
	Subscribe(context.Context, ...string) *redis.PubSub
	Conn() *redis.Conn
	AddHook(redis.Hook)
	Close() error
}

func TestBehavesAsGoRedis(t *testing.T) {
	server := startRedis(t)
	ctx := looptest.Within(t, looptest.Patience)
	// watch increments n in a transaction, during which another connection may change it.
	watch := func(c client, disturb bool) error {
		return c.Watch(ctx, func(tx *redis.Tx) error {
			n, _ := tx.Get(ctx, "n").Int()
			if disturb {
				c.Set(ctx, "n", 100, 0)
			}
			_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Set(ctx, "n", n+1, 0).Err() })
			return err
		}, "n")
	}
	steps := []struct {
		name, want string
		run        func(client) any
	}{
		{"set", "set a 1: OK", func(c client) any { return c.Set(ctx, "a", 1, 0) }},
		{"nil", "true", func(c client) any { return c.Get(ctx, "none").Err() == redis.Nil }},
		{"server's error", "true", func(c client) any { return redis.HasErrorPrefix(c.LPop(ctx, "a").Err(), "WRONGTYPE") }},
		{"script", "1", func(c client) any { return redis.NewScript("return redis.call('get', 'a')").Run(ctx, c, nil).Val() }},
		{"pipeline", "[incr a: 2 get none: redis: nil incr a: 3]redis: nil", func(c client) any {
			p := c.Pipeline()
			p.Incr(ctx, "a")
			p.Get(ctx, "none")
			p.Incr(ctx, "a")
			return fmt.Sprint(p.Exec(ctx))
		}},
		{"pipeline with its own MULTI", "[multi: OK incr a: QUEUED exec: [4]] <nil>", func(c client) any {
			p := c.Pipeline()
			p.Do(ctx, "multi")
			p.Do(ctx, "incr", "a")
			p.Do(ctx, "exec")
			return fmt.Sprint(p.Exec(ctx))
		}},
		{"transaction", "[incr a: 5 incr a: 6] <nil>", func(c client) any {
			p := c.TxPipeline()
			p.Incr(ctx, "a")
			p.Incr(ctx, "a")
			return fmt.Sprint(p.Exec(ctx))
		}},
		{"aborted transaction", "true 6", func(c client) any {
			p := c.TxPipeline()
			p.Incr(ctx, "a")
			p.Do(ctx, "nonsense")
			_, err := p.Exec(ctx)
			return fmt.Sprint(redis.IsExecAbortError(err), " ", c.Get(ctx, "a").Val())
		}},
		{"watch", "<nil> 1", func(c client) any { return fmt.Sprint(watch(c, false), " ", c.Get(ctx, "n").Val()) }},
		{"disturbed watch", "true 100", func(c client) any {
			return fmt.Sprint(watch(c, true) == redis.TxFailedErr, " ", c.Get(ctx, "n").Val())
		}},
		{"abandoned watch", "<nil>", func(c client) any {
			ended, cancel := context.WithCancel(ctx)
			c.Watch(ended, func(*redis.Tx) error { cancel(); return nil }, "n")
			cancel()
			c.Incr(ctx, "n")
			_, err := c.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Incr(ctx, "n").Err() })
			return err
		}},
		{"watch that is left in MULTI", "mine", func(c client) any {
			c.Watch(ctx, func(tx *redis.Tx) error { return tx.Process(ctx, redis.NewStatusCmd(ctx, "multi")) }, "n")
			return c.Echo(ctx, "mine").Val()
		}},
		{"blocking", "[list x]", func(c client) any {
			time.AfterFunc(storetest.Brief, func() { c.RPush(ctx, "list", "x") })
			return c.BLPop(ctx, 0, "list").Val()
		}},
		{"pub/sub", "hello", func(c client) any {
			sub := c.Subscribe(ctx, "news")
			defer sub.Close()
			sub.Receive(ctx)
			c.Publish(ctx, "news", "hello")
			return looptest.Receive(t, sub.Channel()).Payload
		}},
		{"a Conn keeps its state to itself", "true 6", func(c client) any {
			conn := c.Conn()
			defer conn.Close()
			conn.Select(ctx, 15)
			return fmt.Sprint(conn.Get(ctx, "a").Err() == redis.Nil, " ", c.Get(ctx, "a").Val())
		}},
		{"closed", "true true", func(c client) any {
			c.Close()
			p := c.Pipeline()
			get := p.Get(ctx, "a")
			p.Exec(ctx)
			return fmt.Sprint(c.Ping(ctx).Err() == redis.ErrClosed, get.Err() == redis.ErrClosed)
		}},
	}
	for protocol, hash := range map[int]string{2: "[f v]", 3: "map[f:v]"} {
		l := storetest.Start(t, 4)
		on := func(db int) *redis.Options {
			return optionsFor(server, func(o *redis.Options) { o.Protocol, o.DB = protocol, 2*protocol+db })
		}
		for name, c := range map[string]client{"go-redis": redis.NewClient(on(0)), "redispool": open(t, l, on(1))} {
			name = fmt.Sprintf("%s, RESP%d: ", name, protocol)
			c.HSet(ctx, "hash", "f", "v")
			looptest.Equal(t, name+"hash", fmt.Sprint(c.Do(ctx, "hgetall", "hash").Val()), hash)
			for _, step := range steps {
				looptest.Equal(t, name+step.name, fmt.Sprint(step.run(c)), step.want)
			}
		}
		l.UntilOpen(0)
	}
}

func TestHooksSeeEachCallOnce(t *testing.T) {
	server, ctx := startRedis(t), t.Context()
	o := optionsFor(server, func(o *redis.Options) { o.PipelinePoolSize = -1 })
	for _, c := range []client{redis.NewClient(o), open(t, storetest.Start(t, 4), o)} {
		first, second := new(recorder), new(recorder)
		c.AddHook(first)
		c.AddHook(second)
		incr := func(p redis.Pipeliner) error { return p.Incr(ctx, "n").Err() }
		c.Ping(ctx)
		c.Pipelined(ctx, incr)
		c.TxPipelined(ctx, incr)
		c.Watch(ctx, func(tx *redis.Tx) error { return tx.Get(ctx, "n").Err() }, "n")
		c.Close()
		const want = "ping dial incr multi+incr+exec watch get unwatch"
		looptest.Equal(t, fmt.Sprintf("%T's hooks", c), first.String()+"; "+second.String(), want+"; "+want)
	}
}

// A breaker is a Limiter that refuses every call once two have failed.
type breaker struct {
	recorder
	failures atomic.Int64
}

var errBreakerOpen = errors.New("the breaker is open")

func (b *breaker) Allow() error {
	if b.failures.Load() >= 2 {
		return errBreakerOpen
	}
	b.note("allow")
	return nil
}

func (b *breaker) ReportResult(err error) {
	if b.note(fmt.Sprint(err == nil)); err != nil {
		b.failures.Add(1)
	}
}

func TestALimiterSeesEachAttemptOnce(t *testing.T) {
	server, l, ctx := startRedis(t), storetest.Start(t, 4), t.Context()
	for name, newClient := range bothClients(t, l) {
		limiter := new(breaker)
		o := optionsFor(server, noRetries, func(o *redis.Options) { o.Limiter = limiter })
		c := newClient(o)
		c.Ping(ctx)
		c.Watch(ctx, func(*redis.Tx) error { return nil }, "n")
		o.Network, o.Addr = "unix", t.TempDir()+"/none"
		down := newClient(o)
		down.Ping(ctx)
		down.Ping(ctx)
		storetest.Is(t, down.Ping(ctx).Err(), errBreakerOpen)
		looptest.Equal(t, name, limiter.String(), "allow true allow true allow true allow false allow false")
	}
}

// A Dialer may lead elsewhere next time, so go-redis spends MaxRetries on it too.
func TestAUsersDialerGetsEveryRetry(t *testing.T) {
	for name, newClient := range bothClients(t, storetest.Start(t, 4)) {
		var dials atomic.Int64
		newClient(&redis.Options{
			Addr: "127.0.0.1:1", MaxRetries: 2, DialerRetries: 2, DialerRetryTimeout: time.Millisecond,
			Dialer: func(context.Context, string, string) (net.Conn, error) {
				dials.Add(1)
				return nil, &net.OpError{Op: "dial", Err: errors.New("down")}
			},
		}).Ping(t.Context())
		looptest.Equal(t, name+"'s dials", dials.Load(), 3*2)
	}
}

func bothClients(t *testing.T, l *storetest.Loop) map[string]func(*redis.Options) client {
	return map[string]func(*redis.Options) client{
		"redispool": func(o *redis.Options) client { return open(t, l, o) },
		"go-redis": func(o *redis.Options) client {
			o.PipelinePoolSize = -1
			c := redis.NewClient(o)
			t.Cleanup(func() { c.Close() })
			return c
		},
	}
}
