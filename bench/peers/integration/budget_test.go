package integration

import (
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"testing"

	"github.com/berth/berth/loop/httppool"
)

func TestRedisPostgresAndHTTPShareOneBudget(t *testing.T) {
	const maxConnections, poolSize, callers, turns = 8, 3, 16, 20
	redisServer, postgres, web := startRedis(t), startPostgres(t), startNginx(t, 20)
	l := startLoop(t, maxConnections)
	cache, db := redisOn(t, l, redisServer.Addr(), poolSize), pgxOn(t, l, postgres, poolSize)
	client := &http.Client{Transport: httppool.NewTransport(l), Timeout: patience}

	// HTTP takes every slot first, so the database clients must evict to start.
	for _, addr := range web.Addrs[:maxConnections] {
		mustGet(t, client, "http://"+addr+"/echo")
	}
	if idle := statsOf(t, l).Idle; idle != maxConnections {
		t.Fatalf("%d connections are idle, want %d", idle, maxConnections)
	}

	passAround := func(n int) error {
		nonce := strconv.Itoa(n)
		fromRedis, err := cache.Echo(t.Context(), nonce).Result()
		if err != nil {
			return err
		}
		var fromPostgres string
		if err := db.QueryRow(t.Context(), "select $1::text", fromRedis).Scan(&fromPostgres); err != nil {
			return err
		}
		got, err := get(client, "http://"+web.Addrs[n%len(web.Addrs)]+"/echo?"+fromPostgres)
		if err == nil && got.body != nonce {
			return fmt.Errorf("%s came back as %q", nonce, got.body)
		}
		return err
	}
	var all sync.WaitGroup
	for caller := range callers {
		all.Go(func() {
			for turn := range turns {
				if err := passAround(caller*turns + turn); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	all.Wait()

	theirs := int(cache.PoolStats().TotalConns) + int(db.Stat().TotalConns())
	if stats := statsOf(t, l); stats.PeakOpen != maxConnections || stats.EvictedDirect == 0 || stats.Leased > theirs {
		t.Errorf("peak of %d open, %d evicted, %d leased for the clients' %d", stats.PeakOpen, stats.EvictedDirect, stats.Leased, theirs)
	}
	check(t, cache.Close())
	db.Close()
	eventually(t, "the clients' slots are free", func() bool { return statsOf(t, l).Leased == 0 })
}
