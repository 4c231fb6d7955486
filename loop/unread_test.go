package loop_test

import (
	"bufio"
	"compress/flate"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// A buffering wrapper shows nothing of what it has read ahead.
type buffering struct {
	net.Conn
	r *bufio.Reader
}

func (b buffering) Read(p []byte) (int, error) { return b.r.Read(p) }

// A stack is what a connection has above its socket.
type stack struct{ secure, adopted, wrapper, value bool }

var stacks = []stack{
	{}, {secure: true}, {wrapper: true}, {value: true}, {secure: true, value: true}, {secure: true, wrapper: true},
	{adopted: true}, {adopted: true, secure: true}, {adopted: true, value: true}, {adopted: true, secure: true, value: true},
}

// contact leads to a server that passes on its end of each connection.
func (s stack) contact(t *testing.T, change func(*loop.Link)) (loop.Contact, <-chan net.Conn) {
	serverTLS, clientTLS := p2pCertificates()
	ends := make(chan net.Conn, 8)
	server := serve(t, "tcp", "127.0.0.1:0", func(c net.Conn) {
		if s.secure {
			secure := tls.Server(c, serverTLS)
			secure.Handshake()
			c = secure
		}
		ends <- c
		<-t.Context().Done()
	})
	contact := server.contact()
	if s.adopted {
		contact = loop.Contact{Dial: func(context.Context) (loop.Link, error) {
			c, err := net.Dial("tcp", server.addr)
			return loop.Link{Conn: c}, err
		}}
	}
	contact.Handshake = func(ctx context.Context, link loop.Link) (_ loop.Link, err error) {
		if s.secure {
			secure := tls.Client(link.Conn, clientTLS)
			link.Conn, err = secure, secure.HandshakeContext(ctx)
		}
		if s.wrapper {
			link.Conn = buffering{link.Conn, bufio.NewReader(link.Conn)}
		}
		if s.value {
			link.Value = bufio.NewReaderSize(link.Conn, 16)
		}
		change(&link)
		return link, err
	}
	return contact, ends
}

// hear reads text from c, through its Value if that is a reader.
func hear(t *testing.T, c *loop.Conn, text string) {
	t.Helper()
	var from io.Reader = c
	if r, ok := c.Value().(io.Reader); ok {
		from = r
	}
	check(t, c.SetReadDeadline(time.Now().Add(patience)))
	got := make([]byte, len(text))
	_, err := io.ReadFull(from, got)
	check(t, err)
	equal(t, "what was read", string(got), text)
}

// rest lets bytes cross loopback, and a connection rest. No event marks either.
func rest() { time.Sleep(20 * time.Millisecond) }

func TestNobodyReadsAnothersReply(t *testing.T) {
	t.Parallel()
	leftovers := map[string]func(t *testing.T, c *loop.Conn, far net.Conn){
		"an unread reply": func(t *testing.T, c *loop.Conn, far net.Conn) {
			p2pSay(t, c, "question")
			p2pSay(t, far, "answer")
			rest()
			c.Release()
		},
		"half a reply": func(t *testing.T, c *loop.Conn, far net.Conn) {
			p2pSay(t, far, "one two")
			hear(t, c, "one")
			c.Release()
			rest()
		},
		"a late line": func(t *testing.T, c *loop.Conn, far net.Conn) {
			p2pSay(t, far, "one")
			hear(t, c, "one")
			c.Release()
			p2pSay(t, far, "two")
			rest()
		},
	}
	for name, leave := range leftovers {
		for _, s := range stacks {
			for _, raw := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s/%+v/raw %v", name, s, raw), func(t *testing.T) {
					t.Parallel()
					r := start(t, capped(1))
					contact, ends := s.contact(t, func(*loop.Link) {})
					first := r.connectBy("db", contact)
					leave(t, first, receive(t, ends))
					var next *loop.Conn
					if raw {
						next = r.granted(r.ask("db"))
					} else {
						next = r.checkout("db")
					}
					p2pSay(t, receive(t, ends), "yours")
					hear(t, next, "yours")
				})
			}
		}
	}
}

func TestHotPeerHandsOutNoStrayBytes(t *testing.T) {
	s := echoServer(t)
	p := start(t, capped(1)).Peer(s.addr)
	for i := range 300 {
		c, err := p.Checkout(within(t, patience))
		check(t, err)
		check(t, echo(c))
		if i%100 == 99 {
			// Reading one byte shows that the other has come. Then the holder writes last.
			p2pSay(t, c, "ab")
			p2pHear(t, c, "a")
			p2pSay(t, c, "c")
		}
		c.Release()
	}
}

func TestCleanConnectionIsReusedAndAGreetingIsNotStray(t *testing.T) {
	t.Parallel()
	for _, s := range stacks {
		t.Run(fmt.Sprintf("%+v", s), func(t *testing.T) {
			r := start(t, capped(1))
			contact, ends := s.contact(t, func(*loop.Link) {})
			check(t, r.SetPeer(t.Context(), "db", loop.PeerConfig{Contact: &contact, Min: 1}))
			far := receive(t, ends)
			p2pSay(t, far, "hello")
			for range 3 {
				rest()
				c := r.checkout("db")
				equal(t, "connection", c.ID(), 1)
				if c.Reused() {
					p2pSay(t, far, "hello")
				}
				hear(t, c, "hello")
				c.Release()
			}
		})
	}
}

func TestKeepUnreadLeavesInputForTheNextHolder(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1))
	contact, ends := stack{}.contact(t, func(link *loop.Link) { link.KeepUnread = true })
	c := r.connectBy("feed", contact)
	p2pSay(t, receive(t, ends), "one two")
	hear(t, c, "one")
	c.Release()
	rest()
	hear(t, r.checkout("feed"), " two")
}

// An inflating wrapper keeps its first error for good, a timeout too.
type inflating struct {
	net.Conn
	r io.Reader
}

func (c inflating) Read(p []byte) (int, error) { return c.r.Read(p) }

func TestWrapperThatCannotSurviveATimeoutLosesOneConnectionAtMost(t *testing.T) {
	t.Parallel()
	s := serve(t, "tcp", "127.0.0.1:0", func(c net.Conn) {
		w, _ := flate.NewWriter(c, flate.BestSpeed)
		for line := make([]byte, 16); ; w.Flush() {
			if _, err := io.ReadFull(c, line); err != nil {
				return
			}
			w.Write(line)
		}
	})
	r := start(t, capped(1), withLink(func(link *loop.Link) { link.Conn = inflating{link.Conn, flate.NewReader(link.Conn)} }))
	for range 5 {
		if id := r.use(s.addr); id > 2 {
			t.Fatalf("connection %d was needed", id)
		}
		rest()
	}
}

func TestWhatHasArrivedIsDeliveredOnceWhereverItLies(t *testing.T) {
	t.Parallel()
	// The longer ones end just where a Value's buffer does.
	for _, messages := range [][]string{{"one", "two", "three"}, {"0123456789abcdef", "fedcba9876543210"}} {
		for _, s := range stacks {
			t.Run(fmt.Sprintf("%s/%+v", messages[0], s), func(t *testing.T) {
				t.Parallel()
				r := start(t, capped(1))
				contact, ends := s.contact(t, func(link *loop.Link) {
					if link.Watch = true; link.Value == nil && !s.adopted && messages[0] == "one" {
						link.Value = "the holder's own notes"
					}
				})
				c, all := r.firstLease(contact), ""
				for _, m := range messages {
					all += m
				}
				p2pSay(t, receive(t, ends), all)
				for i, m := range messages {
					if i > 0 {
						c = receive(t, r.Incoming())
					}
					hear(t, c, m)
					c.Release()
				}
				r.stats()
				equal(t, "idle connections", r.stats().Idle, 1)
			})
		}
	}
}

// firstLease returns the first lease, whether the checkout gets it or Incoming does.
func (r *rig) firstLease(contact loop.Contact) *loop.Conn {
	ctx, cancel := context.WithCancel(r.t.Context())
	defer cancel()
	reply := r.send(loop.Request{Peer: "node", Contact: &contact, Context: ctx})
	select {
	case res := <-reply:
		check(r.t, res.Err)
		return res.Conn
	case c := <-r.Incoming():
		cancel()
		r.refused(reply, context.Canceled)
		return c
	}
}

// heldUp stands for a goroutine that loses its core between setting a deadline and reading.
type heldUp struct{ *tls.Conn }

func (c heldUp) SetReadDeadline(at time.Time) error {
	defer time.Sleep(5 * time.Millisecond)
	return c.Conn.SetReadDeadline(at)
}

func TestACheckThatIsHeldUpStillFindsStrayBytes(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1))
	contact, ends := stack{secure: true, adopted: true}.contact(t, func(link *loop.Link) { link.Conn = heldUp{link.Conn.(*tls.Conn)} })
	first, far := r.connectBy("db", contact), receive(t, ends)
	p2pSay(t, far, "one")
	hear(t, first, "one")
	first.Release()
	p2pSay(t, far, "two")
	rest()
	equal(t, "Reused", r.checkout("db").Reused(), false)
}
