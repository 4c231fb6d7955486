// Shards spreads keys over several Redis servers, with berth as the only pool,
// and reads them back.
//
//	go run ./loop/examples/shards [flags] [host:port ...]
//
// With no addresses it starts redis-server processes on loopback, and restarts
// one while it reads. With addresses it takes their password, if they have one,
// from REDISCLI_AUTH. Its keys start with "berth-shards:" and expire in ten minutes.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

const (
	maxOwnShards = 64
	maxCallers   = 100_000
)

type options struct {
	shards, keys, callers, maxConnections int
	timeout                               time.Duration
	addrs                                 []string
	password                              string
}

func main() {
	var o options
	flag.IntVar(&o.shards, "shards", 4, "servers to start when no address is given")
	flag.IntVar(&o.keys, "keys", 5000, "keys to write and read back")
	flag.IntVar(&o.callers, "callers", 32, "commands in flight")
	flag.IntVar(&o.maxConnections, "max-connections", 12, "cap on connections over all shards")
	flag.DurationVar(&o.timeout, "timeout", 10*time.Second, "time for one command, with its retries")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: shards [flags] [host:port ...]\nThe servers' password comes from REDISCLI_AUTH.")
		flag.PrintDefaults()
	}
	flag.Parse()
	o.addrs, o.password = flag.Args(), os.Getenv("REDISCLI_AUTH")

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, o, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "shards:", err)
		os.Exit(1)
	}
}

func (o options) validate() error {
	switch {
	case o.shards < 1 || o.shards > maxOwnShards:
		return fmt.Errorf("-shards must be from 1 to %d", maxOwnShards)
	case o.callers < 1 || o.callers > maxCallers:
		return fmt.Errorf("-callers must be from 1 to %d", maxCallers)
	case o.keys < 1:
		return errors.New("-keys must be at least 1")
	case o.timeout <= 0:
		return errors.New("-timeout must be above 0")
	}
	return nil
}

func run(ctx context.Context, o options, out io.Writer) error {
	if err := o.validate(); err != nil {
		return err
	}
	var own []*server
	if len(o.addrs) == 0 {
		o.password = rand.Text()
		for range o.shards {
			s, err := startServer(o.password)
			if err != nil {
				return err
			}
			defer s.remove()
			own, o.addrs = append(own, s), append(o.addrs, s.addr)
		}
		fmt.Fprintf(out, "started %d Redis servers: %v\n", len(own), o.addrs)
	}
	c, err := newClient(o)
	if err != nil {
		return err
	}
	defer c.close()

	prefix := "berth-shards:" + rand.Text()[:8] + ":"
	err = forEach(ctx, o.keys, o.callers, func(ctx context.Context, i int) error {
		_, err := c.do(ctx, "SET", prefix+strconv.Itoa(i), strconv.Itoa(i), "EX", "600")
		return err
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "wrote %d keys to %d shards\n", o.keys, len(o.addrs))

	err = forEach(ctx, o.keys, o.callers, func(ctx context.Context, i int) error {
		if i == o.keys/4 && own != nil {
			fmt.Fprintf(out, "killing and restarting %s\n", own[0].addr)
			if err := own[0].restart(); err != nil {
				return err
			}
		}
		key := prefix + strconv.Itoa(i)
		value, err := c.do(ctx, "GET", key)
		if err == nil && value != strconv.Itoa(i) {
			return fmt.Errorf("%s holds %.40q", key, value)
		}
		return err
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "read all %d keys back\n", o.keys)

	stats, err := c.pool.Stats(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%d checkouts, %d dials (%d failed), at most %d of %d connections open\n",
		stats.Checkouts, stats.Dials, stats.DialFailures, stats.PeakOpen, stats.MaxConnections)
	return nil
}

// forEach calls f with each number below n, and stops at the first error.
func forEach(ctx context.Context, n, callers int, f func(context.Context, int) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	running := make(chan struct{}, callers)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		running <- struct{}{}
		go func() {
			if err := f(ctx, i); err != nil {
				fail(err)
			}
			<-running
		}()
	}
	for range callers {
		running <- struct{}{}
	}
	return context.Cause(ctx)
}
