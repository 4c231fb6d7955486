package loop_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
)

// An account makes sessions that know whose they are.
type account struct {
	refusal      error
	logins, open atomic.Int64
	// proceed, if set, holds up each login until it is closed.
	proceed chan struct{}
}

type accountSession struct{ *account }

func (s accountSession) Close(context.Context) error { s.open.Add(-1); return nil }

func (a *account) login(ctx context.Context) (loop.Link, error) {
	if a.logins.Add(1); a.proceed != nil {
		select {
		case <-a.proceed:
		case <-ctx.Done():
			return loop.Link{}, ctx.Err()
		}
	}
	if a.refusal != nil {
		return loop.Link{}, a.refusal
	}
	a.open.Add(1)
	return loop.Link{Session: accountSession{a}}, nil
}

func (a *account) pool(l *loop.Loop, cfg loop.SessionPoolConfig) *loop.SessionPool[accountSession] {
	cfg.Contact.Dial = a.login
	return loop.NewSessionPool[accountSession](l, "db", cfg)
}

func useSession(ctx context.Context, p *loop.SessionPool[accountSession], want *account) error {
	s, lease, err := p.Checkout(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	if s.account != want {
		return errors.New("the session is another account's")
	}
	return nil
}

func TestSessionPoolsOfOneNameShareNoConnectionAndNoError(t *testing.T) {
	t.Parallel()
	l := looptest.Start(t, looptest.Capped(4))
	accounts := []*account{{}, {}, {refusal: errors.New("bad password")}}
	var pools []*loop.SessionPool[accountSession]
	for _, a := range accounts {
		pools = append(pools, a.pool(l, loop.SessionPoolConfig{}))
	}
	looptest.Equal(t, "the name", pools[0].Name(), "db")
	together(t, 60, func(i int) error {
		if err := useSession(t.Context(), pools[i%3], accounts[i%3]); err != accounts[i%3].refusal {
			return errors.Join(errors.New("the wrong result"), err)
		}
		return nil
	})
	for i, p := range pools {
		looptest.Check(t, p.Close(looptest.Within(t, looptest.Patience)))
		looptest.Equal(t, "the count of sessions", accounts[i].open.Load(), 0)
	}
}

func TestASessionIsCutOnlyIfItsCallerCancelled(t *testing.T) {
	t.Parallel()
	p := new(account).pool(looptest.Start(t, looptest.Capped(4)), loop.SessionPoolConfig{})
	for _, cancelled := range []bool{false, true} {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, lease, err := p.Checkout(ctx)
		looptest.Check(t, err)
		if cancelled {
			cancel()
		}
		lease.Close()
		looptest.Equal(t, "cut", lease.WasCut(), cancelled)
	}
}

func TestASessionPoolDoesNotRepeatAFailedLogin(t *testing.T) {
	t.Parallel()
	a := &account{refusal: errors.New("bad password")}
	p := a.pool(looptest.Start(t, looptest.Capped(4)), loop.SessionPoolConfig{})
	looptest.Equal(t, "the error", useSession(t.Context(), p, a), a.refusal)
	looptest.Equal(t, "the count of logins", a.logins.Load(), 1)
}

func TestASessionPoolsLimitsAreItsOwn(t *testing.T) {
	t.Parallel()
	l, a := looptest.Start(t, looptest.Capped(8)), new(account)
	one := loop.SessionPoolConfig{Contact: loop.Contact{Max: 1}}
	first, second := a.pool(l, one), a.pool(l, one)
	_, lease, err := first.Checkout(t.Context())
	looptest.Check(t, err)
	defer lease.Release()
	looptest.Check(t, useSession(looptest.Within(t, looptest.Patience), second, a))

	slow := &account{proceed: make(chan struct{})}
	p := slow.pool(l, loop.SessionPoolConfig{Contact: one.Contact, Timeout: 200 * time.Millisecond})
	patient := slow.pool(l, loop.SessionPoolConfig{MaxConnecting: 1, Min: 3})
	looptest.Until(t, "a second dial waits for its turn", func() bool { return looptest.Stats(t, l).Connecting >= 2 && slow.logins.Load() > 0 })
	time.Sleep(20 * time.Millisecond)
	looptest.Equal(t, "the count of logins", slow.logins.Load(), 1)
	wantFailure(t, useSession(t.Context(), p, slow), loop.ErrTimeout)
	looptest.Check(t, p.Close(t.Context()))
	close(slow.proceed)
	looptest.Until(t, "the minimum is open", func() bool { return slow.open.Load() == 3 })
	looptest.Check(t, patient.Close(t.Context()))
}

func TestASessionPoolRefusesConfiguredAddresses(t *testing.T) {
	t.Parallel()
	l, a := looptest.Start(t, looptest.Capped(4)), new(account)
	looptest.Check(t, l.SetPeer(t.Context(), "db", loop.PeerConfig{Addrs: []string{echoServer(t).contact().Addrs[0]}}))
	wantText(t, useSession(t.Context(), a.pool(l, loop.SessionPoolConfig{}), a), "addrs")
}

func TestAClosedSessionPoolFailsItsWaitersAndAwaitsItsLeases(t *testing.T) {
	t.Parallel()
	cfg := looptest.Capped(4)
	cfg.MaxPerPeer = 1
	l := looptest.Start(t, cfg)
	p := new(account).pool(l, loop.SessionPoolConfig{})
	_, lease, err := p.Checkout(t.Context())
	looptest.Check(t, err)
	waiter := aside(func() error { return useSession(t.Context(), p, nil) })
	looptest.Until(t, "a checkout waits", func() bool { return looptest.Stats(t, l).Waiting == 1 })
	wantError(t, p.Close(looptest.Within(t, 20*time.Millisecond)), context.DeadlineExceeded)
	wantFailure(t, looptest.Receive(t, waiter), loop.ErrClosed)
	lease.Release()
	looptest.Check(t, p.Close(looptest.Within(t, looptest.Patience)))
}

func TestAClosedSessionPoolsClientIsFreed(t *testing.T) {
	t.Parallel()
	l := looptest.Start(t, looptest.Capped(4))
	var clients []weak.Pointer[account]
	for i := range 20 {
		a := new(account)
		p := loop.NewSessionPool[accountSession](l, fmt.Sprint("db", i), loop.SessionPoolConfig{Contact: loop.Contact{Dial: a.login, Max: i % 2}})
		looptest.Check(t, useSession(t.Context(), p, a))
		looptest.Check(t, p.Close(t.Context()))
		clients = append(clients, weak.Make(a))
	}
	// The reactor's buffers may still hold the last few.
	looptest.Until(t, "the clients are collected", func() bool {
		runtime.GC()
		return !slices.ContainsFunc(clients[:16], func(a weak.Pointer[account]) bool { return a.Value() != nil })
	})
}

func TestOpenTakesOneSlotUnderTheGivenName(t *testing.T) {
	t.Parallel()
	l, addr := looptest.Start(t, looptest.Capped(1)), echoServer(t).contact().Addrs[0]
	contact := loop.Contact{Dial: func(ctx context.Context) (loop.Link, error) {
		conn, err := l.DialContext(ctx, "tcp", addr)
		return loop.Link{Conn: conn}, err
	}}
	conn, err := l.Open(looptest.Within(t, looptest.Patience), "subscription", contact)
	looptest.Check(t, err)
	looptest.Check(t, echo(conn))
	_, err = l.Open(looptest.Within(t, 20*time.Millisecond), "second", contact)
	looptest.Equal(t, "the peer", wantFailure(t, err, loop.ErrTimeout).Peer, "second")
	looptest.Check(t, conn.Close())
	looptest.Until(t, "the slot is free", func() bool { return looptest.Stats(t, l).Open == 0 })
}
