// Package testloop runs loops for the tests under bench, which cannot import loop's internal helpers.
package testloop

import (
	"context"
	"testing"

	"github.com/berth/berth/loop"
)

// Start runs a loop until the test ends and the clients that were made after it have closed.
func Start(t testing.TB, cfg loop.Config, opts ...loop.Option) *loop.Loop {
	t.Helper()
	l, err := loop.New(cfg, opts...)
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- l.Run(ctx) }()
	t.Cleanup(func() {
		stop()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	return l
}

// Capped is Start with the default config and another cap.
func Capped(t testing.TB, maxConnections int, opts ...loop.Option) *loop.Loop {
	t.Helper()
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = maxConnections
	return Start(t, cfg, opts...)
}

// Stats returns l's stats.
func Stats(t testing.TB, l *loop.Loop) loop.Stats {
	t.Helper()
	s, err := l.Stats(context.Background())
	if err != nil {
		t.Fatal(err)
	}
	return s
}
