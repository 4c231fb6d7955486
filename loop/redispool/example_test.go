package redispool_test

import (
	"context"
	"fmt"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/redispool"
)

func Example() {
	ctx := context.Background()
	l, err := loop.New(loop.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	go l.Run(ctx)

	options, err := redis.ParseURL("rediss://127.0.0.1:6379/0")
	if err != nil {
		log.Fatal(err)
	}
	cache := redispool.NewClient(l, options)
	defer cache.Close()

	fmt.Println(cache.Incr(ctx, "visits").Result())
}

func ExampleShards() {
	var l *loop.Loop // a running loop
	ring := redis.NewRing(&redis.RingOptions{
		Addrs:     map[string]string{"a": "127.0.0.1:6379", "b": "127.0.0.1:6380"},
		NewClient: redispool.Shards(l),
	})
	defer ring.Close()
}
