package loop_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/berth/berth/loop"
)

// leaseFromShelf uses p until it gives a lease while the reactor is stalled.
func (r *rig) leaseFromShelf(p *loop.Peer) (c *loop.Conn, checkouts uint64) {
	r.t.Helper()
	return r.leaseUnaided(p.Checkout)
}

// leaseUnaided is leaseFromShelf for any way to check out.
func (r *rig) leaseUnaided(checkout func(context.Context) (*loop.Conn, error)) (c *loop.Conn, checkouts uint64) {
	r.t.Helper()
	for range 1000 {
		for range 40 {
			c, err := checkout(r.t.Context())
			check(r.t, err)
			c.Release()
		}
		resume := r.stall()
		done := aside(func() (err error) { c, err = checkout(r.t.Context()); return err })
		until(r.t, "a lease or a message", func() bool { return len(done) > 0 || len(r.Requests()) > 0 })
		unaided := len(done) > 0
		resume()
		check(r.t, receive(r.t, done))
		if checkouts += 41; unaided {
			return c, checkouts
		}
		c.Release()
	}
	r.t.Fatal("every checkout needed the reactor")
	return nil, 0
}

func TestPeerLendsWithoutTheReactorAndStatsStayExact(t *testing.T) {
	r := start(t, capped(4))
	c, checkouts := r.leaseFromShelf(r.Peer(echoServer(t).addr))
	check(t, echo(c))
	equal(t, "Reused", c.Reused(), true)
	c.Release()
	_, err := c.Write([]byte("late"))
	wantError(t, err, net.ErrClosed)
	stats := r.stats()
	equal(t, "Checkouts", stats.Checkouts, checkouts)
	equal(t, "Idle", stats.Idle, 1)
	equal(t, "Dials", stats.Dials, 1)
}

func TestPeerLendsNothingThatHasBeenRetired(t *testing.T) {
	for name, retire := range map[string]func(*rig, *loop.Conn){
		"cleared while idle": func(r *rig, c *loop.Conn) {
			c.Release()
			check(r.t, r.Clear(r.t.Context(), c.Peer(), loop.ClearOptions{}))
		},
		"cleared while leased": func(r *rig, c *loop.Conn) {
			check(r.t, r.Clear(r.t.Context(), c.Peer(), loop.ClearOptions{}))
			c.Release()
		},
		"discarded":   func(_ *rig, c *loop.Conn) { c.Close() },
		"half-closed": func(r *rig, c *loop.Conn) { check(r.t, c.CloseWrite()); c.Release() },
		"evicted":     func(r *rig, c *loop.Conn) { c.Release(); r.use(echoServer(r.t).addr) },
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, capped(1))
			p := r.Peer(echoServer(t).addr)
			old, _ := r.leaseFromShelf(p)
			retire(r, old)
			c, err := p.Checkout(t.Context())
			check(t, err)
			defer c.Release()
			equal(t, "the same connection", c.ID() == old.ID(), false)
			check(t, echo(c))
		})
	}
}

func TestPeerOvertakesNoWaiter(t *testing.T) {
	r, addr := start(t, capped(1)), echoServer(t).addr
	p := r.Peer(addr)
	held, _ := r.leaseFromShelf(p)
	first := r.ask(addr)
	r.untilWaiting(loop.StageSlot, 1)
	held.Release()
	second := aside(func() error { _, err := p.Checkout(t.Context()); return err })
	c := r.granted(first)
	r.untilWaiting(loop.StageSlot, 1)
	c.Release()
	check(t, receive(t, second))
}

func TestPeersStockServesOtherCallers(t *testing.T) {
	r, addr := start(t, capped(4)), echoServer(t).addr
	c, _ := r.leaseFromShelf(r.Peer(addr))
	c.Release()
	equal(t, "ID", r.granted(r.send(loop.Request{Peer: addr, NoWait: true})).ID(), c.ID())
}

func TestPeerRefusesAsCheckoutDoes(t *testing.T) {
	r := start(t, capped(1))
	p := r.Peer(echoServer(t).addr)
	c, _ := r.leaseFromShelf(p)
	c.Release()
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := p.Checkout(cancelled)
	wantFailure(t, err, context.Canceled)
	check(t, r.Drain(t.Context()))
	_, err = p.Checkout(t.Context())
	wantFailure(t, err, loop.ErrClosed)
}

func TestPeerGivesEachConnectionOneHolderAtATime(t *testing.T) {
	const callers, rounds = 6, 3000
	r, addr := start(t, capped(callers), withLink(func(l *loop.Link) { l.Value = new(atomic.Int32) })), echoServer(t).addr
	handles := []*loop.Peer{r.Peer(addr), r.Peer(addr)}
	together(t, callers, func(i int) error {
		for n := range rounds {
			c, err := handles[i%2].Checkout(t.Context())
			if err != nil {
				return err
			}
			holders := c.Value().(*atomic.Int32)
			if holders.Add(1) != 1 {
				t.Error("two holders")
			}
			if n%500 == i {
				r.stats()
			}
			holders.Add(-1)
			c.Release()
		}
		return nil
	})
	equal(t, "Checkouts", r.stats().Checkouts, callers*rounds)
}

func TestTryCheckoutTakesOnlyWhatIsReady(t *testing.T) {
	r, s := start(t, capped(4)), echoServer(t)
	p := r.Peer(s.addr)
	try := func(want bool) *loop.Conn {
		t.Helper()
		c, ok := p.TryCheckout(t.Context())
		equal(t, "ok", ok, want)
		return c
	}
	try(false)
	id := r.use(s.addr)
	equal(t, "ID", try(true).ID(), id)
	try(false)
	stats := r.stats()
	equal(t, "Dials", stats.Dials, 1)
	equal(t, "CheckoutFailures", stats.CheckoutFailures, 0)
	check(t, echo(r.checkout(s.addr))) // a later checkout still dials
}

func TestTryCheckoutDoesNotWaitForRun(t *testing.T) {
	r := prepare(t, capped(1))
	check(t, receive(t, aside(func() error {
		_, ok := r.Peer("a").TryCheckout(t.Context())
		equal(t, "ok", ok, false)
		return nil
	})))
}
