package loop_test

import (
	"context"
	"io"
	"net"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// layered has the links whose input a flush cannot simply drop, or cannot reach by their Conn.
var layered = map[string]func(*loop.Link){
	"shared": func(link *loop.Link) { link.MaxLeases = 2 },
	"session": func(link *loop.Link) {
		link.Session = sessionFunc(func(context.Context) error { return nil })
	},
	"hidden socket": func(link *loop.Link) { link.Conn = struct{ net.Conn }{link.Conn} },
}

// leaseLayered returns a lease on a connection from a Dial, and its far end, which reads nothing yet.
func (r *rig) leaseLayered(change func(*loop.Link)) (*loop.Conn, net.Conn) {
	r.t.Helper()
	s := serve(r.t, "tcp", "127.0.0.1:0", func(net.Conn) { <-r.t.Context().Done() })
	c := r.connectBy("slow", loop.Contact{Dial: func(ctx context.Context) (link loop.Link, err error) {
		link.Conn, err = r.DialContext(ctx, "tcp", s.addr)
		change(&link)
		return link, err
	}})
	return c, receive(r.t, s.accepted)
}

func TestCloseDuringAReadFlushesWhateverTheLayers(t *testing.T) {
	for name, change := range layered {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, far := start(t, capped(1)).leaseLayered(change)
			wantFlushDuringARead(t, c, far)
		})
	}
}

func TestAFlushEndsThoughTheOtherEndWritesBeforeItReads(t *testing.T) {
	for name, change := range layered {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, capped(4)) // a paused flush may keep one slot of these for good
			c, far := r.leaseLayered(change)
			writeBulk(t, c)
			c.Close()
			check(t, far.SetDeadline(time.Now().Add(patience)))
			_, err := far.Write(make([]byte, 32<<20))
			check(t, err)
			_, err = io.ReadFull(far, make([]byte, bulk))
			check(t, err)
			r.untilOpen(0)
		})
	}
}

func TestOneLeasesCloseLosesNothingThatAnotherIsWriting(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1))
	closer, far := r.leaseLayered(layered["shared"])
	writer := r.checkout("slow")
	const size = 16 << 20
	written := aside(func() error {
		defer writer.Release()
		_, err := writer.Write(make([]byte, size))
		return err
	})
	p2pHear(t, far, "\x00")
	closer.Close()
	r.stats() // the reactor has heard of it while the Write runs
	left := int64(size - 1)
	for ; len(written) == 0 && left > bulk; left -= 16 << 10 {
		_, err := io.CopyN(io.Discard, far, 16<<10)
		check(t, err)
	}
	check(t, receive(t, written))
	r.stats()
	p2pSay(t, far, "this resets a socket that has closed")
	_, err := io.CopyN(io.Discard, far, left)
	check(t, err)
}
