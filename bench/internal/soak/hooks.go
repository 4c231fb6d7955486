package soak

import (
	"context"
	"errors"
	"net"
	"runtime"
	"strconv"
	"time"

	"github.com/berth/berth/bench/internal/echo"
	"github.com/berth/berth/loop"
)

// longestBlock is longer than the pool waits for a hook or a wrapper's Close.
const longestBlock = 1500 * time.Millisecond

var errInjected = errors.New("injected failure")

func (s *soak) hookDice() dice { return s.dice(hookStreams + s.hookCalls.Add(1)) }

// strikes reports, one time in n until the calm, that f is to happen now.
func (s *soak) strikes(d dice, n int, f fault) bool {
	if s.calm.Load() || !d.oneIn(n) {
		return false
	}
	s.inject(f)
	return true
}

// misbehave is how a hook begins.
func (s *soak) misbehave(ctx context.Context, d dice) error {
	switch {
	case s.strikes(d, 100, hookFailed):
		return oneOf(d, errInjected, loop.Permanent(errInjected))
	case s.strikes(d, 200, hookPanicked):
		if d.oneIn(4) {
			runtime.Goexit()
		}
		panic(errInjected)
	case s.strikes(d, 400, hookBlocked):
		<-ctx.Done()
		return ctx.Err()
	case s.strikes(d, 400, hookBlocked):
		time.Sleep(d.upTo(longestBlock))
	}
	return nil
}

func (s *soak) resolve(ctx context.Context, name string) (loop.Contact, error) {
	d := s.hookDice()
	peer, err := strconv.Atoi(name)
	if err == nil {
		err = s.misbehave(ctx, d)
	}
	if d.oneIn(4) {
		return s.dialling(name), err
	}
	addrs := []string{s.Servers.Addr(peer)}
	if s.strikes(d, 20, deadEnd) {
		dead := oneOf(d, s.deadEnds.refusing, s.deadEnds.deaf)
		addrs = oneOf(d, []string{dead}, []string{dead, addrs[0]})
	}
	return loop.Contact{Addrs: addrs}, err
}

// shakeHands tells the server its name, so that every later reply is checked
// against the peer that the pool dialled.
func (s *soak) shakeHands(ctx context.Context, link loop.Link) (loop.Link, error) {
	d := s.hookDice()
	peer, err := strconv.Atoi(link.Peer)
	if err == nil {
		err = s.misbehave(ctx, d)
	}
	if err != nil {
		return link, err
	}
	greeting := echo.Request{Peer: uint32(peer), Nonce: d.Uint64()}
	if s.strikes(d, 200, serverSilent) {
		greeting.Conduct = echo.StaySilent
	}
	// Ending a try is the pool's job, so the deadline is far off.
	err = s.exchange(link.Conn, greeting, time.Hour)
	if link.Value == nil {
		link.Value = new(session)
	}
	if err == nil && link.Session == nil && d.oneIn(8) {
		s.addSession(&link)
	}
	if d.oneIn(4) {
		link.Conn = wrapper{link.Conn, s}
	}
	return link, err
}

// A wrapper stands for TLS, with a Close that may block or panic.
type wrapper struct {
	net.Conn
	soak *soak
}

func (w wrapper) NetConn() net.Conn { return w.Conn }

func (w wrapper) Close() error {
	switch d := w.soak.hookDice(); {
	case w.soak.strikes(d, 50, hookPanicked):
		panic(errInjected)
	case w.soak.strikes(d, 50, hookBlocked):
		time.Sleep(d.upTo(longestBlock))
	}
	return w.Conn.Close()
}
