package loop_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/berth/berth/loop"
)

func TestStatsCountEveryStateAndOutcome(t *testing.T) {
	t.Parallel()
	s, shut, cfg := echoServer(t), newGate(t), capped(3)
	cfg.MaxPerPeer = 1
	cfg.Peers = map[string]loop.PeerConfig{"slow": {Contact: &loop.Contact{Addrs: []string{s.addr}, Handshake: shut.handshake}}}
	r := start(t, cfg, s.forAll())
	r.use("evicted")
	r.use("idle")
	r.use("idle")
	r.checkout("leased")
	r.ask("leased")
	r.ask("slow")
	receive(t, shut.entered)
	r.refused(r.send(loop.Request{Peer: "leased", NoWait: true}), loop.ErrUnavailable)
	r.refused(r.send(loop.Request{Peer: "leased", Context: within(t, 0)}), loop.ErrTimeout)

	got := r.stats()
	for stage, n := range got.WaitingByStage {
		equal(t, "waiters in "+stage, n, map[string]int{"peer_limit": 1, "handshake": 1}[stage])
	}
	for reason, n := range got.ClosesByReason {
		equal(t, "closes as "+reason, n, map[string]uint64{"evicted": 1}[reason])
	}
	equal(t, "stages and reasons listed", len(got.WaitingByStage) >= 10 && len(got.ClosesByReason) >= 16, true)
	want := loop.Stats{
		MaxConnections: 3, MaxInbound: 2, Open: 3, PeakOpen: 3, Idle: 1, Leased: 1, Connecting: 1, Waiting: 2, Peers: 4, CachedContacts: 1,
		Checkouts: 4, CheckoutFailures: 2, Timeouts: 1, Dials: 4, EvictedDirect: 1,
		WaitingByStage: got.WaitingByStage, TimeoutsByStage: got.TimeoutsByStage, ClosesByReason: got.ClosesByReason, Waits: got.Waits, Classes: got.Classes,
	}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func TestWaitHistogramAgreesWithTheEvents(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	r := start(t, capped(1), echoServer(t).forAll())
	r.use("db")
	r.checkout("db")
	r.timesOut("db", loop.StageSlot)
	got := r.stats().Waits
	want := loop.Histogram{Bounds: got.Bounds, Counts: make([]uint64, len(got.Bounds)+1)}
	for _, e := range r.happened(loop.EventCheckedOut, loop.EventCheckoutFailed) {
		bucket := 0
		for bucket < len(got.Bounds) && e.Duration > got.Bounds[bucket] {
			bucket++
		}
		want.Counts[bucket]++
		want.Sum += e.Duration
	}
	if !reflect.DeepEqual(got, want) || got.Bounds[0] != 0 || got.Counts[0] == 0 {
		t.Fatalf("got  %+v\nwant %+v, with the warm checkout under a bound of 0", got, want)
	}
}

func TestStatsAreASnapshotThatMarshalsToJSON(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), echoServer(t).forAll())
	r.checkout("db").Close()
	stats := r.stats()
	text, err := json.Marshal(stats)
	check(t, err)
	r.checkout("db").Close()
	r.stats()
	var decoded loop.Stats
	check(t, json.Unmarshal(text, &decoded))
	if !reflect.DeepEqual(decoded, stats) || !strings.Contains(string(text), `"discarded":1`) {
		t.Fatalf("%+v was %s", stats, text)
	}
}

func TestPeerStatsExplainAWait(t *testing.T) {
	t.Parallel()
	cfg := capped(2)
	cfg.RetryBackoff = never
	r, addr := start(t, cfg), refusingAddr(t)
	equal(t, "an unknown peer", r.peer(addr), loop.PeerStats{})
	equal(t, "Peers", r.stats().Peers, 0)
	r.ask(addr)
	r.untilWaiting(loop.StageBackoff, 1)
	waited := r.timesOut(addr, loop.StageBackoff).Waited
	got := r.peer(addr)
	if got.Waiting != 1 || got.Stage != loop.StageBackoff || got.Failures != 1 || got.LongestWait < waited {
		t.Fatalf("got %+v", got)
	}
	text, err := json.Marshal(got)
	check(t, err)
	if !strings.Contains(string(text), `"stage":"backoff"`) || !strings.Contains(string(text), "refused") {
		t.Fatalf("got %s", text)
	}
}
