package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// In the overload row requests arrive at a fixed mean rate, whether or not the
// earlier ones have finished. Each goes to a new peer, so each needs a dial.
const (
	// overloadSockets and overloadDials are berth's default limits, which every
	// contender gets.
	overloadSockets, overloadDials = 200, 100

	// Loopback connects at once, so the client sleeps for the rest of the handshake
	// and for the server's work. Each sleep varies by up to jitter either way.
	handshakeTime, workTime = 100 * time.Millisecond, 20 * time.Millisecond
	jitter                  = 0.4
	overloadDeadline        = time.Second

	// overloadWarmUp lets a queue at twice the capacity grow to the whole deadline.
	overloadWarmUp, overloadWindow = 2300 * time.Millisecond, 1500 * time.Millisecond
)

// offeredLoads are multiples of the capacity.
var offeredLoads = []float64{0.5, 1, 2, 5, 10}

// capacity is in requests a second. The limit on dials is the tighter of the two.
func (s settings) capacity() float64 { return float64(s.size(overloadDials)) / handshakeTime.Seconds() }

// goodAt names the rate of requests that finish in time, at that offered load.
func goodAt(load float64) unit { return unit(fmt.Sprintf("good-at-%gx/s", load)) }

// A client is a contender in the overload row.
type client struct {
	request func(ctx context.Context, peer int) error
	close   func()
}

// errShed is a contender's refusal to queue a request.
var errShed = errors.New("the queue is full")

// overloaded measures a new client at each offered load.
func overloaded(open func(job) (client, error)) measure {
	return func(j job) (sample, error) {
		s := sample{}
		for _, load := range offeredLoads {
			c, err := open(j)
			if err != nil {
				return nil, err
			}
			shrink := time.Duration(j.Shrink)
			s[goodAt(load)], err = offer(c, load*j.capacity(), overloadWarmUp/shrink, overloadWindow/shrink)
			if c.close(); err != nil {
				return nil, fmt.Errorf("at %g times capacity: %w", load, err)
			}
		}
		return s, nil
	}
}

// offer starts requests at random times, perSecond on average. It returns how many
// a second finished within their deadline during window, which follows warmUp.
// A request that fails before its deadline, unless it was shed, is an error.
func offer(c client, perSecond float64, warmUp, window time.Duration) (goodPerSecond float64, err error) {
	var (
		requests sync.WaitGroup
		good     atomic.Int64
		failure  atomic.Pointer[error]
	)
	running, stop := context.WithCancel(context.Background())
	opens := time.Now().Add(warmUp)
	closes := opens.Add(window)
	random := rand.New(rand.NewPCG(1, 2))
	for peer, due := 0, time.Now(); due.Before(closes); peer++ {
		time.Sleep(time.Until(due))
		// It counts from when the request was due, even if this loop has fallen behind.
		deadline := due.Add(overloadDeadline)
		requests.Go(func() {
			ctx, cancel := context.WithDeadline(running, deadline)
			defer cancel()
			err := c.request(ctx, peer)
			switch now := time.Now(); {
			case !now.Before(deadline) || !now.Before(closes):
			case err == nil && now.After(opens):
				good.Add(1)
			case err != nil && !errors.Is(err, errShed):
				failure.CompareAndSwap(nil, &err)
			}
		})
		due = due.Add(time.Duration(random.ExpFloat64() / perSecond * float64(time.Second)))
	}
	time.Sleep(time.Until(closes))
	stop()
	requests.Wait()
	if first := failure.Load(); first != nil {
		return 0, *first
	}
	return float64(good.Load()) / window.Seconds(), nil
}

// sleepAbout sleeps for d, give or take jitter, or until ctx ends.
func sleepAbout(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(time.Duration(float64(d) * (1 + jitter*(2*rand.Float64()-1)))):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// work is what a request does once it has a connection.
func work(ctx context.Context, conn net.Conn) error {
	if err := errors.Join(applyDeadline(ctx, conn), fetchPage(conn, make([]byte, 512))); err != nil {
		return err
	}
	return sleepAbout(ctx, workTime)
}
