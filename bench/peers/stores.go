package main

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	jackc "github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/mongo"
	mongooptions "go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/mongopool"
	"github.com/berth/berth/loop/pgxpool"
	"github.com/berth/berth/loop/redispool"
)

// storeConns is the number of callers in a store's row, and each client's limit of connections.
const storeConns = 16

// A store connects a client to j's server: through l, or by itself if l is nil.
// Both get the same options.
type store func(j job, l *loop.Loop) (call func(context.Context) error, closeClient func(), err error)

var (
	pgxRow = storeRow("pgxpool", "PostgreSQL through native pgx", "jackc's pgxpool", postgres, pgxStore)

	goRedisRow = storeRow("redispool", "Redis PING through go-redis", "go-redis",
		func(settings) (*servers.Server, error) { return servers.Redis("", false) }, redisStore)

	mongoRow = storeRow("mongopool", "MongoDB ping", "the driver's pool",
		func(settings) (*servers.Server, error) { return servers.Mongo(false) }, mongoStore)
)

func storeRow(name, title, plain string, server func(settings) (*servers.Server, error), s store) row {
	return row{
		name: name, title: fmt.Sprintf("%s, %d callers on %[2]d connections", title, storeConns), server: server, noisy: true, doesIO: true,
		note:       "Both have the same options. Percentiles are of whole calls.",
		contenders: []contender{{"berth", s.throughBerth}, {plain, func(j job) (sample, error) { return s.measure(j, nil) }}},
		targets:    []target{atLeast(0.95, rate, "berth", plain)},
	}
}

func (s store) throughBerth(j job) (sample, error) {
	b, err := startBerth(loop.DefaultConfig().MaxConnections, nil)
	if err != nil {
		return nil, err
	}
	defer b.stop()
	return s.measure(j, b.Loop)
}

// measure runs twice, so that the connections are open for the run that counts.
func (s store) measure(j job, l *loop.Loop) (sample, error) {
	call, closeClient, err := s(j, l)
	if err != nil {
		return nil, err
	}
	defer closeClient()
	run := func() (sample, error) {
		return j.drive(j.size(storeConns), func(c *caller) error {
			defer c.waitedSince(c.clock())
			return call(c.ctx)
		})
	}
	if _, err := run(); err != nil {
		return nil, err
	}
	return run()
}

func pgxStore(j job, l *loop.Loop) (func(context.Context) error, func(), error) {
	conns := j.size(storeConns)
	config, err := jackc.ParseConfig(fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=disable&pool_min_conns=%d&pool_max_conns=%[3]d", sqlPassword, j.Addrs[0], conns))
	if err != nil {
		return nil, nil, err
	}
	var db interface {
		QueryRow(context.Context, string, ...any) pgx.Row
		Close()
	}
	if l != nil {
		db = pgxpool.NewWithConfig(l, "only", config)
	} else if db, err = jackc.NewWithConfig(context.Background(), config); err != nil {
		return nil, nil, err
	}
	return func(ctx context.Context) error { return db.QueryRow(ctx, "select $1::int", 1).Scan(new(int)) }, db.Close, nil
}

func redisStore(j job, l *loop.Loop) (func(context.Context) error, func(), error) {
	o := &redis.Options{Addr: j.Addrs[0], PoolSize: j.size(storeConns)}
	var client *redis.Client
	if l != nil {
		client = redispool.NewClient(l, o).Client
	} else {
		client = redis.NewClient(o)
	}
	return func(ctx context.Context) error { return client.Ping(ctx).Err() }, func() { client.Close() }, nil
}

func mongoStore(j job, l *loop.Loop) (func(context.Context) error, func(), error) {
	o := mongooptions.Client().SetHosts(j.Addrs).SetMaxPoolSize(uint64(j.size(storeConns)))
	var client *mongo.Client
	var err error
	if l != nil {
		client, err = mongopool.Connect(l, "only", o)
	} else {
		client, err = mongo.Connect(o)
	}
	return func(ctx context.Context) error { return client.Ping(ctx, nil) }, func() { client.Disconnect(context.Background()) }, err
}
