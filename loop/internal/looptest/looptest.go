// Package looptest holds the helpers that the tests of loop and its adapters share.
// Those that take a testing.TB fail the test, so call them on its goroutine.
package looptest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// Patience bounds every wait for something that must happen. It is long, so that a
// loaded machine fails no test.
const Patience = 20 * time.Second

// Main is a TestMain for tests that mostly wait on real time. It runs 16 of them at once,
// however few cores there are, unless -parallel is given. So a test that keeps a core busy
// should not call t.Parallel: it would starve the others.
func Main(m *testing.M) {
	_ = flag.Set("test.parallel", "16") // m.Run parses the command line after this
	m.Run()
}

// SideBySide runs f as a subtest for each case, all at once whatever -parallel says. It is for
// long waits: parallel subtests queue behind every other test, and so would end the run late.
func SideBySide[T any](t *testing.T, cases []T, f func(*testing.T, T)) {
	var all sync.WaitGroup
	for _, c := range cases {
		all.Go(func() { t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) { f(t, c) }) })
	}
	all.Wait()
}

// Start returns a running loop that stops with the test.
func Start(t testing.TB, cfg loop.Config, opts ...loop.Option) *loop.Loop {
	t.Helper()
	l, err := loop.New(cfg, opts...)
	Check(t, err)
	Run(t, l)
	return l
}

// Run runs l until the test ends, or until stop, which waits for l to finish.
func Run(t testing.TB, l *loop.Loop) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	ended := Aside(func() error { return l.Run(ctx) })
	stop = func() {
		cancel()
		Receive(t, l.Done())
	}
	t.Cleanup(func() {
		cancel()
		Check(t, Receive(t, ended))
	})
	Stats(t, l)
	return stop
}

// Capped returns the default config with another cap.
func Capped(maxConnections int) loop.Config {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = maxConnections
	return cfg
}

// Stats returns l's stats, once l has handled everything that was sent to it before.
func Stats(t testing.TB, l *loop.Loop) loop.Stats {
	t.Helper()
	s, err := l.Stats(context.Background())
	Check(t, err)
	return s
}

// Within returns a context that ends after d, or with the test.
func Within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	t.Cleanup(cancel)
	return ctx
}

// Receive returns the next value from ch.
func Receive[T any](t testing.TB, ch <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-ch:
	case <-time.After(Patience):
		t.Fatalf("nothing came on a %T", ch)
	}
	return v
}

// Aside runs f on a goroutine of its own.
func Aside(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

// Together runs n calls of f at once, waits for them all, and fails the test if any has failed.
func Together(t testing.TB, n int, f func(i int) error) {
	t.Helper()
	errs := make([]error, n)
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { errs[i] = f(i) })
	}
	all.Wait()
	Check(t, errors.Join(errs...))
}

// RefusingAddr returns an address that refuses connects until the test serves it.
// A connection accepted there earlier keeps the port from being given to others.
func RefusingAddr(t testing.TB) string {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	defer ln.Close()
	near, err := net.Dial("tcp", ln.Addr().String())
	Check(t, err)
	far, err := ln.Accept()
	Check(t, err)
	t.Cleanup(func() {
		near.Close()
		far.Close()
	})
	return ln.Addr().String()
}

// Until polls for a state that no event announces.
func Until(t testing.TB, what string, reached func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !reached(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Check fails the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must returns v, or panics with err. It is for a test's set-up.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Equal fails the test unless got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %+v, want %+v", what, got, want)
	}
}

// Lacking skips a test that cannot run here. In CI it fails the test instead.
func Lacking(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(why)
	}
	t.Skip(why)
}
