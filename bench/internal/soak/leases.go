package soak

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/bench/internal/echo"
	"github.com/berth/berth/loop"
)

const (
	replyTimeout = 500 * time.Millisecond
	// A late reply comes after its caller has given up, in time for the next one.
	shortTimeout, lateReply = 5 * time.Millisecond, 10 * time.Millisecond
)

// A session is each connection's Link.Value.
type session struct {
	holders atomic.Int32
	// judgesHealth says that the link has a Session, so a timeout is its holder's to act on.
	judgesHealth bool
}

// exchange books a crossed reply. Any other error may be an injected fault's.
func (s *soak) exchange(conn net.Conn, request echo.Request, timeout time.Duration) error {
	err := conn.SetDeadline(time.Now().Add(timeout))
	if err == nil {
		err = request.Exchange(conn)
	}
	if errors.Is(err, echo.ErrCrossed) {
		s.broke(crossedReply, "%v", err)
	} else if err == nil {
		s.repliesChecked.Add(1)
	}
	return err
}

// use holds a lease and ends it. It releases even after an error: keeping a
// spoilt connection from the next caller is the pool's job, unless it has a Session.
func (c *caller) use(conn *loop.Conn, peer int) {
	held, ok := conn.Value().(*session)
	if !ok {
		c.broke(wrongAnswer, "connection %d has the Value %v and not its session", conn.ID(), conn.Value())
		held = new(session)
	}
	if held.holders.Add(1) != 1 {
		c.broke(twoOwners, "connection %d to peer %d", conn.ID(), peer)
	}
	request, timeout := c.nextRequest(peer)
	err := c.exchange(conn, request, timeout)
	held.holders.Add(-1)

	request = echo.Request{Peer: uint32(peer), Nonce: c.Uint64()}
	switch roll := c.IntN(100); {
	case err != nil && held.judgesHealth:
		conn.Close()
	case roll < 5:
		c.releaseTwice(conn)
	case roll < 10:
		c.useDeadHandle(conn, request)
	case err != nil:
		conn.Release()
	case roll < 12:
		c.releaseDuringRead(conn)
	case roll < 14:
		c.inject(leftReplyUnread)
		_ = request.Send(conn)
		conn.Close()
	case roll < 15:
		c.inject(halfClosed)
		_ = conn.CloseWrite()
		conn.Release()
	default:
		conn.Release()
	}
}

func (c *caller) nextRequest(peer int) (r echo.Request, timeout time.Duration) {
	r = echo.Request{Peer: uint32(peer), Nonce: c.Uint64(), Delay: c.upTo(3 * time.Millisecond)}
	var f fault
	switch c.IntN(60) {
	case 0:
		f, r.Conduct = serverReset, echo.Reset
	case 1:
		f, r.Conduct = serverHungUp, echo.AnswerAndHangUp
	case 2:
		f, r.Conduct = serverStalled, echo.Stall
	case 3:
		f, r.Conduct = serverSilent, echo.StaySilent
	case 4, 5:
		f, r.Delay = serverLate, lateReply
	default:
		return r, replyTimeout
	}
	c.inject(f)
	return r, shortTimeout
}

func (c *caller) releaseTwice(conn *loop.Conn) {
	c.inject(releasedTwice)
	var other sync.WaitGroup
	other.Go(conn.Release)
	conn.Release()
	other.Wait()
	// By now the connection may be someone else's.
	time.Sleep(c.upTo(time.Millisecond))
	conn.Release()
	conn.Close()
}

func (c *caller) useDeadHandle(conn *loop.Conn, request echo.Request) {
	c.inject(deadHandle)
	conn.Release()
	time.Sleep(c.upTo(2 * time.Millisecond))
	check := func(call string, err error) {
		if !errors.Is(err, net.ErrClosed) {
			c.broke(liveHandle, "%s on connection %d returned %v", call, conn.ID(), err)
		}
	}
	check("SetDeadline", conn.SetDeadline(time.Now()))
	check("Write", request.Send(conn))
	_, err := conn.Read(make([]byte, 1))
	check("Read", err)
	check("CloseWrite", conn.CloseWrite())
}

// releaseDuringRead leaves a read that would take the next holder's reply.
func (c *caller) releaseDuringRead(conn *loop.Conn) {
	c.inject(releasedInRead)
	_ = conn.SetDeadline(time.Time{})
	var reading sync.WaitGroup
	reading.Go(func() {
		if n, _ := conn.Read(make([]byte, 1)); n > 0 {
			c.broke(liveHandle, "a read on connection %d outlived its lease and got data", conn.ID())
		}
	})
	time.Sleep(c.upTo(time.Millisecond))
	conn.Release()
	reading.Wait()
}
