// Package storetest holds what the tests of pgxpool, redispool and mongopool share.
package storetest

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
)

const (
	// Password is that of every test server.
	Password = "not-a-secret"
	// Brief is a deadline that is meant to pass.
	Brief = 100 * time.Millisecond
)

// Loop is a running loop that counts the sockets which pass its guard.
type Loop struct {
	*loop.Loop
	// Guarded counts sockets that the guard saw before they connected.
	Guarded atomic.Int64
	// Refuse makes the guard return ErrRefused.
	Refuse atomic.Bool
	t      *testing.T
}

// ErrRefused is the guard's error.
var ErrRefused = errors.New("refused by the guard")

// Start runs a loop with that cap until t ends.
func Start(t *testing.T, slots int, adjust ...func(*loop.Config)) *Loop {
	cfg := looptest.Capped(slots)
	for _, f := range adjust {
		f(&cfg)
	}
	l := &Loop{t: t}
	l.Loop = looptest.Start(t, cfg, loop.WithControl(l.guard))
	return l
}

func (l *Loop) guard(_ context.Context, _, _ string, socket syscall.RawConn) error {
	if l.Refuse.Load() {
		return ErrRefused
	}
	_ = socket.Control(func(fd uintptr) {
		if _, err := syscall.Getpeername(int(fd)); err != nil {
			l.Guarded.Add(1)
		}
	})
	return nil
}

// Now returns the loop's statistics.
func (l *Loop) Now() loop.Stats { return looptest.Stats(l.t, l.Loop) }

// UntilOpen waits until n slots are in use.
func (l *Loop) UntilOpen(n int) {
	l.t.Helper()
	looptest.Until(l.t, "the count of open connections is right", func() bool { return l.Now().Open == n })
}

// A Dialer is a user's own, which counts its sockets.
type Dialer struct{ Dials, Open, Peak atomic.Int64 }

// DialContext dials outside any loop.
func (d *Dialer) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	d.Dials.Add(1)
	open := d.Open.Add(1)
	for peak := d.Peak.Load(); open > peak && !d.Peak.CompareAndSwap(peak, open); {
		peak = d.Peak.Load()
	}
	return &countedConn{TCPConn: conn.(*net.TCPConn), dialer: d}, nil
}

type countedConn struct {
	*net.TCPConn
	dialer *Dialer
	closed atomic.Bool
}

func (c *countedConn) Close() error {
	if !c.closed.Swap(true) {
		c.dialer.Open.Add(-1)
	}
	return c.TCPConn.Close()
}

// Is fails the test unless err matches want.
func Is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got the error %v, want %v", err, want)
	}
}
