package loop_test

import (
	"context"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func (r *rig) connecting(peer string, c loop.Contact) func(context.Context) (*loop.Conn, error) {
	return func(ctx context.Context) (*loop.Conn, error) { return r.Connect(ctx, peer, c) }
}

// heat leaves a connection on the shelf of the peer that checkout asks for.
func (r *rig) heat(checkout func(context.Context) (*loop.Conn, error)) {
	r.t.Helper()
	c, _ := r.leaseUnaided(checkout)
	c.Release()
}

// needsReactor reports whether one checkout sends a message.
func (r *rig) needsReactor(checkout func(context.Context) (*loop.Conn, error)) bool {
	r.t.Helper()
	resume := r.stall()
	queued := len(r.Requests())
	var c *loop.Conn
	done := aside(func() (err error) { c, err = checkout(r.t.Context()); return err })
	until(r.t, "a lease or a message", func() bool { return len(done) > 0 || len(r.Requests()) > queued })
	sent := len(done) == 0
	if resume(); receive(r.t, done) == nil {
		c.Release()
	}
	return sent
}

func stamping(mark string) loop.Handshake {
	return func(_ context.Context, link loop.Link) (loop.Link, error) {
		link.Value = mark
		return link, nil
	}
}

func TestHotCheckoutAndConnectNeedNoMessageAndNoAllocationOfTheirOwn(t *testing.T) {
	r, s := start(t, capped(4)), echoServer(t)
	contact := loop.Contact{Addrs: []string{s.addr}, Handshake: stamping("a"), Follows: []string{"plain"}, Max: 2, Class: "own"}
	for name, checkout := range map[string]func(context.Context) (*loop.Conn, error){
		"Checkout": func(ctx context.Context) (*loop.Conn, error) { return r.Checkout(ctx, s.addr) },
		"Connect":  r.connecting("db", contact),
	} {
		r.heat(checkout)
		const calls = 1600
		allocs := testing.AllocsPerRun(5, func() {
			for range calls {
				c, err := checkout(t.Context())
				check(t, err)
				c.Release()
			}
		})
		if allocs > calls/8 {
			t.Errorf("%d calls of %s made %v allocations, want about one in 16", calls, name, allocs)
		}
	}
}

func TestHotConnectTakesAnyNewsToTheReactor(t *testing.T) {
	s := echoServer(t)
	usual := loop.Contact{Addrs: []string{s.addr}, Handshake: stamping("usual")}
	changes := map[string]func(*loop.Contact){
		"Kind":      func(c *loop.Contact) { c.Kind = loop.HolePunched },
		"Network":   func(c *loop.Contact) { c.Network = "tcp4" },
		"Addrs":     func(c *loop.Contact) { c.Addrs = []string{echoServer(t).addr} },
		"LocalAddr": func(c *loop.Contact) { c.LocalAddr = "127.0.0.1:0" },
		"Server":    func(c *loop.Contact) { c.Server = true },
		"Handshake": func(c *loop.Contact) { c.Handshake = stamping("other") },
		"Dial": func(c *loop.Contact) {
			c.Dial = func(context.Context) (loop.Link, error) { return loop.Link{}, loop.Permanent(errRejected) }
		},
		"Follows": func(c *loop.Contact) { c.Follows = []string{"plain"} },
		"Groups":  func(c *loop.Contact) { c.Groups = []string{"group"} },
		"Max":     func(c *loop.Contact) { c.Max = 1 },
		"Class":   func(c *loop.Contact) { c.Class = "other" },
	}
	for field := range reflect.TypeFor[loop.Contact]().Fields() {
		t.Run(field.Name, func(t *testing.T) {
			if changes[field.Name] == nil {
				t.Fatal("add this field to sameWay, and to this test")
			}
			r, changed := start(t, capped(2)), usual
			changes[field.Name](&changed)
			r.heat(r.connecting("db", usual))
			equal(t, "the change is sent", r.needsReactor(r.connecting("db", changed)), true)
			equal(t, "the change back is sent", r.needsReactor(r.connecting("db", usual)), true)
		})
	}
}

func TestAHotPeerIsDialledWithTheLatestHandshake(t *testing.T) {
	s := echoServer(t)
	old, rotated := s.contact(), s.contact()
	old.Handshake, rotated.Handshake = stamping("old"), stamping("rotated")
	for name, tc := range map[string]struct {
		between func(*rig)
		last    loop.Contact
		want    string
	}{
		"a new one": {func(*rig) {}, rotated, "rotated"},
		"the old one after a Request's": {func(r *rig) {
			r.granted(r.send(loop.Request{Peer: "db", Contact: &rotated})).Release()
		}, old, "old"},
		"the old one after the peer was removed": {func(r *rig) {
			check(r.t, r.RemovePeer(r.t.Context(), "db"))
		}, old, "old"},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, capped(4))
			// A second connection stays stocked while the Request takes the first.
			first, err := r.Connect(t.Context(), "db", old)
			check(t, err)
			r.heat(r.connecting("db", old))
			first.Release()
			tc.between(r)
			c, err := r.Connect(t.Context(), "db", tc.last)
			check(t, err)
			equal(t, "Value", r.hold("db", 2)[1].Value(), any(tc.want))
			c.Release()
		})
	}
}

func TestPeerConnectStaysQuickWithANewClosureEachTime(t *testing.T) {
	r, contact, calls := start(t, capped(1)), echoServer(t).contact(), 0
	r.heat(func(ctx context.Context) (*loop.Conn, error) {
		calls++
		contact.Handshake = stamping(fmt.Sprint(calls))
		return r.Peer("db").Connect(ctx, contact)
	})
}

func TestShelvesFollowTheHotPeersAndGoWhenAllAreCold(t *testing.T) {
	r, s := start(t, capped(16)), echoServer(t)
	// More peers than one row holds are used in turn, and then each on its own.
	peers := []string{"first"}
	for i := 0; len(peers) < 8; i++ {
		if name := fmt.Sprint(i); r.SharesShelfRow(name, peers[0]) {
			peers = append(peers, name)
		}
	}
	const rounds = 200
	for range rounds {
		for _, peer := range peers {
			c, err := r.Connect(t.Context(), peer, s.contact())
			check(t, err)
			equal(t, "Peer", c.Peer(), peer)
			c.Release()
		}
	}
	stats := r.stats()
	equal(t, "Checkouts", stats.Checkouts, uint64(rounds*len(peers)))
	equal(t, "Idle", stats.Idle, len(peers))
	for _, peer := range peers {
		r.heat(r.connecting(peer, s.contact()))
	}
	until(t, "the last shelf to go", func() bool { return r.Shelves() == 0 })
}

func TestHistoryCountsAConnectionOnAShelfAsIdle(t *testing.T) {
	r := start(t, capped(1))
	r.heat(r.connecting("db", echoServer(t).contact()))
	r.TakeSample()
	snapshot, err := r.Snapshot(t.Context(), loop.SnapshotOptions{})
	check(t, err)
	last := snapshot.History[len(snapshot.History)-1]
	equal(t, "Leased", last.Stats.Leased, 0)
	equal(t, "Checkouts", last.Stats.Checkouts, snapshot.Stats.Checkouts)
}

func TestPeerConnectPassesOverAConnectionWithoutItsHandshake(t *testing.T) {
	r, contact := start(t, capped(1)), echoServer(t).contact()
	c, checkouts := r.leaseUnaided(r.connecting("db", contact))
	c.Release()
	contact.Handshake = stamping("secured")
	c, err := r.Peer("db").Connect(t.Context(), contact)
	check(t, err)
	equal(t, "Value", c.Value(), any("secured"))
	equal(t, "Checkouts", r.stats().Checkouts, checkouts+1)
}

// requestUnaided returns a lease for a Request that a shelf has served, and how many Requests that took.
func (r *rig) requestUnaided(req loop.Request) (c *loop.Conn, sent uint64) {
	r.t.Helper()
	for range 1000 {
		for range 40 {
			r.granted(r.send(req)).Release()
		}
		if c, sent = r.granted(r.send(req)), sent+41; c.FromShelf() {
			return c, sent
		}
		c.Release()
	}
	r.t.Fatal("no Request was served from a shelf")
	return nil, 0
}

func TestAHotPeersRequestsComeFromItsShelfAndStatsStayExact(t *testing.T) {
	s := echoServer(t)
	for _, req := range []loop.Request{{Peer: s.addr}, {Peer: "db", Contact: new(s.contact())}} {
		r := start(t, capped(2))
		c, sent := r.requestUnaided(req)
		check(t, echo(c))
		c.Release()
		equal(t, "Checkouts", r.stats().Checkouts, sent)
		equal(t, "Idle", r.stats().Idle, 1)
	}
}

func TestAShelfServesNoRequestThatIsOverdue(t *testing.T) {
	r, req := start(t, capped(1)), loop.Request{Peer: echoServer(t).addr}
	c, _ := r.requestUnaided(req)
	c.Release()
	req.Deadline = time.Now()
	r.refused(r.send(req), loop.ErrTimeout)
}

func TestAShelfGivesARequestNoStrayBytes(t *testing.T) {
	r, req := start(t, capped(1)), loop.Request{Peer: echoServer(t).addr}
	c, _ := r.requestUnaided(req)
	_, err := c.Write([]byte("ab"))
	check(t, err)
	_, err = c.Read(make([]byte, 1))
	check(t, err)
	_, err = c.Write([]byte("c")) // the last holder wrote last, so the next one looks at once
	check(t, err)
	c.Release()
	if next := r.granted(r.send(req)); next.ID() == c.ID() {
		t.Error("the connection was reused with a reply in it")
	}
}
