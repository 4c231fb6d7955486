package loop_test

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func (r *rig) dial(s *server) net.Conn {
	r.t.Helper()
	c, err := r.DialContext(within(r.t, patience), s.network, s.addr)
	check(r.t, err)
	return c
}

func TestDialContextAlwaysOpensItsOwnConnectionWithoutHooks(t *testing.T) {
	t.Parallel()
	shut := newGate(t)
	r := start(t, capped(4), loop.WithHandshake(shut.handshake), loop.WithResolver(func(ctx context.Context, _ string) (loop.Contact, error) {
		return loop.Contact{}, shut.pass(ctx)
	}))
	for _, s := range []*server{echoServer(t), serve(t, "unix", socketPath(t), echoAll)} {
		r.adopt(s, s.addr, loop.Direct)
		for i := range int64(2) {
			c := r.dial(s)
			check(t, echo(c))
			check(t, c.Close())
			s.untilEnded(i + 1)
			wantError(t, c.Close(), net.ErrClosed)
			wantError(t, echo(c), net.ErrClosed)
		}
		equal(t, "idle connections", r.peer(s.addr).Idle, 1)
	}
	equal(t, "hook calls", len(shut.entered), 0)
}

func TestDialContextHoldsItsSlotUntilClosed(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s, r := echoServer(t), start(t, capped(1))
	idle := r.use(s.addr)
	c := r.dial(s)
	r.closes(idle, loop.ReasonEvicted)
	_, err := r.DialContext(within(t, brief), "tcp", s.addr)
	if op, ok := err.(*net.OpError); !ok || !op.Timeout() || !errors.Is(err, loop.ErrTimeout) {
		t.Fatalf("got %#v, want a *net.OpError that is a timeout", err)
	}
	waiter := r.ask(s.addr)
	r.stillWaiting(waiter)
	c.Close()
	equal(t, "Reused", r.granted(waiter).Reused(), false)
	equal(t, "PeakOpen", r.stats().PeakOpen, 1)
}

func TestPunchedConnectionIsNotHeldForADialContextOne(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s, r := echoServer(t), start(t, capped(2))
	r.adopt(s, "punched", loop.HolePunched)
	r.dial(s)
	r.use(s.addr)
	r.closes(1, loop.ReasonEvicted)
}

func TestDialContextIsNotRetried(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1))
	_, err := r.DialContext(t.Context(), "tcp", refusingAddr(t))
	wantError(t, err, syscall.ECONNREFUSED)
	equal(t, "Dials", r.stats().Dials, 1)
}

func TestCancelledDialContextEndsItsDial(t *testing.T) {
	t.Parallel()
	r, addr := start(t, capped(1)), silentAddr(t)
	ctx, cancel := context.WithCancel(t.Context())
	failed := aside(func() error { _, err := r.DialContext(ctx, "tcp", addr); return err })
	r.untilWaiting(loop.StageConnect, 1)
	cancel()
	wantError(t, receive(t, failed), context.Canceled)
	stats := r.stats()
	equal(t, "Open", stats.Open, 0)
	equal(t, "Peers", stats.Peers, 0)
}

func TestDialContextRefusesABadAddress(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1))
	_, err := r.DialContext(t.Context(), "sctp", "127.0.0.1:1")
	wantText(t, err, "sctp")
	_, err = r.DialContext(t.Context(), "tcp", "127.0.0.1")
	wantText(t, err, "port")
}

func TestDialContextConnectionHasSyscallConnAndCloseWrite(t *testing.T) {
	t.Parallel()
	cfg := capped(2)
	for _, cfg.KeepAlive = range []time.Duration{0, never} {
		c := start(t, cfg).dial(echoServer(t))
		raw, err := c.(syscall.Conn).SyscallConn()
		check(t, err)
		var set int
		check(t, raw.Control(func(fd uintptr) { set, _ = syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_KEEPALIVE) }))
		equal(t, "SO_KEEPALIVE", set != 0, cfg.KeepAlive != 0)

		io.WriteString(c, "all")
		check(t, c.(interface{ CloseWrite() error }).CloseWrite())
		got, err := io.ReadAll(c)
		check(t, err)
		equal(t, "the reply", string(got), "all")
		c.Close()
		if raw.Control(func(uintptr) {}) == nil {
			t.Fatal("the descriptor can be used after Close")
		}
	}
}

func TestOverdueDialIsCountedAsATimeout(t *testing.T) {
	t.Parallel()
	s, r := echoServer(t), start(t, capped(1))
	_, err := r.DialContext(within(t, -time.Second), "tcp", s.addr)
	wantFailure(t, err, loop.ErrTimeout)
	equal(t, "Timeouts", r.stats().Timeouts, 1)
}
