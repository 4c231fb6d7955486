package soak

import (
	"context"
	"net"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berth/berth/loop"
)

// A goodbye is a Link.Session whose Close may block or panic.
type goodbye struct {
	soak   *soak
	closed atomic.Bool
}

// addSession gives link a Session, which the pool must close exactly once.
func (s *soak) addSession(link *loop.Link) {
	s.openSessions.Add(1)
	link.Session, link.Value.(*session).judgesHealth = &goodbye{soak: s}, true
}

func (g *goodbye) Close(ctx context.Context) error {
	if g.closed.Swap(true) {
		g.soak.broke(sessionMisclosed, "a Session was closed twice")
		return nil
	}
	defer g.soak.openSessions.Add(-1)
	ctx, cancel := context.WithTimeout(ctx, longestBlock)
	defer cancel()
	return g.soak.misbehave(ctx, g.soak.hookDice())
}

// dialling returns a contact that connects by itself. Its Dial may come back with
// a socket long after its try has ended, and that socket must still be counted.
func (s *soak) dialling(name string) loop.Contact {
	return loop.Contact{Handshake: s.shakeHands, Dial: func(ctx context.Context) (loop.Link, error) {
		d := s.hookDice()
		peer, err := strconv.Atoi(name)
		if err == nil {
			err = s.misbehave(ctx, d)
		}
		if err != nil {
			return loop.Link{}, err
		}
		conn, err := s.connectLikeADriver(ctx, d, s.Servers.Addr(peer))
		if err != nil {
			return loop.Link{}, err
		}
		if s.strikes(d, 50, dialLate) {
			time.Sleep(d.upTo(longestBlock))
		}
		link := loop.Link{Conn: oneOf[net.Conn](d, conn, wrapper{conn, s}, struct{ net.Conn }{conn}), Value: new(session)}
		if d.oneIn(2) {
			s.addSession(&link)
		}
		return link, nil
	}}
}

// connectLikeADriver connects by itself or through the pool. There it may first open another
// socket, which it closes before the second or only after it.
func (s *soak) connectLikeADriver(ctx context.Context, d dice, addr string) (net.Conn, error) {
	if d.oneIn(3) {
		return net.DialTimeout("tcp", addr, replyTimeout)
	}
	if d.oneIn(4) {
		ctx = context.WithoutCancel(ctx)
	}
	if d.oneIn(3) {
		first, err := s.pool.DialContext(ctx, "tcp", addr)
		switch {
		case err != nil:
		case d.oneIn(2):
			first.Close()
		case d.oneIn(2):
			defer first.Close()
		default:
			time.AfterFunc(d.upTo(20*time.Millisecond), func() { first.Close() })
		}
	}
	return s.pool.DialContext(ctx, "tcp", addr)
}

// control is the WithControl hook. It may misbehave while it holds the descriptor.
func (s *soak) control(ctx context.Context, _, _ string, raw syscall.RawConn) (err error) {
	d := s.hookDice()
	if d.oneIn(2) {
		return s.misbehave(ctx, d)
	}
	_ = raw.Control(func(uintptr) { err = s.misbehave(ctx, d) }) // fails if the descriptor is hidden
	return err
}
