package loop_test

import (
	"fmt"
	"log"
	"sync"

	"github.com/berth/berth/loop"
)

// A handle saves repeating the name of a peer.
func ExampleLoop_Peer() {
	addr, stopServer := exampleServer()
	defer stopServer()
	ctx, l, stop := examplePool(loop.DefaultConfig())
	defer stop()

	cache := l.Peer(addr)
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for range 250 {
				conn, err := cache.Checkout(ctx)
				if err != nil {
					log.Fatal(err)
				}
				conn.Release() // after one request and its reply
			}
		})
	}
	callers.Wait()

	stats, err := l.Stats(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(stats.Checkouts, "checkouts,", stats.Leased, "leased")
	// Output: 1000 checkouts, 0 leased
}
