package redispool_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/internal/storetest"
	"github.com/berth/berth/loop/redispool"
)

// exercise increments each key three times: alone, in a pipeline and under a Watch.
func exercise(t *testing.T, c redis.UniversalClient, keys int) {
	ctx := t.Context()
	looptest.Together(t, keys, func(i int) error {
		key := fmt.Sprint("key", i)
		incr := func(p redis.Pipeliner) error { return p.Incr(ctx, key).Err() }
		c.Incr(ctx, key)
		c.Pipelined(ctx, incr)
		c.Watch(ctx, func(tx *redis.Tx) error { _, err := tx.TxPipelined(ctx, incr); return err }, key)
		if n, err := c.Get(ctx, key).Int(); n != 3 {
			return fmt.Errorf("%s is %d: %v", key, n, err)
		}
		return nil
	})
	err := c.Watch(ctx, func(tx *redis.Tx) error {
		looptest.Check(t, c.Incr(ctx, "key0").Err())
		_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Incr(ctx, "key0").Err() })
		return err
	}, "key0")
	storetest.Is(t, err, redis.TxFailedErr)
}

func TestARingsShardsShareFewSlots(t *testing.T) {
	const shards, slots = 200, 40
	server, l, dialer := startRedis(t, "--databases", "200"), storetest.Start(t, slots), new(storetest.Dialer)
	// A ring tells shards apart by address. Here each address stands for a database.
	addrs := map[string]string{}
	for i := range shards {
		addrs[fmt.Sprint("shard", i)] = fmt.Sprint(i)
	}
	ring := redis.NewRing(&redis.RingOptions{
		Addrs: addrs, Password: storetest.Password, MaxRetries: -1, ReadTimeout: looptest.Patience, DialTimeout: looptest.Patience,
		HeartbeatFrequency: time.Hour, Dialer: dialer.DialContext,
		NewClient: func(o *redis.Options) *redis.Client {
			fmt.Sscan(o.Addr, &o.DB)
			o.Addr = server.Addr()
			return redispool.Shards(l.Loop)(o)
		},
	})
	exercise(t, ring, 3*shards)
	looptest.Equal(t, "sockets within the cap", dialer.Peak.Load() <= slots, true)
	looptest.Check(t, ring.Close())
	l.UntilOpen(0)
}

func TestAHookOnAShardRunsAndConnectionsAreStillReused(t *testing.T) {
	server, l, hook := startRedis(t), storetest.Start(t, 4), new(recorder)
	shard := redispool.Shards(l.Loop)(optionsFor(server))
	defer shard.Close()
	shard.AddHook(hook)
	for range 4 {
		looptest.Check(t, shard.Ping(t.Context()).Err())
	}
	looptest.Equal(t, "calls", hook.String(), "ping dial ping dial ping ping")
}

func TestAClusterFollowsRedirections(t *testing.T) {
	const halfOfSlots = 8192
	ctx, l := t.Context(), storetest.Start(t, 4)
	var addrs []string
	var nodes []*redis.Client
	for i := range 2 {
		bus, err := net.Listen("tcp", "127.0.0.1:0")
		looptest.Check(t, err)
		_, busPort, _ := net.SplitHostPort(bus.Addr().String())
		bus.Close()
		server := servers.ForTest(t, func() (*servers.Server, error) {
			return servers.Redis(storetest.Password, false, "--cluster-enabled", "yes", "--cluster-port", busPort)
		})
		addrs, nodes = append(addrs, server.Addr()), append(nodes, observe(t, server))
		looptest.Check(t, nodes[i].ClusterAddSlotsRange(ctx, i*halfOfSlots, (i+1)*halfOfSlots-1).Err())
		host, port, _ := net.SplitHostPort(server.Addr())
		looptest.Check(t, nodes[0].Do(ctx, "cluster", "meet", host, port, busPort).Err())
	}
	for _, node := range nodes {
		looptest.Until(t, "the cluster is up", func() bool { return strings.Contains(node.ClusterInfo(ctx).Val(), "cluster_state:ok") })
	}
	cluster := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: addrs, Password: storetest.Password, ReadTimeout: looptest.Patience, DialTimeout: looptest.Patience, NewClient: redispool.Shards(l.Loop),
		// This map is wrong for half of the keys, so they are redirected.
		ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
			return []redis.ClusterSlot{{End: 2*halfOfSlots - 1, Nodes: []redis.ClusterNode{{Addr: addrs[0]}}}}, nil
		},
	})
	exercise(t, cluster, 40)
	looptest.Equal(t, "the second node has keys", nodes[1].DBSize(ctx).Val() > 0, true)
	looptest.Check(t, cluster.Close())
	l.UntilOpen(0)
}
