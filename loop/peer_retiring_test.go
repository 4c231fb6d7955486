package loop_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func TestPeersStockObeysEveryCall(t *testing.T) {
	paused := loop.PeerConfig{Paused: true}
	for name, tc := range map[string]struct {
		call func(context.Context, *rig) error
		// want is nil if the next checkout is to get a new connection.
		want error
	}{
		"CloseIdle":          {func(ctx context.Context, r *rig) error { return r.CloseIdle(ctx, "plain") }, nil},
		"RemovePeer":         {func(ctx context.Context, r *rig) error { return r.RemovePeer(ctx, "plain") }, nil},
		"its pause":          {func(ctx context.Context, r *rig) error { return r.SetPeer(ctx, "tagged", paused) }, loop.ErrPaused},
		"its leader's pause": {func(ctx context.Context, r *rig) error { return r.SetPeer(ctx, "plain", paused) }, loop.ErrPaused},
		"the end of Run":     {func(_ context.Context, r *rig) error { r.stop(); return nil }, loop.ErrClosed},
	} {
		for _, when := range []string{"idle", "leased"} {
			if name == "CloseIdle" && when == "leased" {
				continue
			}
			t.Run(name+"/"+when, func(t *testing.T) {
				r := start(t, capped(2))
				p, contact := r.Peer("tagged"), loop.Contact{Addrs: []string{echoServer(t).addr}, Follows: []string{"plain"}}
				first, err := p.Connect(t.Context(), contact)
				check(t, err)
				first.Release()
				old, _ := r.leaseFromShelf(p)
				if when == "idle" {
					old.Release()
				}
				check(t, tc.call(t.Context(), r))
				old.Release()
				if name != "the end of Run" {
					r.granted(r.ask(contact.Addrs[0])) // by now the reactor has seen the release
				}
				c, err := p.Connect(t.Context(), contact)
				if tc.want != nil {
					wantFailure(t, err, tc.want)
					return
				}
				check(t, err)
				equal(t, "the same connection", c.ID() == old.ID(), false)
			})
		}
	}
}

func TestPeersConnectionsEndAtTheirLifetimeAndAtAHangUp(t *testing.T) {
	s, cfg := echoServer(t), capped(1)
	untilReplaced := func(p *loop.Peer, id uint64) {
		for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
			c, err := p.Checkout(t.Context())
			check(t, err)
			if c.Release(); c.ID() != id {
				return
			}
		}
		t.Fatal("the connection is still lent")
	}
	r := start(t, cfg)
	p := r.Peer(s.addr)
	c, _ := r.leaseFromShelf(p)
	c.Release()
	receive(t, s.accepted).Close()
	untilReplaced(p, c.ID())

	cfg.MaxLifetime = brief
	check(t, r.Reconfigure(t.Context(), cfg))
	c, _ = r.leaseFromShelf(p)
	c.Release()
	untilReplaced(p, c.ID())
}

func TestParkedLeaseFromAPeerIsEvicted(t *testing.T) {
	r := start(t, capped(1))
	c, _ := r.leaseFromShelf(r.Peer(echoServer(t).addr))
	c.Park()
	r.use(echoServer(t).addr)
	equal(t, "Unpark", c.Unpark(), false)
	c.Release()
	equal(t, "Leased", r.stats().Leased, 0)
}

func TestPeerReportsEveryEventAndWhereALeakBegan(t *testing.T) {
	recordEvents(t)
	const checkouts = 100
	cfg := capped(1)
	r := start(t, cfg)
	p := r.Peer(echoServer(t).addr)
	for range checkouts {
		c, err := p.Checkout(t.Context())
		check(t, err)
		c.Release()
	}
	equal(t, "events", len(r.happened(loop.EventCheckedOut)), checkouts)

	cfg.LeakAfter = time.Millisecond
	check(t, r.Reconfigure(t.Context(), cfg))
	_, err := p.Checkout(t.Context())
	check(t, err)
	wantText(t, errors.New(r.next(loop.EventLeak).Site), "peer_retiring_test.go")
}

func TestPeerWithMoreConnectionsThanItsShelfHolds(t *testing.T) {
	const conns, rounds = 300, 20
	r := start(t, capped(conns), withLink(func(l *loop.Link) { l.Value = new(atomic.Int32) }))
	addr := echoServer(t).addr
	p := r.Peer(addr)
	for round := range rounds {
		var held []*loop.Conn
		for i := range conns {
			checkout := p.Checkout
			if i == round {
				checkout = func(ctx context.Context) (*loop.Conn, error) { return r.Checkout(ctx, addr) }
			}
			c, err := checkout(t.Context())
			check(t, err)
			equal(t, "holders", c.Value().(*atomic.Int32).Add(1), 1)
			held = append(held, c)
		}
		for _, c := range held {
			c.Value().(*atomic.Int32).Add(-1)
			c.Release()
		}
	}
	stats := r.stats()
	equal(t, "Checkouts", stats.Checkouts, conns*rounds)
	equal(t, "Idle", stats.Idle, conns)
	equal(t, "Dials", stats.Dials, conns)
}

func TestPeerLendsAdoptedConnectionsAndBareSessions(t *testing.T) {
	r, closed := start(t, capped(2)), newJournal()
	r.adopt(echoServer(t), "adopted", loop.Direct)
	c, _ := r.leaseFromShelf(r.Peer("adopted"))
	check(t, echo(c))
	c.Release()

	p := r.Peer("session")
	c, err := p.Connect(t.Context(), loop.Contact{Dial: func(context.Context) (loop.Link, error) {
		return loop.Link{Session: closed.session()}, nil
	}})
	check(t, err)
	c.Release()
	c, _ = r.leaseFromShelf(p)
	c.Release()
	r.stop()
	equal(t, "closed", receive(t, closed), "session")
}

func TestResolverChecksOutThroughAPeer(t *testing.T) {
	var directory *loop.Peer
	s := echoServer(t)
	r := prepare(t, capped(2), loop.WithResolver(func(ctx context.Context, peer string) (loop.Contact, error) {
		for i := 0; peer != "directory" && i < 100; i++ {
			c, err := directory.Checkout(ctx)
			if err != nil {
				return loop.Contact{}, err
			}
			c.Release()
		}
		return s.contact(), nil
	}))
	directory = r.Peer("directory")
	r.run(context.Background())
	for _, peer := range []string{"a", "b", "c"} {
		r.use(peer)
	}
}

// A session may read in the background, and so learn of the end before the reactor does.
func TestPeerLendsNothingWhoseSocketHasEndedOnTheShelf(t *testing.T) {
	for name, end := range map[string]func(net.Conn){
		"closed": func(c net.Conn) { c.Close() },
		"read to its end": func(c net.Conn) {
			c.(interface{ CloseWrite() error }).CloseWrite()
			c.Read(make([]byte, 1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, capped(2), withLink(func(l *loop.Link) { l.Value, l.Session = l.Conn, newJournal().session() }))
			p := r.Peer(echoServer(t).addr)
			old, resume := r.stallWithStock(p)
			socket := old.Value().(net.Conn)
			old.Release()
			end(socket)
			queued := len(r.Requests())
			var c *loop.Conn
			done := aside(func() (err error) { c, err = p.Checkout(t.Context()); return err })
			until(t, "a lease or a message", func() bool { return len(done) > 0 || len(r.Requests()) > queued })
			resume()
			check(t, receive(t, done))
			equal(t, "the same connection", c.ID() == old.ID(), false)
		})
	}
}

// stallWithStock returns a lease from p's shelf, and leaves the reactor stalled.
func (r *rig) stallWithStock(p *loop.Peer) (c *loop.Conn, resume func()) {
	r.t.Helper()
	for range 1000 {
		c, _ = r.leaseFromShelf(p)
		c.Release()
		resume = r.stall()
		queued := len(r.Requests())
		done := aside(func() (err error) { c, err = p.Checkout(r.t.Context()); return err })
		until(r.t, "a lease or a message", func() bool { return len(done) > 0 || len(r.Requests()) > queued })
		if len(done) > 0 {
			check(r.t, <-done)
			return c, resume
		}
		resume()
		check(r.t, receive(r.t, done))
		c.Release()
	}
	r.t.Fatal("every checkout needed the reactor")
	return nil, nil
}
