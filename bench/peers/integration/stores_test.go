package integration

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop/mongopool"
	"github.com/berth/berth/loop/pgxpool"
	"github.com/berth/berth/loop/redispool"
)

// Each transaction holds a slot while it needs another, and there are more transactions than slots.
func TestTransactionsThatCallRedisAndMongoDBAllFinish(t *testing.T) {
	const maxConnections, callers = 10, 30
	mongoServer := servers.ForTest(t, func() (*servers.Server, error) { return servers.Mongo(false) })
	redisServer, postgres, l := startRedis(t), startPostgres(t), startLoop(t, maxConnections)
	cfg, err := pgx.ParseConfig(postgresURL(postgres))
	check(t, err)
	db := pgxpool.New(l, "db", cfg)
	defer db.Close()
	cache := redispool.NewClient(l, &redis.Options{Addr: redisServer.Addr(), Password: password})
	defer cache.Close()
	documents, err := mongopool.Connect(l, "documents", options.Client().SetHosts(mongoServer.Addrs))
	check(t, err)
	defer documents.Disconnect(context.Background())

	ctx := within(t, patience)
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			err := pgx.BeginFunc(ctx, db, func(pgx.Tx) error {
				if err := documents.Ping(ctx, nil); err != nil {
					return fmt.Errorf("MongoDB: %w", err)
				}
				return cache.Incr(ctx, "finished").Err()
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if finished, err := cache.Get(ctx, "finished").Int(); finished != callers {
		t.Errorf("%d of %d finished: %v", finished, callers, err)
	}
}
