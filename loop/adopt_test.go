package loop_test

import (
	"bytes"
	"net"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func TestAdoptedConnectionJoinsAsIdleWithoutAHandshake(t *testing.T) {
	t.Parallel()
	s, shut := echoServer(t), newGate(t)
	r := start(t, capped(2), loop.WithHandshake(shut.handshake))
	check(t, r.Adopt(t.Context(), loop.Link{Conn: s.dial(), Peer: "friend", Kind: loop.HolePunched, Value: "session"}))
	equal(t, "the peer", r.peer("friend"), loop.PeerStats{Open: 1, Idle: 1})
	c := r.checkout("friend")
	check(t, echo(c))
	equal(t, "Kind", c.Kind(), loop.HolePunched)
	equal(t, "Value", c.Value(), "session")
	equal(t, "handshakes", len(shut.entered), 0)
	c.Close()
	s.untilEnded(1)
}

func TestAdoptWaitsForASlotAndLeavesTheConnectionToItsCallerOnFailure(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s, r := echoServer(t), start(t, capped(1))
	held, link := r.checkout(s.addr), loop.Link{Conn: s.dial(), Peer: "friend"}
	wantError(t, r.Adopt(within(t, brief), link), loop.ErrTimeout)
	check(t, echo(link.Conn))

	adopted := aside(func() error { return r.Adopt(t.Context(), link) })
	r.untilWaiting(loop.StageSlot, 1)
	held.Release()
	check(t, receive(t, adopted))
	r.closes(held.ID(), loop.ReasonEvicted)
	r.use("friend")
	equal(t, "PeakOpen", r.stats().PeakOpen, 1)
}

func TestAdoptedConnectionServesAWaiter(t *testing.T) {
	t.Parallel()
	r, silent := start(t, capped(4)), silentAddr(t)
	waiter := r.ask(silent)
	r.adopt(echoServer(t), silent, loop.Direct)
	check(t, echo(r.granted(waiter)))
}

func TestAdoptedPeerIsRedialledAtItsContact(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s, r := echoServer(t), start(t, capped(1))
	check(t, r.Adopt(t.Context(), loop.Link{Conn: s.dial(), Peer: "friend", Contact: new(s.contact())}))
	r.use(s.addr)
	r.closes(1, loop.ReasonEvicted)
	equal(t, "ID", r.use("friend"), 3)
}

func TestAdoptTakesAConnectionWithNoDescriptor(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1))
	near, far := net.Pipe()
	go echoAll(far)
	check(t, r.Adopt(t.Context(), loop.Link{Conn: near, Peer: "pipe"}))
	equal(t, "ID", r.use("pipe"), r.use("pipe"))
	far.Close()
	c := r.checkout("pipe")
	if echo(c) == nil {
		t.Fatal("a closed pipe echoed")
	}
	c.Release()
	r.untilOpen(0)
}

func TestAdoptRefusesABadLink(t *testing.T) {
	t.Parallel()
	s, r := echoServer(t), start(t, capped(4))
	conn, closed := s.dial(), s.dial()
	closed.Close()
	for want, link := range map[string]loop.Link{
		"Conn is nil": {Peer: "p"},
		"empty":       {Conn: conn},
		"Kind is 7":   {Conn: conn, Peer: "p", Kind: 7},
		"MaxLeases":   {Conn: conn, Peer: "p", MaxLeases: -1},
		"port":        {Conn: conn, Peer: "p", Contact: &loop.Contact{Addrs: []string{"127.0.0.1"}}},
		"closed":      {Conn: closed, Peer: "p"},
	} {
		wantText(t, r.Adopt(t.Context(), link), want)
	}
	equal(t, "Open", r.stats().Open, 0)
	check(t, echo(conn))
}

func TestAdoptedSessionLeavesNoDeadlineOrClosedSocketToTheNextLease(t *testing.T) {
	t.Parallel()
	session, r := echoServer(t).dial(), start(t, capped(1))
	check(t, r.Adopt(t.Context(), loop.Link{Conn: session, Peer: "friend", Value: session}))
	c := r.checkout("friend")
	check(t, session.SetDeadline(time.Unix(1, 0)))
	c.Release()
	equal(t, "ID", r.use("friend"), c.ID())

	c = r.checkout("friend")
	session.Close()
	c.Release()
	equal(t, "Idle", r.stats().Idle, 0)
	r.untilOpen(0)
}

// readAhead is a wrapper that holds bytes of its own, and notes its last deadline.
type readAhead struct {
	net.Conn
	held     *bytes.Buffer
	deadline *time.Time
}

func (c readAhead) NetConn() net.Conn { return c.Conn }

func (c readAhead) Read(p []byte) (int, error) {
	if c.held.Len() > 0 {
		return c.held.Read(p)
	}
	return c.Conn.Read(p)
}

func (c readAhead) SetReadDeadline(t time.Time) error {
	if !t.IsZero() {
		*c.deadline = t
	}
	return c.Conn.SetReadDeadline(t)
}

func TestReadIdleDoesNotWaitOnAnAdoptedSocket(t *testing.T) {
	t.Parallel()
	r, s := start(t, capped(2)), echoServer(t)
	wrapper := readAhead{s.dial(), bytes.NewBufferString("held"), new(time.Time)}
	check(t, r.Adopt(t.Context(), loop.Link{Peer: "wrapped", Conn: wrapper}))
	check(t, r.Adopt(t.Context(), loop.Link{Peer: "plain", Conn: s.dial()}))
	readIdle := func(c *loop.Conn) string {
		p := make([]byte, 16)
		n, err := c.ReadIdle(p, 0)
		check(t, err)
		return string(p[:n])
	}
	wrapped, began := r.checkout("wrapped"), time.Now()
	equal(t, "data in the wrapper", readIdle(wrapped), "held")
	equal(t, "the deadline has passed", wrapper.deadline.Before(began), true)
	for _, c := range []*loop.Conn{wrapped, r.checkout("plain")} {
		equal(t, "data", readIdle(c), "")
		p2pSay(t, c, "x")
		until(t, "the echo", func() bool { return readIdle(c) == "x" })
		c.Release()
		equal(t, "connection", r.use(c.Peer()), c.ID())
	}
}
