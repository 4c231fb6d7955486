package integration

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/berth/berth/bench/internal/testloop"
	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop"
)

const (
	password = "not-a-secret"
	// patience bounds a wait for something that must happen.
	patience = 30 * time.Second
	// brief is the deadline of something that must time out.
	brief = 200 * time.Millisecond
)

func check(t *testing.T, err error) {
	t.Helper()
	if errors.Is(err, servers.ErrNotInstalled) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func keep(t *testing.T, s *servers.Server, err error) *servers.Server {
	t.Helper()
	check(t, err)
	t.Cleanup(s.Stop)
	return s
}

func startRedis(t *testing.T) *servers.Server {
	s, err := servers.Redis(password, true)
	return keep(t, s, err)
}

func startPostgres(t *testing.T) *servers.Server {
	s, err := servers.Postgres(password)
	return keep(t, s, err)
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// startLoop runs a loop until the clients that were made after it have closed.
func startLoop(t *testing.T, maxConnections int, opts ...loop.Option) *loop.Loop {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections, cfg.CheckoutTimeout = maxConnections, patience
	return testloop.Start(t, cfg, opts...)
}

var statsOf = testloop.Stats

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

func wantSlotTimeout(t *testing.T, err error) {
	t.Helper()
	if e, ok := errors.AsType[*loop.CheckoutError](err); !ok || !errors.Is(err, loop.ErrTimeout) || e.Stage != loop.StageSlot {
		t.Fatalf("got %v, want a timeout in the wait for a slot", err)
	}
}
