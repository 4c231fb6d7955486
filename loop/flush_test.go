package loop_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/netpoll"
)

// bulk is more than the far end's buffer holds, and less than both ends' do.
const bulk = 192 << 10

// A wiring says how a connection comes into the pool.
type wiring struct {
	secure, adopted, watched bool
	// session has it come from a Contact.Dial, with a Session that closes it.
	session bool
}

// join gives r an idle connection to peer, and returns its far end, which reads nothing yet.
func (w wiring) join(r *rig, peer string) (far net.Conn) {
	t := r.t
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer ln.Close()
	serverTLS, clientTLS := p2pCertificates()
	accepted := aside(func() (err error) {
		if far, err = ln.Accept(); err != nil {
			return err
		}
		raw := far.(*net.TCPConn)
		t.Cleanup(func() { raw.Close() })
		if err = raw.SetReadBuffer(32 << 10); err == nil && w.secure {
			secure := tls.Server(far, serverTLS)
			far, err = secure, secure.Handshake()
		}
		return err
	})
	handshake := func(ctx context.Context, link loop.Link) (loop.Link, error) {
		if link.Watch = w.watched; !w.secure {
			return link, nil
		}
		secure := tls.Client(link.Conn, clientTLS)
		link.Conn = secure
		return link, secure.HandshakeContext(ctx)
	}
	switch {
	case w.session:
		link, err := handshake(t.Context(), loop.Link{Conn: p2pDial(t, "tcp", ln.Addr().String())})
		check(t, err)
		link.Session = sessionFunc(func(context.Context) error { return link.Conn.Close() })
		r.connectBy(peer, dialling(link)).Release()
	case w.adopted:
		link, err := handshake(t.Context(), loop.Link{Peer: peer, Conn: p2pDial(t, "tcp", ln.Addr().String())})
		check(t, err)
		check(t, r.Adopt(t.Context(), link))
	default:
		c, err := r.Connect(within(t, patience), peer, loop.Contact{Addrs: []string{ln.Addr().String()}, Handshake: handshake})
		check(t, err)
		c.Release()
	}
	check(t, receive(t, accepted))
	check(t, far.SetDeadline(time.Now().Add(patience)))
	return far
}

func writeBulk(t *testing.T, c net.Conn) {
	t.Helper()
	if runtime.GOOS != "linux" {
		lacking(t, "the default send buffer is too small on "+runtime.GOOS)
	}
	check(t, c.SetWriteDeadline(time.Now().Add(patience)))
	_, err := c.Write(make([]byte, bulk))
	check(t, err)
}

// readBulkSlowly answers each read with a byte, which resets a socket that has closed.
func readBulkSlowly(t *testing.T, far net.Conn, pause time.Duration) {
	t.Helper()
	for got, chunk := 0, make([]byte, 16<<10); got < bulk; time.Sleep(pause) {
		far.Write([]byte{0})
		n, err := far.Read(chunk)
		if got += n; err != nil && got < bulk {
			t.Fatalf("%d of %d bytes arrived: %v", got, bulk, err)
		}
	}
}

func TestWhatWasWrittenReachesASlowReader(t *testing.T) {
	recordEvents(t)
	endings := map[string]func(*rig, *loop.Conn){
		"eviction": func(r *rig, c *loop.Conn) {
			c.Release()
			r.ask(echoServer(r.t).addr)
		},
		"max_lifetime": func(r *rig, c *loop.Conn) {
			c.Release()
			cfg := capped(1)
			cfg.MaxLifetime = time.Millisecond
			check(r.t, r.Reconfigure(r.t.Context(), cfg))
		},
		"Clear": func(r *rig, c *loop.Conn) {
			check(r.t, r.Clear(r.t.Context(), "slow", loop.ClearOptions{}))
			c.Release()
		},
		"Drain": func(r *rig, c *loop.Conn) {
			c.Release()
			go r.Drain(r.t.Context())
		},
		"Close": func(_ *rig, c *loop.Conn) { c.Close() },
		"CloseWrite": func(r *rig, c *loop.Conn) {
			check(r.t, c.CloseWrite())
			c.Release()
		},
	}
	for name, end := range endings {
		for _, w := range []wiring{{}, {secure: true}, {adopted: true}, {secure: true, adopted: true}, {session: true}, {secure: true, session: true}} {
			t.Run(fmt.Sprintf("%s/%+v", name, w), func(t *testing.T) {
				t.Parallel()
				r := start(t, capped(1))
				far := w.join(r, "slow")
				p2pSay(t, far, "unread")
				c := r.checkout("slow")
				writeBulk(t, c)
				end(r, c)
				r.next(loop.EventConnClosed)
				readBulkSlowly(t, far, 5*time.Millisecond)
			})
		}
	}
}

// wantFlushDuringARead closes c beside a blocked Read. That Read must end, and far must get all that was written.
func wantFlushDuringARead(t *testing.T, c *loop.Conn, far net.Conn) {
	t.Helper()
	writeBulk(t, c)
	read := aside(func() error { _, err := c.Read(make([]byte, 1)); return err })
	rest()
	c.Close()
	wantError(t, receive(t, read), net.ErrClosed)
	readBulkSlowly(t, far, 5*time.Millisecond)
}

func TestCloseEndsABlockedReadAndStillFlushes(t *testing.T) {
	t.Parallel()
	for _, w := range []wiring{{}, {secure: true}, {adopted: true}} {
		r := start(t, capped(1))
		far := w.join(r, "slow")
		c := r.checkout("slow")
		wantFlushDuringARead(t, c, far)
	}
}

func TestCloseOfADialledOrServedConnectionFlushesOverUnreadInput(t *testing.T) {
	t.Parallel()
	r := start(t, capped(4))
	s := serve(t, "tcp", "127.0.0.1:0", func(net.Conn) { <-t.Context().Done() })
	dialled, err := r.DialContext(t.Context(), "tcp", s.addr)
	check(t, err)
	served, client := acceptOne(t, r.listenContext("tcp", "127.0.0.1:0"))
	for near, far := range map[net.Conn]net.Conn{dialled: receive(t, s.accepted), served: client} {
		p2pSay(t, far, "unread")
		writeBulk(t, near)
		rest()
		check(t, near.Close())
		readBulkSlowly(t, far, time.Millisecond)
	}
	r.untilOpen(0)
}

func TestCloseDuringAWriteDoesNotWaitForTheReader(t *testing.T) {
	t.Parallel()
	for _, w := range []wiring{{}, {secure: true}, {adopted: true}} {
		r := start(t, capped(4))
		far := w.join(r, "slow")
		c := r.checkout("slow")
		written := aside(func() error { _, err := c.Write(make([]byte, 32<<20)); return err })
		p2pHear(t, far, "\x00")
		c.Close()
		wantError(t, receive(t, written), net.ErrClosed)
		r.untilOpen(0)
	}
}

func TestFlushOutlastsASecondWhileItMakesProgress(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1))
	far := wiring{}.join(r, "slow")
	c := r.checkout("slow")
	writeBulk(t, c)
	c.Release()
	drained := aside(func() error { return r.Drain(t.Context()) })
	readBulkSlowly(t, far, 150*time.Millisecond)
	check(t, receive(t, drained))
}

func TestFlushOutwaitsAPausedReaderAndHoldsNobodyUp(t *testing.T) {
	t.Parallel()
	looptest.SideBySide(t, []wiring{{}, {secure: true, watched: true}, {adopted: true}, {secure: true, session: true}}, func(t *testing.T, w wiring) {
		r, other := start(t, capped(4)), echoServer(t).addr
		far := w.join(r, "slow")
		c := r.checkout("slow")
		writeBulk(t, c)
		c.Release()
		r.leave(other, 3)
		r.use(echoServer(t).addr)
		time.Sleep(3 * time.Second) // longer than a flush gets beyond the quarter
		if w.watched {
			readIncoming(r)
			n, err := io.Copy(io.Discard, far)
			check(t, err)
			equal(t, "bytes that arrived", n, bulk)
			far.Close()
		} else {
			readBulkSlowly(t, far, time.Millisecond)
		}
		until(t, "the flush to end", func() bool { return r.peer("slow").Open == 0 })
		equal(t, "abandoned flushes", r.stats().FlushesAbandoned, 0)
	})
}

func TestPausedFlushBeyondAQuarterCostsOneEvictionAndIsLeftToTheKernel(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	looptest.SideBySide(t, []wiring{{}, {secure: true}, {secure: true, watched: true}, {adopted: true}, {session: true}, {secure: true, session: true}}, func(t *testing.T, w wiring) {
		r := start(t, capped(3))
		ends := map[string]net.Conn{}
		for _, peer := range []string{"a", "b", "c"} {
			ends[peer] = w.join(r, peer)
			c := r.checkout(peer)
			if !w.watched {
				p2pSay(t, ends[peer], "unread")
			}
			writeBulk(t, c)
			c.Release()
		}
		r.use(echoServer(t).addr)
		equal(t, "evictions", r.stats().EvictedDirect, 1)
		equal(t, "abandoned flushes", r.stats().FlushesAbandoned, 1)
		n, err := io.Copy(io.Discard, ends[r.next(loop.EventFlushAbandoned).Peer])
		check(t, err)
		equal(t, "bytes that arrived", n, bulk)
	})
}

func TestWhatWasWrittenArrivesAfterTheOtherEndHalfCloses(t *testing.T) {
	for _, w := range []wiring{{}, {adopted: true}, {session: true}} {
		t.Run(fmt.Sprintf("%+v", w), func(t *testing.T) {
			t.Parallel()
			r := start(t, capped(1))
			far := w.join(r, "slow")
			c := r.checkout("slow")
			writeBulk(t, c)
			c.Release()
			p2pSay(t, far, "unread")
			check(t, far.(*net.TCPConn).CloseWrite())
			r.untilOpen(0)
			n, err := io.Copy(io.Discard, far)
			check(t, err)
			equal(t, "bytes that arrived", n, bulk)
		})
	}
}

func TestConnectionWithNothingUnsentClosesAtOnce(t *testing.T) {
	r, s := start(t, capped(1)), echoServer(t)
	r.use(s.addr)
	check(t, r.Clear(t.Context(), s.addr, loop.ClearOptions{}))
	equal(t, "slots in use", r.stats().Open, 0)
}

// A lateFlusher holds back what is written until it is closed.
type lateFlusher struct {
	net.Conn
	held []byte
}

func (c *lateFlusher) Write(p []byte) (int, error) {
	c.held = append(c.held, p...)
	return len(p), nil
}

func (c *lateFlusher) Close() error {
	c.Conn.Write(c.held)
	return c.Conn.Close()
}

func TestWhatAWrapperWritesAsItClosesArrives(t *testing.T) {
	s := serve(t, "tcp", "127.0.0.1:0", func(net.Conn) { <-t.Context().Done() })
	r := start(t, capped(1), withLink(func(link *loop.Link) { link.Conn = &lateFlusher{Conn: link.Conn} }))
	c, far := r.checkout(s.addr), receive(t, s.accepted)
	writeBulk(t, c)
	c.Release()
	check(t, r.Clear(t.Context(), s.addr, loop.ClearOptions{}))
	readBulkSlowly(t, far, 5*time.Millisecond)
}

func TestEndOfRunClosesASocketThatIsFlushing(t *testing.T) {
	r := start(t, capped(1))
	near := serve(t, "tcp", "127.0.0.1:0", func(net.Conn) { <-t.Context().Done() }).dial().(*net.TCPConn)
	check(t, r.Adopt(t.Context(), loop.Link{Peer: "slow", Conn: near}))
	c := r.checkout("slow")
	writeBulk(t, c)
	c.Release()
	raw, err := near.SyscallConn()
	check(t, err)
	check(t, r.Clear(t.Context(), "slow", loop.ClearOptions{}))
	check(t, raw.Control(func(fd uintptr) { equal(t, "flushing", netpoll.Unsent(int(fd)) > 0, true) }))
	r.stop()
	wantError(t, near.Close(), net.ErrClosed)
}

func TestSlowSessionCloseCostsOneEviction(t *testing.T) {
	t.Parallel()
	r, s := start(t, capped(3)), echoServer(t)
	slow := sessionFunc(func(ctx context.Context) error {
		select {
		case <-time.After(1500 * time.Millisecond):
		case <-ctx.Done():
		}
		return nil
	})
	for _, peer := range []string{"a", "b", "c"} {
		check(t, r.Adopt(t.Context(), loop.Link{Peer: peer, Session: slow}))
	}
	r.use(s.addr)
	equal(t, "evictions", r.stats().EvictedDirect, 1)
}
