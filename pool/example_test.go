package pool_test

import (
	"fmt"
	"time"

	"github.com/berth/berth/pool"
)

// A driver on virtual time, whose peer never answers.
func Example() {
	pl := pool.New(pool.Config{
		MaxConnections: 1, MaxConnecting: 1, MaxConnectingTotal: 1, MaxWaiters: 1, ConnectTimeout: time.Minute,
	}, pool.DetailNone, 1)
	waiter := &pool.Waiter{Peer: "db", Contact: &pool.Contact{Key: "db", Endpoints: make([]pool.Endpoint, 1)}, Deadline: 5 * time.Second}
	pl.Checkout(waiter)

	for {
		for a := pl.Next(); a != nil; a = pl.Next() {
			switch a.Op {
			case pool.OpConnect:
				fmt.Println("connect to", a.Conn.Peer())
			case pool.OpFail:
				fmt.Println(a.Failure.Cause, "after", a.Failure.Waited, "in stage", a.Failure.Stage)
			}
		}
		at, due := pl.NextDeadline()
		if !due || !waiter.Waiting() {
			break
		}
		pl.SetTime(at)
	}
	// Output:
	// connect to db
	// timed out after 5s in stage connect
}
