package loop_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func TestCheckoutDialsOnceAndThenReuses(t *testing.T) {
	t.Parallel()
	s, r := echoServer(t), start(t, capped(4))
	for _, reused := range []bool{false, true, true} {
		c := r.checkout(s.addr)
		check(t, echo(c))
		equal(t, "ID", c.ID(), 1)
		equal(t, "Reused", c.Reused(), reused)
		equal(t, "Peer", c.Peer(), s.addr)
		equal(t, "Kind", c.Kind(), loop.Direct)
		c.Release()
	}
	equal(t, "accepts", s.accepts.Load(), 1)
}

func TestConnectReachesEveryKindOfAddress(t *testing.T) {
	t.Parallel()
	for network, addr := range map[string]string{"tcp": "127.0.0.1:0", "tcp4": "127.0.0.1:0", "tcp6": "[::1]:0", "unix": socketPath(t)} {
		t.Run(network, func(t *testing.T) {
			s, r := serve(t, network, addr, echoAll), start(t, capped(4))
			c, err := r.Connect(t.Context(), "db", s.contact())
			check(t, err)
			check(t, echo(c))
			equal(t, "RemoteAddr", c.RemoteAddr().String(), s.addr)
			if far := receive(t, s.accepted); network != "unix" {
				equal(t, "LocalAddr", c.LocalAddr().(*net.TCPAddr).String(), far.RemoteAddr().String())
			}
			c.Release()
			equal(t, "the connection of a plain checkout", r.use("db"), c.ID())
		})
	}
}

func TestCheckoutTakesTheMostRecentlyUsedConnection(t *testing.T) {
	t.Parallel()
	r := start(t, capped(4), echoServer(t).forAll())
	ids := r.leave("db", 3)
	for i, c := range r.hold("db", 3) {
		equal(t, "ID", c.ID(), ids[2-i])
	}
}

func TestWaitersAreServedInArrivalOrder(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), echoServer(t).forAll())
	c := r.checkout("db")
	replies := make(chan loop.Result, 20)
	for i := range cap(replies) {
		// Later arrivals have earlier deadlines, which must not let them overtake.
		r.Requests() <- loop.Request{Peer: "db", Tag: i, Reply: replies, Deadline: time.Now().Add(never - time.Duration(i)*time.Second)}
	}
	for i := range cap(replies) {
		c.Release()
		res := receive(t, replies)
		check(t, res.Err)
		equal(t, "the waiter served", res.Tag.(int), i)
		c = res.Conn
	}
}

func TestReleasingAndCheckingOutAgainOvertakesNobody(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), echoServer(t).forAll())
	c := r.checkout("db")
	for range 200 {
		waiter := r.ask("db")
		c.Release()
		again := r.ask("db")
		c = r.granted(waiter)
		r.stillWaiting(again)
		c.Release()
		c = r.granted(again)
	}
}

func TestCheckoutThatRacesTheOnlyReleaseSucceeds(t *testing.T) {
	r := start(t, capped(1), echoServer(t).forAll(), loop.WithEvents(nil))
	c := r.checkout("db")
	for range 2000 {
		go c.Release()
		c = r.checkout("db")
	}
	equal(t, "Dials", r.stats().Dials, 1)
}

func TestWaiterTakesAReleaseThatBeatsItsDial(t *testing.T) {
	t.Parallel()
	s, slow, r := echoServer(t), newGate(t), start(t, capped(4))
	held := r.connectBy(s.addr, sealed(s.contact()))
	waiter := r.send(loop.Request{Peer: s.addr, Contact: &loop.Contact{Addrs: []string{s.addr}, Handshake: slow.handshake}})
	receive(t, slow.entered)
	held.Release()
	equal(t, "ID", r.granted(waiter).ID(), held.ID())
	slow.open()
	until(t, "the spare dial to end up idle", func() bool { return r.stats().Idle == 1 })
}

func TestWaiterGetsANewConnectionWhenTheHeldOneIsLost(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*rig, *loop.Conn){
		"discarded": func(_ *rig, c *loop.Conn) { c.Close() },
		"cleared": func(r *rig, c *loop.Conn) {
			check(r.t, r.Clear(r.t.Context(), "db", loop.ClearOptions{}))
			c.Release()
		},
		"interrupted": func(r *rig, _ *loop.Conn) {
			check(r.t, r.Clear(r.t.Context(), "db", loop.ClearOptions{Interrupt: true}))
		},
	} {
		for _, limit := range []struct{ all, perPeer int }{{1, 0}, {4, 1}} {
			t.Run(fmt.Sprint(name, limit), func(t *testing.T) {
				cfg := capped(limit.all)
				cfg.MaxPerPeer = limit.perPeer
				r := start(t, cfg, echoServer(t).forAll())
				held, waiter := r.checkout("db"), r.ask("db")
				r.stillWaiting(waiter)
				lose(r, held)
				c := r.granted(waiter)
				equal(t, "ID", c.ID(), 2)
				check(t, echo(c))
			})
		}
	}
}

func TestTenWorkersNeedAtMostTenConnections(t *testing.T) {
	s, r := echoServer(t), start(t, loop.DefaultConfig(), loop.WithEvents(nil))
	together(t, 10, func(int) error {
		for range 1000 {
			if err := r.echoOnce(t.Context(), s.addr); err != nil {
				return err
			}
		}
		return nil
	})
	if stats := r.stats(); s.accepts.Load() > 10 || stats.Dials > 10 || stats.Checkouts != 10_000 {
		t.Fatalf("%d accepts, %d dials, %d checkouts", s.accepts.Load(), stats.Dials, stats.Checkouts)
	}
}

func TestCancelledCheckoutGivesItsCause(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), echoServer(t).forAll())
	r.checkout("db")
	ctx, cancel := context.WithCancelCause(t.Context())
	failed := aside(func() error { _, err := r.Checkout(ctx, "db"); return err })
	r.untilWaiting(loop.StageSlot, 1)
	why := errors.New("the user left")
	cancel(why)
	failure := wantFailure(t, receive(t, failed), context.Canceled)
	wantError(t, failure, why)
	equal(t, "Timeout", failure.Timeout(), false)
	equal(t, "Waiting", r.stats().Waiting, 0)
}

func TestEndedContextGetsNoConnectionEvenIfOneIsIdle(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), echoServer(t).forAll())
	r.use("db")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for ctx, cause := range map[context.Context]error{cancelled: context.Canceled, within(t, -time.Second): loop.ErrTimeout} {
		_, err := r.Checkout(ctx, "db")
		wantFailure(t, err, cause)
		r.refused(r.send(loop.Request{Peer: "db", Context: ctx}), cause)
	}
	equal(t, "Idle", r.stats().Idle, 1)
}

func TestGrantThatRacesACancellationIsNotLost(t *testing.T) {
	r := start(t, capped(1), echoServer(t).forAll(), loop.WithEvents(nil))
	for i := range 2000 {
		held := r.checkout("db")
		ctx, cancel := context.WithCancel(t.Context())
		go held.Release()
		go cancel()
		var res loop.Result
		if i%2 == 0 {
			res.Conn, res.Err = r.Checkout(ctx, "db")
		} else {
			res = receive(t, r.send(loop.Request{Peer: "db", Context: ctx}))
		}
		if res.Err == nil {
			res.Conn.Release()
		} else {
			wantFailure(t, res.Err, context.Canceled)
		}
	}
	equal(t, "the connection at the end", r.use("db"), 1)
}
