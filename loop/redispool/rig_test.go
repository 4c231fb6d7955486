package redispool_test

import (
	"context"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/internal/storetest"
	"github.com/berth/berth/loop/redispool"
)

func startRedis(t *testing.T, args ...string) *servers.Server {
	return servers.ForTest(t, func() (*servers.Server, error) { return servers.Redis(storetest.Password, true, args...) })
}

func optionsFor(s *servers.Server, adjust ...func(*redis.Options)) *redis.Options {
	o := &redis.Options{Addr: s.Addr(), Password: storetest.Password, ReadTimeout: looptest.Patience, DialTimeout: looptest.Patience}
	for _, f := range adjust {
		f(o)
	}
	return o
}

func noRetries(o *redis.Options) { o.MaxRetries, o.DialerRetries = -1, 1 }

func open(t *testing.T, l *storetest.Loop, o *redis.Options) *redispool.Client {
	c := redispool.NewClient(l.Loop, o)
	t.Cleanup(func() { c.Close() })
	return c
}

// observe returns a client outside any loop.
func observe(t *testing.T, s *servers.Server) *redis.Client {
	c := redis.NewClient(optionsFor(s))
	t.Cleanup(func() { c.Close() })
	return c
}

// blockAside returns once a BLPOP of c's waits on the server for the list "never".
func blockAside(t *testing.T, c redis.Cmdable, observer *redis.Client) <-chan error {
	result := looptest.Aside(func() error { return c.BLPop(context.Background(), 0, "never").Err() })
	looptest.Until(t, "a command blocks", func() bool {
		return strings.Contains(observer.Info(t.Context(), "clients").Val(), "blocked_clients:1")
	})
	return result
}

// A recorder is a hook that notes what passes it, other than a login.
type recorder struct {
	mu   sync.Mutex
	seen []string
}

func (r *recorder) note(what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !strings.HasPrefix(what, "hello") && !strings.HasPrefix(what, "client") {
		r.seen = append(r.seen, what)
	}
}

func (r *recorder) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.seen, " ")
}

func (r *recorder) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		r.note("dial")
		return next(ctx, network, addr)
	}
}

func (r *recorder) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		r.note(cmd.Name())
		return next(ctx, cmd)
	}
}

func (r *recorder) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		var names []string
		for _, cmd := range cmds {
			names = append(names, cmd.Name())
		}
		r.note(strings.Join(names, "+"))
		return next(ctx, cmds)
	}
}
