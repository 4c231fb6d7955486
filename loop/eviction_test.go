package loop_test

import (
	"context"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func TestFullPoolEvictsTheLeastRecentlyUsedDirectConnection(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s := echoServer(t)
	r := start(t, capped(4), s.forAll())
	r.adopt(s, "punched", loop.HolePunched)
	a, b, c := r.use("a"), r.use("b"), r.use("c")
	r.use("a")
	for i, victim := range []uint64{b, c, a} {
		r.use(string(rune('d' + i)))
		r.closes(victim, loop.ReasonEvicted)
	}
	s.untilEnded(3)
	stats := r.stats()
	equal(t, "direct and punched evictions", [2]uint64{stats.EvictedDirect, stats.EvictedPunched}, [2]uint64{3, 0})
	equal(t, "PeakOpen", stats.PeakOpen, 4)
}

func TestPunchedConnectionIsHeldWhileADirectOneRemains(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s := echoServer(t)
	r := start(t, capped(2), s.forAll())
	r.adopt(s, "punched", loop.HolePunched)
	busy, waiter := r.checkout("busy"), r.ask("new")
	r.untilWaiting(loop.StagePunchedHold, 1)
	wantText(t, r.timesOut("new", loop.StagePunchedHold), "punched_grace")
	busy.Release()
	r.granted(waiter)
	r.closes(busy.ID(), loop.ReasonEvicted)
	equal(t, "the punched connection", r.use("punched"), 1)
}

func TestPunchedGraceGivesUpAPunchedConnection(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s, cfg := echoServer(t), capped(3)
	cfg.PunchedGrace = brief
	r := start(t, cfg, s.forAll())
	r.adopt(s, "older", loop.HolePunched)
	r.adopt(s, "newer", loop.HolePunched)
	r.checkout("busy")
	began := time.Now()
	r.checkout("new")
	if held := r.closes(1, loop.ReasonEvicted).Time.Sub(began); held < brief {
		t.Fatalf("it was given up after %v", held)
	}
	equal(t, "EvictedPunched", r.stats().EvictedPunched, 1)
}

func TestOnlyPunchedConnectionsLeftEvictsTheLeastRecentlyUsed(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s, r := echoServer(t), start(t, capped(2))
	for _, peer := range []string{"first", "second"} {
		check(t, r.Adopt(t.Context(), loop.Link{Conn: s.dial(), Peer: peer, Kind: loop.HolePunched, Contact: new(s.contact())}))
	}
	r.use("first")
	r.use(s.addr)
	equal(t, "Kind", r.closes(2, loop.ReasonEvicted).Kind, loop.HolePunched)
	equal(t, "what is kept of the evicted peer", r.peer("second"), loop.PeerStats{})
}

func TestLeasedAndPinnedConnectionsAreNeverEvicted(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	cfg := capped(2)
	cfg.Peers = map[string]loop.PeerConfig{"pinned": {Pinned: true}}
	r := start(t, cfg, echoServer(t).forAll())
	pinned, leased, waiter := r.use("pinned"), r.checkout("leased"), r.ask("new")
	r.untilWaiting(loop.StageSlot, 1)
	r.timesOut("new", loop.StageSlot)
	check(t, echo(leased))
	equal(t, "the pinned connection", r.use("pinned"), pinned)

	check(t, r.SetPeer(t.Context(), "pinned", loop.PeerConfig{}))
	r.granted(waiter)
	r.closes(pinned, loop.ReasonEvicted)
}

func TestPeerThatCannotBeResolvedEvictsNothing(t *testing.T) {
	t.Parallel()
	s, r := echoServer(t), start(t, capped(1))
	id := r.use(s.addr)
	wantText(t, r.fails("no-address", nil), "Resolver")
	equal(t, "ID", r.use(s.addr), id)
}

func TestBusyPeerYieldsItsSlotToAQuietOne(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	for fairWait, yields := range map[time.Duration]bool{0: true, never: false} {
		cfg := capped(1)
		cfg.FairWait = fairWait
		r := start(t, cfg, echoServer(t).forAll())
		held, busy, quiet := r.checkout("busy"), r.ask("busy"), r.ask("quiet")
		r.untilWaiting(loop.StageSlot, 2)
		held.Release()
		first, second := busy, quiet
		if yields {
			r.closes(held.ID(), loop.ReasonYielded)
			first, second = quiet, busy
		}
		c := r.granted(first)
		r.stillWaiting(second)
		c.Release()
		r.granted(second)
	}
}

// countedResolver gives every peer the address that is in addr at the time.
func countedResolver(addr *atomic.Value, calls *atomic.Int64) loop.Option {
	return loop.WithResolver(func(context.Context, string) (loop.Contact, error) {
		calls.Add(1)
		return loop.Contact{Addrs: []string{addr.Load().(string)}}, nil
	})
}

func TestEvictedPeerIsRedialledFromABoundedCache(t *testing.T) {
	t.Parallel()
	var addr atomic.Value
	var calls atomic.Int64
	addr.Store(echoServer(t).addr)
	cfg := capped(1)
	cfg.ContactCache = 2
	r := start(t, cfg, countedResolver(&addr, &calls))
	for _, step := range []struct {
		peer     string
		resolved int64
	}{{"a", 1}, {"b", 2}, {"c", 3}, {"a", 3}, {"d", 4}, {"c", 4}, {"b", 5}} {
		r.use(step.peer)
		equal(t, "Resolver calls after "+step.peer, calls.Load(), step.resolved)
	}
	stats := r.stats()
	equal(t, "CachedContacts", stats.CachedContacts, 2)
	equal(t, "Peers", stats.Peers, 3)
}

func TestContactGivenOnceOutlivesEviction(t *testing.T) {
	t.Parallel()
	s, r := echoServer(t), start(t, capped(1))
	c, err := r.Connect(t.Context(), "db", s.contact())
	check(t, err)
	c.Release()
	r.use(s.addr)
	equal(t, "the evicted peer", r.peer("db"), loop.PeerStats{HasContact: true})
	equal(t, "ID", r.use("db"), 3)
}

func TestCachedContactThatFailsIsResolvedAfresh(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	var addr atomic.Value
	var calls atomic.Int64
	r, old := start(t, capped(1), countedResolver(&addr, &calls)), refusingAddr(t)
	addr.Store(old)
	// The server stops with the subtest.
	t.Run("before the move", func(t *testing.T) {
		serve(t, "tcp", old, echoAll)
		c, err := r.Checkout(t.Context(), "db")
		check(t, err)
		check(t, echo(c))
		c.Release()
	})
	r.closes(1, loop.ReasonHungUp)
	addr.Store(echoServer(t).addr)
	r.use("db")
	wantError(t, r.closes(2, loop.ReasonFailed).Err, syscall.ECONNREFUSED)
	equal(t, "Resolver calls", calls.Load(), 2)
}
