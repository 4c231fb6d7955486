package loop_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/netpoll"
)

// readIncoming serves r's Incoming, and passes on what it reads.
func readIncoming(r *rig) <-chan string {
	heard := make(chan string, 64)
	go func() {
		for {
			select {
			case c := <-r.Incoming():
				chunk := make([]byte, 64)
				for n, _ := c.ReadIdle(chunk, 0); n > 0; n, _ = c.ReadIdle(chunk, 0) {
					heard <- string(chunk[:n])
				}
				c.Release()
			case <-r.Done():
				return
			}
		}
	}()
	return heard
}

func TestGoodbyeDeliversWhatWasOnItsWay(t *testing.T) {
	endings := map[string]func(*rig){
		"eviction": func(r *rig) { r.ask(echoServer(r.t).addr) },
		"Clear":    func(r *rig) { check(r.t, r.Clear(r.t.Context(), "far", loop.ClearOptions{})) },
		"Drain":    func(r *rig) { go r.Drain(r.t.Context()) },
	}
	for name, end := range endings {
		for _, w := range []wiring{{}, {secure: true}, {adopted: true}, {secure: true, adopted: true}} {
			w.watched = true
			t.Run(fmt.Sprintf("%s/%+v", name, w), func(t *testing.T) {
				r := start(t, capped(1))
				heard := readIncoming(r)
				far := w.join(r, "far")
				r.checkout("far").Release()
				end(r)
				_, err := far.Read(make([]byte, 1))
				equal(t, "what the far end reads", err, io.EOF)
				for _, text := range []string{"first", "second"} {
					p2pSay(t, far, text)
					equal(t, "what was delivered", receive(t, heard), text)
				}
				far.Close()
				until(t, "the goodbye to end", func() bool { return r.peer("far").Open == 0 })
			})
		}
	}
}

// One end of a handshake finishes first, and may write while the other is giving up.
func TestMessageBehindAGivenUpHandshakeIsDelivered(t *testing.T) {
	t.Parallel()
	endings := map[string]func(*rig){
		"a timeout": func(*rig) {},
		"Drain":     func(r *rig) { go r.Drain(r.t.Context()) },
	}
	for name, end := range endings {
		for _, adopted := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/adopted=%t", name, adopted), func(t *testing.T) {
				t.Parallel()
				cfg := capped(1)
				if cfg.ConnectRetries = 0; name == "a timeout" {
					cfg.ConnectTimeout = 500 * time.Millisecond
				}
				r, finish := start(t, cfg), newGate(t)
				s := serve(t, "tcp", "127.0.0.1:0", func(far net.Conn) {
					io.ReadFull(far, make([]byte, 1))
					io.WriteString(far, "!message")
					io.Copy(io.Discard, far)
					finish.open()
				})
				contact := s.contact()
				if adopted {
					contact = loop.Contact{Dial: func(context.Context) (loop.Link, error) {
						conn, err := net.Dial("tcp", s.addr)
						return loop.Link{Conn: conn}, err
					}}
				}
				contact.Handshake = func(ctx context.Context, link loop.Link) (loop.Link, error) {
					link.Watch = true
					io.WriteString(link.Conn, "?")
					if _, err := link.Conn.Read(make([]byte, 1)); err != nil {
						return link, err
					}
					finish.block()
					return link, ctx.Err()
				}
				heard := readIncoming(r)
				r.send(loop.Request{Peer: "far", Contact: &contact})
				receive(t, finish.entered)
				end(r)
				equal(t, "what was delivered", receive(t, heard), "message")
			})
		}
	}
}

// Until the half-close is acknowledged, the other end may still finish and write. A reader
// that pauses holds it up here, as a long path or a busy one would.
func TestGivenUpHandshakeWaitsForItsHalfCloseToArrive(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		lacking(t, "the default send buffer is too small on "+runtime.GOOS)
	}
	r, written := start(t, capped(1)), make(chan struct{})
	s := serve(t, "tcp", "127.0.0.1:0", func(far net.Conn) {
		<-written
		time.Sleep(1200 * time.Millisecond)
		io.WriteString(far, "!message")
		io.Copy(io.Discard, far)
	})
	contact := s.contact()
	contact.Handshake = func(_ context.Context, link loop.Link) (loop.Link, error) {
		link.Watch = true
		link.Conn.Write(make([]byte, bulk))
		close(written)
		_, err := link.Conn.Read(make([]byte, 1))
		return link, err
	}
	heard := readIncoming(r)
	r.send(loop.Request{Peer: "far", Contact: &contact})
	receive(t, written)
	go r.Drain(t.Context())
	equal(t, "what was delivered", receive(t, heard), "message")
}

func TestNoHandshakeStartsOnATryWhoseCloseIsDeferred(t *testing.T) {
	control := func(context.Context, string, string, syscall.RawConn) error { return nil }
	r := start(t, capped(1), loop.WithControl(control), withLink(func(*loop.Link) { t.Error("the handshake ran") }))
	contact := echoServer(t).contact()
	r.ConnectAsTheTryEnds(loop.Request{Peer: "far", Contact: &contact, Reply: make(chan loop.Result, 1)})
	r.untilOpen(0)
}

func TestUnansweredGoodbyeGivesUpItsSlot(t *testing.T) {
	t.Parallel()
	r := start(t, capped(2))
	wiring{watched: true}.join(r, "a")
	wiring{watched: true}.join(r, "b")
	r.use(echoServer(t).addr)
	equal(t, "evictions", r.stats().EvictedDirect, 1)
}

func TestReplyDuringAGoodbyeFailsAndLosesNoInput(t *testing.T) {
	r := start(t, capped(1))
	far := wiring{watched: true}.join(r, "far")
	check(t, r.Clear(t.Context(), "far", loop.ClearOptions{}))
	p2pWantHangUp(t, far)
	for _, text := range []string{"first", "second"} {
		p2pSay(t, far, text)
		c := receive(t, r.Incoming())
		p2pHear(t, c, text)
		_, err := c.Write([]byte("reply"))
		wantError(t, err, syscall.EPIPE)
		c.Release()
	}
}

// halfClose returns once r knows of it.
func halfClose(r *rig, far net.Conn) {
	r.t.Helper()
	check(r.t, far.(*net.TCPConn).CloseWrite())
	marker := wiring{}.join(r, "marker")
	marker.Close() // events come in order
	r.next(loop.EventConnClosed)
}

func TestWriteAfterAHangUpFailsOnACheckoutThatHasReadNothing(t *testing.T) {
	recordEvents(t)
	r := start(t, capped(2))
	far := wiring{watched: true}.join(r, "far")
	c := r.checkout("far")
	p2pSay(t, far, "last words")
	halfClose(r, far)
	_, err := c.Write([]byte("too late"))
	wantError(t, err, syscall.EPIPE)
	c.Release()
	p2pHear(t, receive(t, r.Incoming()), "last words")
}

// The other end of a goodbye listens for a second, and a busy reactor can be later than that.
func TestWriteAfterAHangUpFailsThoughTheReactorHasNotHeardOfIt(t *testing.T) {
	before := map[string]func(t *testing.T, near, far net.Conn){
		"nothing":                 func(*testing.T, net.Conn, net.Conn) {},
		"a request and its reply": func(t *testing.T, near, far net.Conn) { p2pWantJoined(t, near, far) },
	}
	if runtime.GOOS == "linux" {
		before["unread input"] = func(t *testing.T, _, far net.Conn) { p2pSay(t, far, "last words") }
	}
	for name, happen := range before {
		for _, w := range []wiring{{}, {secure: true}, {adopted: true}} {
			w.watched = true
			t.Run(fmt.Sprintf("%s/%+v", name, w), func(t *testing.T) {
				r := start(t, capped(2))
				far := w.join(r, "far")
				c := r.checkout("far")
				happen(t, c, far)
				defer r.stall()()
				halfCloseSocket(t, far)
				rest()
				_, err := c.Write([]byte("too late"))
				wantError(t, err, syscall.EPIPE)
			})
		}
	}
}

// halfCloseSocket returns once the other end's kernel has acknowledged it.
func halfCloseSocket(t *testing.T, c net.Conn) {
	t.Helper()
	if secured, ok := c.(*tls.Conn); ok {
		c = secured.NetConn()
	}
	check(t, c.(*net.TCPConn).CloseWrite())
	raw, err := c.(*net.TCPConn).SyscallConn()
	check(t, err)
	check(t, raw.Control(func(fd uintptr) {
		until(t, "an acknowledgement", func() bool { return netpoll.Unsent(int(fd)) == 0 })
	}))
}

func TestOtherLeasesMayAnswerAHalfClose(t *testing.T) {
	recordEvents(t)
	for name, lease := range map[string]func(*rig) (*loop.Conn, net.Conn){
		"not watched": func(r *rig) (*loop.Conn, net.Conn) {
			far := wiring{}.join(r, "far")
			return r.checkout("far"), far
		},
		"a checkout that has read": func(r *rig) (*loop.Conn, net.Conn) {
			far := wiring{watched: true}.join(r, "far")
			c := r.checkout("far")
			p2pSay(r.t, far, "request")
			p2pHear(r.t, c, "request")
			return c, far
		},
		"from Incoming": func(r *rig) (*loop.Conn, net.Conn) {
			far := wiring{watched: true}.join(r, "far")
			p2pSay(r.t, far, "request")
			return receive(r.t, r.Incoming()), far
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, capped(2))
			c, far := lease(r)
			halfClose(r, far)
			p2pSay(t, c, "answer")
			p2pHear(t, far, "answer")
		})
	}
}
