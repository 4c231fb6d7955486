package loop_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func TestHookThatPanicsFailsOnlyItsOwnPeer(t *testing.T) {
	t.Parallel()
	for want, crash := range map[string]func(){"boom": func() { panic("boom") }, "ended its goroutine": runtime.Goexit} {
		s := echoServer(t)
		r := start(t, capped(1), loop.WithResolver(func(_ context.Context, peer string) (loop.Contact, error) {
			if peer == "first" {
				crash()
			}
			return s.contact(), nil
		}), withLink(func(link *loop.Link) {
			if link.Conn = (closeHook{link.Conn, crash}); link.Peer == "second" {
				crash()
			}
		}))
		wantText(t, r.fails("first", nil), "Resolver", want)
		wantText(t, r.fails("second", nil), "Handshake", want)
		r.use("third")
		// This evicts a connection whose Close crashes.
		r.use("fourth")
		s.untilEnded(5)
	}
}

func TestHookThatReturnsANilPointerAsItsErrorFailsOnlyItsOwnPeer(t *testing.T) {
	t.Parallel()
	// The first panics in Unwrap, the second only in Error.
	for _, broken := range []error{(*net.OpError)(nil), (*net.ParseError)(nil)} {
		s := echoServer(t)
		r := start(t, capped(1), loop.WithResolver(func(_ context.Context, peer string) (loop.Contact, error) {
			if peer == "first" {
				return loop.Contact{}, broken
			}
			return s.contact(), nil
		}), loop.WithHandshake(func(_ context.Context, link loop.Link) (loop.Link, error) {
			if link.Peer == "second" {
				return link, broken
			}
			return link, nil
		}))
		wantText(t, r.fails("first", nil), "Resolver", fmt.Sprintf("%T", broken))
		wantText(t, r.fails("second", nil), "Handshake", fmt.Sprintf("%T", broken))
		r.use("third")
	}
}

func TestWrapperWhoseCloseBlocksHoldsUpNothing(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s, stuck := echoServer(t), newGate(t)
	r := start(t, capped(2), s.forAll(), withLink(func(link *loop.Link) {
		if link.Peer == "stuck" {
			link.Conn = closeHook{link.Conn, stuck.block}
		}
	}))
	defer stuck.open()
	victim, held := r.use("stuck"), r.checkout("held")
	waiter := r.ask("new")
	receive(t, stuck.entered)
	r.refused(r.send(loop.Request{Peer: "held", Deadline: time.Now().Add(brief)}), loop.ErrTimeout)
	held.Release()
	r.checkout("held")

	check(t, echo(r.granted(waiter)))
	s.untilEnded(1)
	closing := r.closes(victim, loop.ReasonEvicted).Time
	if grace := r.next(loop.EventConnCreated).Time.Sub(closing); grace < 250*time.Millisecond {
		t.Fatalf("the slot was used again after %v, while its socket was open", grace)
	}
	equal(t, "PeakOpen", r.stats().PeakOpen, 2)
}

func TestHandshakeThatIgnoresItsContextLosesItsSocket(t *testing.T) {
	t.Parallel()
	cfg := capped(1)
	cfg.ConnectRetries, cfg.ConnectTimeout = 0, never
	s, stuck, closed := echoServer(t), newGate(t), make(chan struct{}, 1)
	r := start(t, cfg, s.forAll(), withLink(func(link *loop.Link) {
		if link.Peer == "stuck" {
			stuck.block()
			link.Conn = closeHook{link.Conn, func() { closed <- struct{}{} }}
		}
	}))
	waiter := r.ask("stuck")
	receive(t, stuck.entered)
	check(t, r.Clear(t.Context(), "stuck", loop.ClearOptions{Pause: true, Interrupt: true}))
	r.refused(waiter, loop.ErrPaused)
	s.untilEnded(1)
	id := r.use("healthy")
	// What it returns in the end is closed too, and disturbs nobody.
	stuck.open()
	receive(t, closed)
	equal(t, "ID", r.use("healthy"), id)
}

func TestResolverThatIgnoresItsContextRunsOutOfTime(t *testing.T) {
	t.Parallel()
	cfg, stuck := capped(1), newGate(t)
	cfg.ConnectTimeout = brief
	r := start(t, cfg, loop.WithResolver(func(context.Context, string) (loop.Contact, error) {
		stuck.block()
		return loop.Contact{}, errRejected
	}))
	defer stuck.open()
	wantText(t, r.fails("db", loop.ErrTimeout), "connect_timeout")
	equal(t, "PeakOpen", r.stats().PeakOpen, 0)
}

func TestResolversMayCheckOutEvenWithOneSlot(t *testing.T) {
	s := echoServer(t)
	var r *rig
	r = prepare(t, capped(1), loop.WithEvents(nil), loop.WithResolver(func(ctx context.Context, peer string) (loop.Contact, error) {
		if peer == "directory" {
			return s.contact(), nil
		}
		c, err := r.Checkout(ctx, "directory")
		if err != nil {
			return loop.Contact{}, err
		}
		defer c.Release()
		return s.contact(), echo(c)
	}))
	r.run(context.Background())
	// More peers than Resolvers may run at once.
	replies := make(chan loop.Result, 300)
	for i := range cap(replies) {
		r.Requests() <- loop.Request{Peer: fmt.Sprint("peer", i), Reply: replies}
	}
	for range cap(replies) {
		r.granted(replies).Release()
	}
}

func TestHooksGetRunsValuesAndADeadlineButOutliveTheCaller(t *testing.T) {
	t.Parallel()
	type key struct{}
	s, slow, seen := echoServer(t), newGate(t), make(chan context.Context, 2)
	r := prepare(t, capped(1), loop.WithResolver(func(ctx context.Context, _ string) (loop.Contact, error) {
		seen <- ctx
		return s.contact(), nil
	}), loop.WithHandshake(func(ctx context.Context, link loop.Link) (loop.Link, error) {
		seen <- ctx
		return slow.handshake(ctx, link)
	})).run(context.WithValue(context.Background(), key{}, "value"))
	caller, leave := context.WithCancel(t.Context())
	waiter := r.send(loop.Request{Peer: "db", Context: caller})
	resolving, shaking := receive(t, seen), receive(t, seen)
	for _, ctx := range []context.Context{resolving, shaking} {
		equal(t, "the value", ctx.Value(key{}), "value")
		if deadline, ok := ctx.Deadline(); !ok || time.Until(deadline) > 30*time.Second {
			t.Fatalf("the deadline is %v, want the first try's quarter of 120s", deadline)
		}
	}
	leave()
	r.refused(waiter, context.Canceled)
	check(t, shaking.Err())
	slow.open()
	receive(t, shaking.Done())
	equal(t, "ID", r.use("db"), 1)
}

func TestContactsHandshakeReplacesTheLoops(t *testing.T) {
	t.Parallel()
	r := start(t, capped(2), withLink(func(link *loop.Link) { link.Value = "loop's" }))
	contact := echoServer(t).contact()
	c, err := r.Connect(t.Context(), "plain", contact)
	check(t, err)
	equal(t, "Value", c.Value(), "loop's")
	contact.Handshake = func(_ context.Context, link loop.Link) (loop.Link, error) {
		link.Value = link.Peer + " handshake"
		return link, nil
	}
	c, err = r.Connect(t.Context(), "own", contact)
	check(t, err)
	equal(t, "Value", c.Value(), "own handshake")
}

func TestHandshakeThatSpoilsItsLinkFailsTheCheckout(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*loop.Link){
		"impostor":    func(link *loop.Link) { link.Peer = "impostor" },
		"Conn is nil": func(link *loop.Link) { link.Conn = nil },
		"MaxLeases":   func(link *loop.Link) { link.MaxLeases = -1 },
		"closed":      func(link *loop.Link) { link.Conn.Close() },
	} {
		r := start(t, capped(1), echoServer(t).forAll(), withLink(spoil))
		wantText(t, r.fails("db", nil), want)
		r.untilOpen(0)
	}
}

func TestResolverThatReturnsNoAddressIsNamed(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), loop.WithResolver(func(context.Context, string) (loop.Contact, error) { return loop.Contact{}, nil }))
	failure := r.fails("db", nil)
	wantText(t, failure, "Resolver's contact")
	equal(t, "a timeout", errors.Is(failure, loop.ErrTimeout), false)
}
