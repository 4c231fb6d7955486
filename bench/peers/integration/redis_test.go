package integration

import (
	"context"
	"crypto/tls"
	"net"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/berth/berth/loop"
)

// redisOn returns a client that holds at most size connections for commands and pipelines.
func redisOn(t *testing.T, l *loop.Loop, addr string, size int, adjust ...func(*redis.Options)) *redis.Client {
	options := &redis.Options{
		Addr: addr, Password: password, Dialer: l.DialContext,
		PoolSize: size, MaxActiveConns: size, PipelinePoolSize: -1,
		DialTimeout: patience, ReadTimeout: patience,
	}
	for _, f := range adjust {
		f(options)
	}
	client := redis.NewClient(options)
	t.Cleanup(func() { client.Close() })
	return client
}

func TestAClientsIdleConnectionIsNotEvicted(t *testing.T) {
	server, l := startRedis(t), startLoop(t, 1)
	client := redisOn(t, l, server.Addr(), 1)
	check(t, client.Ping(t.Context()).Err())
	if theirs, ours := client.PoolStats(), statsOf(t, l); theirs.IdleConns != 1 || ours.Leased != 1 || ours.Idle != 0 {
		t.Fatalf("go-redis has %d idle; berth has %d leased and %d idle", theirs.IdleConns, ours.Leased, ours.Idle)
	}
	_, err := l.Checkout(within(t, brief), server.Addr())
	wantSlotTimeout(t, err)

	check(t, client.Close())
	_, err = l.Checkout(t.Context(), server.Addr())
	check(t, err)
}

func TestGoRedisOpensMoreThanPoolSize(t *testing.T) {
	server := startRedis(t)
	pipeline := func(c *redis.Client) error {
		_, err := c.Pipelined(t.Context(), func(p redis.Pipeliner) error { return p.Ping(t.Context()).Err() })
		return err
	}
	subscribe := func(c *redis.Client) error {
		_, err := c.Subscribe(t.Context(), "news").Receive(t.Context())
		return err
	}
	for _, test := range []struct {
		name             string
		pipelinePoolSize int
		use              func(*redis.Client) error
		want             int
	}{
		{"pipeline", 0, pipeline, 2},
		{"pipeline without its pool", -1, pipeline, 1},
		{"subscription", -1, subscribe, 2},
	} {
		t.Run(test.name, func(t *testing.T) {
			l := startLoop(t, 4)
			client := redisOn(t, l, server.Addr(), 1, func(o *redis.Options) { o.PipelinePoolSize = test.pipelinePoolSize })
			check(t, client.Ping(t.Context()).Err())
			check(t, test.use(client))
			if open := statsOf(t, l).Open; open != test.want {
				t.Fatalf("%d connections for a PoolSize of 1, want %d", open, test.want)
			}
		})
	}
}

func TestGoRedisIgnoresTLSConfigOnceItHasADialer(t *testing.T) {
	server, l := startRedis(t), startLoop(t, 4)
	ignored := redisOn(t, l, server.Addr(), 1, func(o *redis.Options) { o.TLSConfig = server.ClientTLS() })
	if err := ignored.Ping(t.Context()).Err(); err != nil {
		t.Fatalf("go-redis no longer logs in to a plain-text port despite TLSConfig: %v", err)
	}

	secure := redisOn(t, l, server.TLSAddr, 1, func(o *redis.Options) {
		o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := l.DialContext(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return tls.Client(conn, server.ClientTLS()), nil
		}
	})
	check(t, secure.Ping(t.Context()).Err())
	check(t, secure.Close())
	eventually(t, "the TLS connection's slot is free", func() bool { return statsOf(t, l).Open == 1 })
}

// With no retries, the first command after the restart succeeds only if go-redis
// can look at the dead socket through SyscallConn.
func TestGoRedisReplacesAConnectionThatDiedIdle(t *testing.T) {
	server, l := startRedis(t), startLoop(t, 1)
	client := redisOn(t, l, server.Addr(), 1, func(o *redis.Options) { o.MaxRetries = -1 })
	check(t, client.Ping(t.Context()).Err())
	check(t, server.Restart())
	check(t, client.Ping(t.Context()).Err())
	if stats := statsOf(t, l); stats.Dials != 2 || stats.Open != 1 {
		t.Fatalf("%d dials and %d open, want 2 and 1", stats.Dials, stats.Open)
	}
}
