//go:build natlab && linux

package overlay

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/bench/internal/wan"
	"github.com/berth/berth/loop"
)

func TestMain(m *testing.M) { os.Exit(wan.Isolate(m.Run)) }

// patience bounds every wait for something that must happen.
const patience = time.Minute

// A frame is a kind and a message's number.
type frame [9]byte

const (
	oneWay byte = iota
	request
	reply
)

// A network keeps the books: which messages were written without error, and how
// often each was handled.
type network struct {
	nodes  []*node
	lastID atomic.Uint64

	mu      sync.Mutex
	written map[uint64]bool
	handled map[uint64]int
}

type node struct {
	*loop.Loop
	*network
	number uint16
	addr   string
	protocol
}

// A protocol is a handshake of two messages, in which each end names itself.
type protocol struct {
	// Whoever speaks second finishes first, and may write while the other is still in its handshake.
	opener opener
	prefer bool
}

type opener string

const (
	acceptorFirst opener = "acceptor first"
	diallerFirst  opener = "dialler first"
	bothAtOnce    opener = "both at once"
)

// newNetwork starts nodes that are delay apart, or on plain loopback if that is 0.
func newNetwork(t *testing.T, nodes int, delay time.Duration, cfg loop.Config, p protocol) *network {
	near, far := "127.0.0.1", "127.0.0.1"
	if delay > 0 {
		link, err := wan.Mirror(wan.Conditions{Delay: delay, Jitter: 0.05})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(link.Close)
		near, far = link.Near, link.Far
	}
	w := &network{written: map[uint64]bool{}, handled: map[uint64]int{}}
	for i := range nodes {
		n := &node{network: w, number: uint16(i), protocol: p}
		var err error
		if n.Loop, err = loop.New(cfg, loop.WithHandshake(n.handshake)); err != nil {
			t.Fatal(err)
		}
		go n.Run(t.Context())
		go n.serve()
		t.Cleanup(func() { <-n.Done() })
		ln, err := n.Listen(t.Context(), loop.Contact{LocalAddr: near + ":0"})
		if err != nil {
			t.Fatal(err)
		}
		n.addr = net.JoinHostPort(far, strconv.Itoa(ln.Addr().(*net.TCPAddr).Port))
		w.nodes = append(w.nodes, n)
	}
	return w
}

func (n *node) handshake(_ context.Context, link loop.Link) (loop.Link, error) {
	var other uint16
	say := func() error { return binary.Write(link.Conn, binary.BigEndian, n.number) }
	hear := func() error { return binary.Read(link.Conn, binary.BigEndian, &other) }
	first, second := hear, say
	if n.opener == bothAtOnce || link.Server == (n.opener == acceptorFirst) {
		first, second = say, hear
	}
	err := first()
	if err == nil {
		err = second()
	}
	link.Peer, link.Watch = strconv.Itoa(int(other)), true
	link.Preferred = n.prefer && (n.number < other) != link.Server
	return link, err
}

func (n *node) serve() {
	for {
		select {
		case c := <-n.Incoming():
			go func() {
				defer c.Close()
				if _, err := n.receive(c); err == nil {
					c.Release()
				}
			}()
		case <-n.Done():
			return
		}
	}
}

// receive reads and handles one frame.
func (n *node) receive(c *loop.Conn) (kind byte, err error) {
	var f frame
	c.SetReadDeadline(time.Now().Add(patience))
	if _, err := io.ReadFull(c, f[:]); err != nil || f[0] == reply {
		return f[0], err
	}
	n.mu.Lock()
	n.handled[binary.BigEndian.Uint64(f[1:])]++
	n.mu.Unlock()
	if kind = f[0]; kind == request {
		f[0] = reply
		c.Write(f[:]) // it fails in a goodbye, and more may be left to read
	}
	return kind, nil
}

// send writes a new message. For a request it waits for the reply, and serves any
// message that crosses it.
func (n *node) send(to *node, kind byte) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	c, err := n.Connect(ctx, strconv.Itoa(int(to.number)), loop.Contact{Addrs: []string{to.addr}})
	if err != nil {
		return err
	}
	defer c.Release()
	id, f := n.lastID.Add(1), frame{kind}
	binary.BigEndian.PutUint64(f[1:], id)
	if _, err := c.Write(f[:]); err != nil {
		return err
	}
	n.mu.Lock()
	n.written[id] = true
	n.mu.Unlock()
	for got := kind; kind == request && got != reply && err == nil; {
		got, err = n.receive(c)
	}
	return err
}

// audit waits for every message that was written to be handled, and checks that none
// was handled twice or without being written.
func (w *network) audit(t *testing.T) (messages int) {
	t.Helper()
	eventually(func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return len(w.handled) >= len(w.written)
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	if lost := len(w.written) - len(w.handled); lost > 0 {
		t.Errorf("%d of %d messages were lost", lost, len(w.written))
	}
	for id, times := range w.handled {
		if times != 1 || !w.written[id] {
			t.Errorf("message %d was handled %d times; written without error: %t", id, times, w.written[id])
		}
	}
	return len(w.written)
}

func (n *node) stats(t *testing.T) loop.Stats {
	t.Helper()
	s, err := n.Stats(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func until(t *testing.T, what string, reached func() bool) {
	t.Helper()
	if !eventually(reached) {
		t.Fatal("gave up waiting for", what)
	}
}

func eventually(reached func() bool) bool {
	for end := time.Now().Add(patience); !reached(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

// each runs f for all nodes at once, and returns their errors.
func each(nodes []*node, f func(*node) error) error {
	errs := make([]error, len(nodes))
	var wg sync.WaitGroup
	for i, n := range nodes {
		wg.Go(func() { errs[i] = f(n) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
