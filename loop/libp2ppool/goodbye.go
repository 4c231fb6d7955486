package libp2ppool

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
)

// A connection that is idle at this end may have a request on its way from the other. Yamux has
// no gentle way to close: its GoAway ends every stream, and drops what they have yet to read.
// So the end that closes first opens a stream of goodbyeProtocol. The other end sends its new
// streams elsewhere, lets the present ones finish, and then closes that stream. A stock host
// cannot be told to stop, so it sees what its own connection manager would do.
const (
	goodbyeProtocol = "/berth/goodbye/1.0.0"
	goodbyeOpening  = header + string(rune(len(goodbyeProtocol)+1)) + goodbyeProtocol + "\n"
	// silencePatience is how long a peer that may be dead can delay the closing.
	silencePatience = 2 * time.Second
	// longestGoodbye is the time that the loop gives a session's Close.
	longestGoodbye = 5 * time.Second
	// betweenLooks is how long after a look a stream may still be opened. Further looks extend that to longestLookWait.
	betweenLooks, longestLookWait = 10 * time.Millisecond, 50 * time.Millisecond
)

// A session is how the pool closes a conn.
type session struct{ conn *conn }

// Close ends with the code that libp2p's own connection manager would send.
func (s session) Close(ctx context.Context) error {
	c := s.conn
	defer c.setClosed()
	c.leave(ctx)
	c.spent.Store(true)
	if known, _ := c.transport.swarm.Peerstore().FirstSupportedProtocol(c.RemotePeer(), goodbyeProtocol); known != "" {
		c.sayGoodbye(ctx)
	}
	c.waitWhile(ctx, c.hasWork)
	return c.CapableConn.CloseWithError(network.ConnGarbageCollected)
}

// leave stops new streams on c. Host.NewStream looks for an open connection twice, and fails
// without dialling if only the first look finds one. So after a look, leave waits for the
// OpenStream that may follow, which can dial again (replace).
func (c *conn) leave(ctx context.Context) {
	giveUp := now() + longestLookWait
	c.waitWhile(ctx, func(at time.Duration) bool {
		return !c.leaving.Load() && at < min(time.Duration(c.lookedAt.Load())+betweenLooks, giveUp)
	})
	c.leaving.Store(true)
}

// sayGoodbye returns once the other end is done with c, or is silent.
func (c *conn) sayGoodbye(ctx context.Context) {
	s, err := c.CapableConn.OpenStream(ctx)
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { s.Reset() })()
	s.SetDeadline(time.Now().Add(silencePatience))
	if _, err := io.WriteString(s, goodbyeOpening); err != nil {
		return
	}
	reply := make([]byte, len(goodbyeOpening))
	if _, err := io.ReadFull(s, reply); err == nil {
		s.SetDeadline(time.Time{})
		_, _ = s.Read(reply) // any outcome ends the wait
	}
}

// answerGoodbye is the host's handler of goodbyeProtocol.
func answerGoodbye(s network.Stream) {
	var c *conn
	if !s.Conn().As(&c) || c.dismissed.Swap(true) {
		s.Reset()
		return
	}
	ctx, cancel := context.WithTimeout(c.open, longestGoodbye)
	defer cancel()
	// Host.NewStream fails if the connection that it has just dialled is gone.
	c.waitWhile(ctx, func(at time.Duration) bool { return !c.accepted && !c.leaving.Load() && c.isNew(at) })
	c.leave(ctx)
	c.waitWhile(ctx, c.hasWork)
	c.spent.Store(true)
	c.waitWhile(ctx, c.hasWork) // a write may have begun just before
	s.Close()
	<-ctx.Done()
	s.Conn().CloseWithError(network.ConnGarbageCollected) // in case the other end has not
}

func (c *conn) waitWhile(ctx context.Context, holds func(at time.Duration) bool) {
	for holds(now()) && !c.CapableConn.IsClosed() {
		select {
		case <-time.After(minLinger):
		case <-ctx.Done():
			return
		}
	}
}

// replace runs when a stream could not be opened. The swarm then tries the peer's other
// connections, but Host.NewStream has forbidden it to dial, having just seen this one open.
func (c *conn) replace(ctx context.Context, cause error) error {
	if _, why := network.GetNoDial(ctx); why != "already dialed" || !c.IsClosed() {
		return cause
	}
	_, err := c.transport.swarm.DialPeer(ctx, c.RemotePeer())
	return errors.Join(cause, err)
}
