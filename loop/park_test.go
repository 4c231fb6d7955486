package loop_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func TestParkedLeaseGivesWayAndAnUnparkedOneDoesNot(t *testing.T) {
	r := start(t, capped(2), echoServer(t).forAll())
	kept, parked := r.checkout("kept"), r.checkout("parked")
	kept.Park()
	parked.Park()
	equal(t, "Unpark in time", kept.Unpark(), true)
	reading := aside(func() error {
		_, err := parked.Read(make([]byte, 1))
		return err
	})
	r.checkout("new")
	wantError(t, receive(t, reading), net.ErrClosed)
	equal(t, "Unpark after the eviction", parked.Unpark(), false)
	parked.Release()
	r.timesOut("another", loop.StageSlot)
	check(t, echo(kept))
}

func TestReleaseEndsParking(t *testing.T) {
	r := start(t, capped(1), echoServer(t).forAll())
	first := r.checkout("a")
	first.Park()
	first.Release()
	second := r.checkout("a")
	first.Park()
	equal(t, "Unpark of an ended lease", first.Unpark(), false)
	r.timesOut("b", loop.StageSlot)
	equal(t, "connection", second.ID(), first.ID())
	check(t, echo(second))
}

func TestBytesPostponeTheEvictionOfAParkedLease(t *testing.T) {
	for _, read := range []bool{true, false} {
		r := start(t, capped(2), echoServer(t).forAll())
		spoken, silent := r.checkout("spoken"), r.checkout("silent")
		p2pSay(t, spoken, "ab")
		p2pHear(t, spoken, "a")
		spoken.Park()
		silent.Park()
		if read {
			p2pHear(t, spoken, "b")
		}
		r.checkout("new")
		equal(t, "leases kept", [2]bool{spoken.Unpark(), silent.Unpark()}, [2]bool{true, false})
	}
}

func TestSharedConnectionIsEvictedOnlyWithAllItsLeasesParked(t *testing.T) {
	r := start(t, capped(1), echoServer(t).forAll(), withLink(func(link *loop.Link) { link.MaxLeases = 2 }))
	leases := r.hold("shared", 2)
	leases[0].Park()
	r.timesOut("other", loop.StageSlot)
	leases[1].Park()
	r.checkout("other")
	equal(t, "leases kept", [2]bool{leases[0].Unpark(), leases[1].Unpark()}, [2]bool{})
}

func TestUnparkThatRacesAnEvictionTellsTheTruth(t *testing.T) {
	r := start(t, capped(1), echoServer(t).forAll())
	for i := range 300 {
		lease := r.checkout("parker")
		rival := r.ask("rival")
		lease.Park()
		for range i % 4 {
			time.Sleep(time.Microsecond) // varies who wins
		}
		if lease.Unpark() {
			r.stillWaiting(rival)
			check(t, echo(lease))
		}
		lease.Close()
		r.granted(rival).Close()
	}
}

// chatter sends a byte every few milliseconds, as the far end's streams would.
func chatter(c net.Conn) {
	for {
		if _, err := c.Write([]byte{1}); err != nil {
			return
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// readInBackground stands for the reader of a multiplexer.
func readInBackground(c net.Conn, received chan<- struct{}) {
	for {
		if _, err := c.Read(make([]byte, 64)); err != nil {
			return
		}
		select {
		case received <- struct{}{}:
		default:
		}
	}
}

func TestSharedConnectionWithTrafficOutlastsASilentOne(t *testing.T) {
	ways := map[string]func(*rig, *server, string, chan<- struct{}){
		"dialled": func(r *rig, s *server, peer string, received chan<- struct{}) {
			contact := s.contact()
			contact.Handshake = func(_ context.Context, link loop.Link) (loop.Link, error) {
				link.MaxLeases = 8
				go readInBackground(link.Conn, received)
				return link, nil
			}
			r.granted(r.send(loop.Request{Peer: peer, Contact: &contact})).Release()
		},
	}
	if runtime.GOOS == "linux" {
		ways["adopted"] = func(r *rig, s *server, peer string, received chan<- struct{}) {
			conn := s.dial()
			go readInBackground(conn, received)
			check(r.t, r.Adopt(within(r.t, patience), loop.Link{Conn: conn, Peer: peer, MaxLeases: 8}))
		}
	}
	for name, add := range ways {
		t.Run(name, func(t *testing.T) {
			r, received := start(t, capped(2), echoServer(t).forAll()), make(chan struct{})
			add(r, serve(t, "tcp", "127.0.0.1:0", chatter), "busy", received)
			add(r, echoServer(t), "silent", nil)
			for began := time.Now(); time.Since(began) < brief; {
				receive(t, received)
			}
			r.checkout("new")
			equal(t, "connections left", [2]int{r.peer("busy").Open, r.peer("silent").Open}, [2]int{1, 0})
		})
	}
}

func TestConnectionIsNotEvictedInMidStream(t *testing.T) {
	t.Parallel()
	for _, way := range []struct {
		adopted   bool
		maxLeases int
	}{{false, 8}, {true, 8}, {false, 1}, {true, 1}} {
		t.Run(fmt.Sprintf("%+v", way), func(t *testing.T) {
			t.Parallel()
			if runtime.GOOS != "linux" && (way.adopted || way.maxLeases == 1) {
				t.Skip("only Linux is asked for such traffic")
			}
			r := start(t, capped(1))
			contact, ends := stack{adopted: way.adopted}.contact(t, func(link *loop.Link) {
				link.MaxLeases, link.Session = way.maxLeases, newJournal().session()
				go io.Copy(io.Discard, link.Conn)
			})
			r.connectBy("busy", contact).Release()
			far := receive(t, ends)
			stream := func() {
				for range 50 {
					p2pSay(t, far, "data")
					time.Sleep(10 * time.Millisecond)
				}
			}
			stream()
			waiter := r.ask(echoServer(t).addr)
			stream()
			r.stillWaiting(waiter)
			r.granted(waiter)
		})
	}
}

func TestSharedNewcomersGiveWayOnceTheyAreServed(t *testing.T) {
	t.Parallel()
	r := start(t, capped(2))
	addr := p2pListen(r, func(_ context.Context, link loop.Link) (loop.Link, error) {
		link.MaxLeases, link.Session = 8, newJournal().session()
		go io.Copy(link.Conn, link.Conn)
		return link, nil
	})
	// With a second of protection for each, these would outlast the test's patience.
	ctx := within(t, patience)
	for range 40 {
		check(t, echo(p2pDial(t, "tcp", addr)))
		check(t, ctx.Err())
	}
}

func TestReturningPeerGetsItsMessagesOnItsNewConnection(t *testing.T) {
	t.Parallel()
	r := start(t, capped(4), withLink(func(link *loop.Link) { link.Peer, link.Watch, link.Preferred = "bob", true, !link.Server }))
	silent := serve(t, "tcp", "127.0.0.1:0", func(net.Conn) { <-t.Context().Done() })
	r.connectBy("bob", silent.contact()).Release()
	back := p2pDial(t, "tcp", p2pListen(r, nil))
	until(t, "the arrival", func() bool { return r.peer("bob").Idle == 2 })
	c := r.checkout("bob")
	p2pSay(t, c, "welcome back")
	c.Release()
	p2pHear(t, back, "welcome back")
}
