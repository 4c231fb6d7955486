package loop_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func (r *rig) snapshot(o loop.SnapshotOptions) loop.Snapshot {
	r.t.Helper()
	s, err := r.Snapshot(within(r.t, patience), o)
	check(r.t, err)
	return s
}

func (r *rig) listed(name string) loop.PeerSnapshot {
	r.t.Helper()
	s := r.snapshot(loop.SnapshotOptions{Filter: func(p loop.PeerSnapshot) bool { return p.Name == name }})
	if len(s.Peers) != 1 {
		r.t.Fatalf("%q is listed %d times", name, len(s.Peers))
	}
	return s.Peers[0]
}

func namesIn(s loop.Snapshot) string {
	var names []string
	for _, p := range s.Peers {
		names = append(names, p.Name)
	}
	return strings.Join(names, " ")
}

func TestSnapshotSaysWhoHoldsTheSlotsAndWhoWaits(t *testing.T) {
	cfg, server := capped(4), echoServer(t)
	cfg.LeakAfter, cfg.MaxPerPeer = never, 2
	r := start(t, cfg, server.forAll())
	oldest, err := r.Checkout(t.Context(), "old")
	check(t, err)
	r.hold("big", 2)
	r.checkout("new")
	r.ask("big")
	r.ask("wanted")
	r.ask("wanted")
	r.untilWaiting(loop.StageSlot, 2)

	equal(t, "by slots", namesIn(r.snapshot(loop.SnapshotOptions{})), "big new old wanted")
	equal(t, "by lease age", namesIn(r.snapshot(loop.SnapshotOptions{Order: loop.ByLeaseAge, Top: 2})), "old big")
	s := r.snapshot(loop.SnapshotOptions{Order: loop.ByWaiters, Top: 1})
	equal(t, "by waiters", namesIn(s), "wanted")
	equal(t, "Matched", s.Matched, 4)
	equal(t, "Stats.Leased", s.Stats.Leased, 4)
	equal(t, "LeakAfter", s.LeakAfter, never)
	equal(t, "wanted's waiters", fmt.Sprint(s.Peers[0].WaitingByStage), "map[slot:2]")
	equal(t, "big's waiters", fmt.Sprint(r.listed("big").WaitingByStage), "map[peer_limit:1]")

	old := r.listed("old")
	equal(t, "PeerStats", old.PeerStats, r.peer("old"))
	equal(t, "Addrs", fmt.Sprint(old.Addrs), fmt.Sprint(server.contact().Addrs))
	c := old.Conns[0]
	equal(t, "the connection", c, loop.ConnSnapshot{
		ID: oldest.ID(), State: "leased", Origin: "dialled", Slots: 1, Uses: 1, Leases: 1, Age: c.Age, LeaseAge: old.LeaseAge, Site: c.Site,
		LocalAddr: oldest.LocalAddr().String(), RemoteAddr: oldest.RemoteAddr().String(),
	})
	equal(t, "the ages are set", c.LeaseAge > 0 && c.Age >= c.LeaseAge, true)
	equal(t, "the site is here: "+c.Site, strings.Contains(c.Site, "snapshot_test.go:"), true)

	text, err := json.Marshal(s)
	check(t, err)
	var back loop.Snapshot
	check(t, json.Unmarshal(text, &back))
	equal(t, "the stage after JSON", back.Peers[0].Stage, loop.StageSlot)
}

func TestSnapshotListsConnectionsOfEveryOrigin(t *testing.T) {
	server, g := echoServer(t), newGate(t)
	r := start(t, capped(8))
	r.adopt(server, "friend", loop.HolePunched)
	c := r.listed("friend").Conns[0]
	equal(t, "the adopted one", fmt.Sprint(c.State, " ", c.Kind, " ", c.Origin, " ", c.RemoteAddr), "idle punched adopted "+server.contact().Addrs[0])

	ln, err := r.Listen(t.Context(), loop.Contact{LocalAddr: "127.0.0.1:0", Handshake: g.handshake})
	check(t, err)
	visitor, err := net.Dial("tcp", ln.Addr().String())
	check(t, err)
	defer visitor.Close()
	receive(t, g.entered)
	c = r.listed("").Conns[0]
	equal(t, "the accepted one", fmt.Sprint(c.State, " ", c.Origin, " ", c.RemoteAddr), "handshaking accepted "+visitor.LocalAddr().String())
	g.open()
	name := visitor.LocalAddr().String()
	until(t, "its handshake", func() bool { return r.peer(name).Idle == 1 })
	equal(t, "its state", r.listed(name).Conns[0].State, "idle")
	check(t, r.Clear(t.Context(), name, loop.ClearOptions{Interrupt: true}))
	r.untilOpen(1)
}

func TestDialContextIsListedUnderItsAddressAndCanBeInterrupted(t *testing.T) {
	addr, elsewhere := echoServer(t).contact().Addrs[0], echoServer(t).contact().Addrs[0]
	r := start(t, capped(8))
	r.use(addr)
	dial := func(addr string) net.Conn {
		c, err := r.DialContext(t.Context(), "tcp", addr)
		check(t, err)
		t.Cleanup(func() { c.Close() })
		return c
	}
	first, other, second := dial(addr), dial(elsewhere), dial(addr)
	p := r.listed(addr)
	equal(t, "slots, leased and idle", [3]int{p.Open, p.Leased, p.Idle}, [3]int{3, 2, 1})
	equal(t, "the other is dedicated", r.listed(elsewhere).Conns[0].Dedicated, true)

	check(t, r.Clear(t.Context(), addr, loop.ClearOptions{}))
	check(t, echo(first))
	check(t, r.Clear(t.Context(), addr, loop.ClearOptions{Interrupt: true}))
	r.untilOpen(1)
	wantError(t, echo(first), net.ErrClosed)
	wantError(t, echo(second), net.ErrClosed)
	check(t, echo(other))
}

func TestSnapshotHasAPeersLastError(t *testing.T) {
	cfg, addr := capped(2), refusingAddr(t)
	cfg.RetryBackoff = time.Minute
	r := start(t, cfg)
	r.ask(addr)
	r.untilWaiting(loop.StageBackoff, 1)
	p := r.listed(addr)
	equal(t, "the error "+p.LastError, strings.Contains(p.LastError, syscall.ECONNREFUSED.Error()), true)
	equal(t, "Failures", p.Failures, 1)
}

func TestTheReactorWorksOnDuringALongSnapshot(t *testing.T) {
	const peers = 5000
	cfg := capped(2)
	cfg.Peers = map[string]loop.PeerConfig{}
	for i := range peers {
		cfg.Peers[fmt.Sprintf("p%04d", i)] = loop.PeerConfig{Max: 1 + i%7}
	}
	r := start(t, cfg, echoServer(t).forAll())
	seen := map[string]int{}
	s := r.snapshot(loop.SnapshotOptions{
		Top:   3,
		Order: func(a, b loop.PeerSnapshot) int { return b.Max - a.Max },
		Filter: func(p loop.PeerSnapshot) bool {
			if seen[p.Name]++; len(seen) == 1 {
				r.use("newcomer")
				check(t, r.RemovePeer(t.Context(), "p4999"))
			}
			return true
		},
	})
	equal(t, "the top", namesIn(s), "p0006 p0013 p0020")
	equal(t, "peers seen", len(seen), peers-1)
	equal(t, "Matched", s.Matched, peers-1)
	equal(t, "sightings of the peer that left before its turn", seen["p4999"], 0)
}

func TestSnapshotDoesNotWaitForABusyOrStoppedReactor(t *testing.T) {
	r := start(t, capped(2))
	resume := r.stall()
	_, err := r.Snapshot(within(t, brief), loop.SnapshotOptions{})
	wantError(t, err, context.DeadlineExceeded)
	resume()
	r.snapshot(loop.SnapshotOptions{})
	_, err = r.Snapshot(t.Context(), loop.SnapshotOptions{Top: -1})
	wantText(t, err, "Top is -1")
	r.stop()
	_, err = r.Snapshot(t.Context(), loop.SnapshotOptions{})
	wantError(t, err, loop.ErrClosed)
}

func TestHistoryIsKeptBeforeAnyoneAsks(t *testing.T) {
	r := start(t, capped(2), echoServer(t).forAll())
	r.use("a")
	s := r.snapshot(loop.SnapshotOptions{})
	equal(t, "checkouts at first", s.History[0].Stats.Checkouts, 0)
	equal(t, "checkouts now", s.Stats.Checkouts, 1)
	s.History[0].Stats.ClosesByReason["evicted"] = 7
	equal(t, "the loop's own copy", r.snapshot(loop.SnapshotOptions{}).History[0].Stats.ClosesByReason["evicted"], 0)
}

func TestALeaseKnowsItsWaitWithEventsOff(t *testing.T) {
	const wait = 300 * time.Millisecond
	cfg := capped(2)
	cfg.MaxPerPeer = 1
	r := start(t, cfg, echoServer(t).forAll())
	r.use("a")
	warm := r.checkout("a")
	equal(t, "a warm lease's wait", warm.Waited(), 0)
	equal(t, "its stage", warm.Stage(), loop.StageNone)

	other, began := r.checkout("b"), time.Now()
	samePeer, newPeer := r.ask("a"), r.ask("c")
	r.untilWaiting(loop.StageSlot, 1)
	time.Sleep(wait)
	wantWait := func(reply <-chan loop.Result, stage loop.Stage) {
		c := r.granted(reply)
		equal(t, "the stage", c.Stage(), stage)
		equal(t, fmt.Sprint("a wait of ", c.Waited(), " is right"), c.Waited() >= wait && c.Waited() <= time.Since(began), true)
	}
	other.Close()
	wantWait(newPeer, loop.StageSlot)
	warm.Release()
	wantWait(samePeer, loop.StagePeerLimit)
}

func TestAnAdaptersCallSiteIsListedWithEventsOff(t *testing.T) {
	cfg := capped(2)
	cfg.LeakAfter = never
	r := start(t, cfg, echoServer(t).forAll())
	r.checkout("a").SetCaller() // the checkout itself is in the fixtures
	site := r.listed("a").Conns[0].Site
	equal(t, "the site is here: "+site, strings.Contains(site, "snapshot_test.go:"), true)
}

func TestListenContextsConnectionsAreListedAndCanBeInterrupted(t *testing.T) {
	r := start(t, capped(4))
	ln, err := r.ListenContext(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	client, err := net.Dial("tcp", ln.Addr().String())
	check(t, err)
	defer client.Close()
	served, err := ln.Accept()
	check(t, err)
	defer served.Close()
	served.(interface{ Park() }).Park()

	name := client.LocalAddr().String()
	c := r.listed(name).Conns[0]
	equal(t, "the connection", fmt.Sprint(c.Origin, " ", c.Dedicated, c.Parked, c.LeaseAge), "accepted true 1 0s")
	check(t, r.Clear(t.Context(), name, loop.ClearOptions{Interrupt: true}))
	r.untilOpen(0)
	wantError(t, echo(served), net.ErrClosed)
}

func TestAnInterruptedDialContextDialsAgain(t *testing.T) {
	r, addr := start(t, capped(4)), silentAddr(t)
	go r.DialContext(t.Context(), "tcp", addr)
	r.untilWaiting(loop.StageConnect, 1)
	check(t, r.Clear(t.Context(), addr, loop.ClearOptions{Interrupt: true}))
	until(t, "the second dial", func() bool { return r.stats().Dials == 2 })
	equal(t, "its waiters", fmt.Sprint(r.listed(addr).WaitingByStage), "map[connect:1]")
}

func TestSnapshotSeesThroughAPeersStock(t *testing.T) {
	r := start(t, capped(4))
	addr := echoServer(t).addr
	c, checkouts := r.leaseFromShelf(r.Peer(addr))
	c.Release()
	s := r.snapshot(loop.SnapshotOptions{})
	equal(t, "state", s.Peers[0].Conns[0].State, "idle")
	equal(t, "Uses", uint64(s.Peers[0].Conns[0].Uses), checkouts)
	equal(t, "Checkouts", s.Stats.Checkouts, checkouts)
}
