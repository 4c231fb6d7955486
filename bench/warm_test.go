package bench

import (
	"context"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// warmBlock is how many operations run before the other side gets its turn.
// Taking turns gives both the same share of the machine's noise.
const warmBlock = 20_000

// BenchmarkWarmCheckout is one caller that checks out and releases an idle
// connection. x-bare is its time over that of a bare two-channel round trip.
func BenchmarkWarmCheckout(b *testing.B) {
	b.Run("context=background", func(b *testing.B) { warmCheckout(context.Background(), b) })
	b.Run("context=deadline", func(b *testing.B) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
		defer cancel()
		warmCheckout(ctx, b)
	})
}

func warmCheckout(ctx context.Context, b *testing.B) {
	r := newRig(b, loop.DefaultConfig())
	must(b, cycle(ctx, r.Loop, r.peers[0], 1))

	requests, replies := make(chan int, 1), make(chan int, 1)
	defer close(requests)
	go func() {
		for n := range requests {
			replies <- n
		}
	}()

	var bare time.Duration
	b.ReportAllocs()
	b.ResetTimer()
	for left := b.N; left > 0; left -= warmBlock {
		n := min(left, warmBlock)
		b.StartTimer()
		must(b, cycle(ctx, r.Loop, r.peers[0], n))
		b.StopTimer()

		began := time.Now()
		for i := range n {
			requests <- i
			<-replies
		}
		bare += time.Since(began)
	}
	b.ReportMetric(float64(bare)/float64(b.N), "bare-ns/op")
	b.ReportMetric(float64(b.Elapsed())/float64(bare), "x-bare")
	r.reportPeak()
	if dials := r.stats().Dials; dials != 1 {
		b.Errorf("%d dials, so the checkouts were not warm", dials)
	}
}

// cycle checks out and releases n times.
func cycle(ctx context.Context, l *loop.Loop, peer string, n int) error {
	for range n {
		conn, err := l.Checkout(ctx, peer)
		if err != nil {
			return err
		}
		conn.Release()
	}
	return nil
}
