package databases

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// MySQL's driver hangs up at a timeout, and the server runs the query to its end. The
// queries sleep, so the result depends on the pool and not on the machine's speed.
func TestTwiceCapacityWithTimeoutsOnMariaDB(t *testing.T) {
	const (
		limit            = 20
		meanQuery        = 100 * time.Millisecond
		deadline         = time.Second
		warmUp, measured = 3 * time.Second, 5 * time.Second
	)
	r := newRig(t, backends[2], limit)
	db := r.open(0)
	// A session that has been told to quit is no longer running a query.
	peak := r.watch("SELECT count(*) FROM information_schema.processlist WHERE user = 't0' AND command != 'Quit'")

	var goodWork, timeouts atomic.Int64
	var wg sync.WaitGroup
	random, began := rand.New(rand.NewPCG(1, 2)), time.Now()
	for at := time.Duration(0); at < warmUp+measured; at += meanQuery / limit / 2 {
		time.Sleep(at - time.Since(began))
		work := time.Duration(min(random.ExpFloat64(), 8) * float64(meanQuery))
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			defer cancel()
			_, err := db.ExecContext(ctx, fmt.Sprintf("DO SLEEP(%f)", work.Seconds()))
			if ended := time.Since(began); err != nil {
				timeouts.Add(1)
			} else if ended > warmUp && ended <= warmUp+measured {
				goodWork.Add(int64(work))
			}
		})
	}
	wg.Wait()
	share, sessions := float64(goodWork.Load())/float64(limit*measured), peak()
	t.Logf("%.0f%% of capacity finished, %d calls failed, and the server had at most %d sessions", 100*share, timeouts.Load(), sessions)
	if share < 0.85 || sessions > limit*3/2 || timeouts.Load() == 0 {
		t.Fail()
	}
}
