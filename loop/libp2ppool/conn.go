package libp2ppool

import (
	"context"
	"math"
	"net"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/berth/berth/loop"
)

const (
	// A connection lingers after a stream for as long as its handshake took, within these
	// bounds. That is about two round trips, so it covers the step from one stream to the next.
	minLinger, maxLinger = 5 * time.Millisecond, time.Second
	// firstUsePatience is how long a new connection may stay quiet.
	firstUsePatience = time.Second
	// A busy connection is looked at again after 1/lookPart of the time that it has been so.
	lookPart, longestLook = 16, 250 * time.Millisecond
)

var clockOrigin = time.Now()

// now reads a monotonic clock whose times fit in an atomic word.
func now() time.Duration { return time.Since(clockOrigin) }

// A conn is a libp2p connection that has a lease while it is busy, and can be evicted otherwise.
// It is busy while one of its streams is (stream.go), while it lingers, and while it is new.
// It may keep its lease through a longer pause too (pause.go).
type conn struct {
	transport.CapableConn
	transport *tcpTransport
	linger    time.Duration
	// accepted says that the other end made the connection.
	accepted bool
	// handle is the first lease. It names the connection to the loop even after it has ended.
	handle *loop.Conn
	// open ends when the connection closes.
	open      context.Context
	setClosed context.CancelFunc

	lastUse, lingerUntil atomic.Int64
	// unreadUntil is how long the other end may still be reading a stream that has ended here.
	unreadUntil atomic.Int64
	// lookedAt is when IsClosed was last called, or 0 if a stream has been opened since.
	lookedAt atomic.Int64
	// opening counts the calls of openStream that are running.
	opening atomic.Int32
	// held says that a keep goroutine has a lease.
	held atomic.Bool
	// These are steps of a goodbye (goodbye.go). dismissed says that the other end has begun one.
	// Once leaving, it opens no stream. Once spent, those that it has opened take no more writes.
	dismissed, leaving, spent atomic.Bool
	// Its maker gets newFor, from newSince, to use it for what it was made for.
	newSince, newFor atomic.Int64
	// streams is a stack of those that may be busy or paused. survey drops the others.
	streams atomic.Pointer[stream]
	// sorting says that survey has taken the stack.
	sorting atomic.Bool
}

// upgrade secures raw, which is link's socket, and makes link a shared connection. id may be
// empty if role is inbound. scope ends with the connection, or with an error.
func (t *tcpTransport) upgrade(ctx context.Context, link loop.Link, raw manet.Conn, role network.Direction, id peer.ID, scope network.ConnManagementScope) (loop.Link, error) {
	began := now()
	upgraded, err := t.upgrader.Upgrade(ctx, t, raw, role, id, scope)
	if err != nil {
		return link, err
	}
	c := &conn{CapableConn: upgraded, transport: t, linger: min(max(now()-began, minLinger), maxLinger), accepted: link.Server}
	c.newFor.Store(int64(firstUsePatience))
	c.open, c.setClosed = context.WithCancel(context.Background())
	link.Peer, link.Value, link.Session, link.MaxLeases = c.RemotePeer().String(), c, session{c}, math.MaxInt32
	link.Chatty = true // see chatter
	return link, nil
}

// join starts the connection that lease is the first on.
func (t *tcpTransport) join(lease *loop.Conn) *conn {
	c := lease.Value().(*conn)
	c.handle = lease
	t.manager.addConn(c)
	c.newSince.Store(int64(now()))
	c.held.Store(true)
	go c.keep(lease)
	return c
}

// use makes c busy. If the pool has begun to close it, c is leaving from now on.
func (c *conn) use(at time.Duration) {
	if c.lastUse.Store(int64(at)); c.held.Load() || c.leaving.Load() {
		return
	}
	lease, ok := c.handle.Again()
	switch {
	case !ok:
		c.leaving.Store(true)
	case c.held.CompareAndSwap(false, true):
		go c.keep(lease)
	default:
		lease.Release()
	}
}

// keep holds lease until c is idle or closed. So a stream's I/O costs no message to the loop.
func (c *conn) keep(lease *loop.Conn) {
	defer lease.Release()
	lease.ExpectLong()
	began, timer := now(), time.NewTimer(minLinger)
	defer timer.Stop()
	respite := respite{conn: c}
	defer respite.end()
	for {
		select {
		case <-timer.C:
		case <-c.open.Done():
			return
		}
		last, at := c.lastUse.Load(), now()
		if busy, paused := c.activity(at); !busy && !(paused && respite.lasts(at)) {
			// A use that came just before held was cleared relies on this lease.
			if c.held.Store(false); c.lastUse.Load() == last || !c.held.CompareAndSwap(false, true) {
				return
			}
		}
		timer.Reset(min(max((at-began)/lookPart, minLinger), longestLook))
	}
}

func (c *conn) activity(at time.Duration) (busy, paused bool) {
	busy, paused = c.survey(at)
	lingers := int64(at) < max(c.lingerUntil.Load(), c.lastUse.Load()+int64(minLinger))
	return busy || lingers || c.isNew(at), paused || int64(at) < c.unreadUntil.Load()
}

func (c *conn) isNew(at time.Duration) bool {
	return int64(at) < c.newSince.Load()+c.newFor.Load()
}

// noteProtocol runs when s has named its protocol. A dial's own caller follows identify
// soon, unless it has left. The other end's may be slow, so an accepted connection waits longer.
func (c *conn) noteProtocol(s *stream) {
	switch habit := s.habit.Load(); {
	case c.newFor.Load() == 0 || habit == chatter || s.asks == c.accepted:
	case habit != greeting:
		c.newFor.Store(0)
	case !c.accepted:
		c.newFor.CompareAndSwap(int64(firstUsePatience), int64(min(max(2*c.linger, firstUsePatience/4), firstUsePatience)))
	}
}

func (c *conn) addStream(s *stream) {
	if s.listed.Load() || s.listed.Swap(true) {
		return
	}
	for {
		if s.next = c.streams.Load(); c.streams.CompareAndSwap(s.next, s) {
			return
		}
	}
}

func (c *conn) hasWork(at time.Duration) bool {
	busy, _ := c.survey(at)
	return busy
}

// survey reports whether a stream is busy or being opened, and whether one is paused.
// If another call is finding that out, it says busy.
func (c *conn) survey(at time.Duration) (busy, paused bool) {
	if c.sorting.Swap(true) {
		return true, false
	}
	defer c.sorting.Store(false)
	busy = c.opening.Load() > 0 // first, since such a call ends by listing its stream
	for next := c.streams.Swap(nil); next != nil; {
		s := next
		next, s.next = s.next, nil
		switch s.listed.Store(false); {
		case s.busy(at):
			busy = true
		case s.paused(at):
			paused = true
		default:
			continue
		}
		c.addStream(s)
	}
	return busy, paused
}

func (c *conn) OpenStream(ctx context.Context) (network.MuxedStream, error) {
	s, err := c.openStream(ctx)
	if err != nil {
		return nil, c.replace(ctx, err) // not counted as opening, since its dial may need c's slot
	}
	return s, nil
}

func (c *conn) openStream(ctx context.Context) (*stream, error) {
	c.opening.Add(1)
	defer c.opening.Add(-1)
	c.lookedAt.Store(0)
	if c.use(now()); c.leaving.Load() {
		return nil, net.ErrClosed
	}
	s, err := c.CapableConn.OpenStream(ctx)
	if err != nil {
		return nil, err
	}
	return c.newStream(s, true), nil
}

func (c *conn) AcceptStream() (network.MuxedStream, error) {
	s, err := c.CapableConn.AcceptStream()
	if err != nil {
		c.Close()
		return nil, err
	}
	return c.newStream(s, false), nil
}

func (c *conn) As(target any) bool {
	if ours, ok := target.(**conn); ok {
		*ours = c
		return true
	}
	return c.CapableConn.As(target)
}

// IsClosed is how the swarm looks at a connection. See leave.
func (c *conn) IsClosed() bool {
	c.lookedAt.Store(int64(now()))
	return c.leaving.Load() || c.CapableConn.IsClosed()
}

func (c *conn) Close() error {
	defer c.setClosed()
	return c.CapableConn.Close()
}

func (c *conn) CloseWithError(code network.ConnErrorCode) error {
	defer c.setClosed()
	return c.CapableConn.CloseWithError(code)
}
