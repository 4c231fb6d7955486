package inspect

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
)

type (
	counts   = map[string]int
	counters = map[string]uint64
)

// peersWith makes n peers that each have so many copies of a connection.
func peersWith(n, each int, c loop.ConnSnapshot) (peers []loop.PeerSnapshot) {
	c.Slots = 1
	for i := range n {
		p := loop.PeerSnapshot{Name: fmt.Sprint(c.State, i), PeerStats: loop.PeerStats{Open: each}}
		switch c.State {
		case "leased":
			c.Leases, p.Leased = 1, each
		case "idle":
			p.Idle = each
		case "connecting", "handshaking":
			p.Connecting = each
		}
		p.LeaseAge = c.LeaseAge
		p.Conns = slices.Repeat([]loop.ConnSnapshot{c}, each)
		peers = append(peers, p)
	}
	return peers
}

// waitingFor makes a peer with waiters in one stage.
func waitingFor(stage loop.Stage, waiters int, longest time.Duration) []loop.PeerSnapshot {
	return []loop.PeerSnapshot{{Name: "waiting", PeerStats: loop.PeerStats{Waiting: waiters, Stage: stage, LongestWait: longest}}}
}

func TestDiagnosis(t *testing.T) {
	busy, old := loop.ConnSnapshot{State: "leased"}, loop.ConnSnapshot{State: "leased", LeaseAge: time.Hour}
	starved := loop.Stats{Timeouts: 5, TimeoutsByStage: counters{"slot": 5}, WaitingByStage: counts{"slot": 3}}
	held := loop.ConnSnapshot{State: "leased", LeaseAge: 3 * time.Second}
	selfNested := peersWith(1, 2, held)
	selfNested[0].Waiting, selfNested[0].Stage, selfNested[0].LongestWait = 2, loop.StagePeerLimit, 3*time.Second
	slowPeer := peersWith(1, 1, busy)
	slowPeer[0].Conns = append(slowPeer[0].Conns, loop.ConnSnapshot{State: "connecting", Slots: 1, Age: 3 * time.Second})
	for name, c := range map[string]struct {
		// stats are what the last minute has added, with a cap of 10.
		stats     loop.Stats
		peers     []loop.PeerSnapshot
		incidents []loop.Incident
		leakAfter time.Duration
		want      string
	}{
		"empty":               {want: "ok ok"},
		"full, and no waiter": {peers: peersWith(10, 1, busy), want: "ok ok"},
		"a victim is closing": {stats: loop.Stats{WaitingByStage: counts{"slot": 1}}, peers: peersWith(2, 1, busy), want: "ok ok"},
		"waiters in time":     {stats: loop.Stats{WaitingByStage: counts{"slot": 1}}, peers: peersWith(10, 1, busy), want: "warning cap_too_small"},
		"starved":             {stats: starved, peers: peersWith(10, 1, busy), want: "problem cap_too_small"},
		"sparing punched ones": {
			stats: loop.Stats{Timeouts: 5, TimeoutsByStage: counters{"punched_hold": 5}, WaitingByStage: counts{"punched_hold": 3}},
			peers: slices.Concat(peersWith(5, 1, busy), peersWith(5, 1, loop.ConnSnapshot{State: "idle", Kind: loop.HolePunched})),
			want:  "problem cap_too_small, warning punched",
		},
		"victims closing": {stats: starved, peers: peersWith(10, 1, loop.ConnSnapshot{State: "closing"}), want: "problem slots_dialling"},
		"recovered":       {stats: starved, want: "warning was_full"},
		"one peer":        {stats: starved, peers: append(peersWith(1, 10, busy), waitingFor(loop.StageSlot, 3, 0)...), want: "warning slots_one_peer"},
		"one peer, and its victims have gone": {
			stats: starved, peers: peersWith(1, 10, busy), incidents: []loop.Incident{{Kind: "timeout", Peer: "gone", Stage: loop.StageSlot}}, want: "problem slots_one_peer",
		},
		"the only peer":               {stats: starved, peers: peersWith(1, 10, busy), want: "problem cap_too_small"},
		"nested":                      {peers: append(peersWith(10, 1, held), waitingFor(loop.StageSlot, 10, 3*time.Second)...), want: "problem deadlock"},
		"nested at one peer":          {peers: selfNested, want: "problem deadlock, warning held_back"},
		"long waits while leases end": {stats: starved, peers: append(peersWith(10, 1, busy), waitingFor(loop.StageSlot, 10, 3*time.Second)...), want: "problem cap_too_small"},
		"one class meets several limits": {
			stats:     loop.Stats{Timeouts: 52, TimeoutsByStage: counters{"peer_share": 50, "slot": 1, "peer_limit": 1}},
			incidents: []loop.Incident{{Kind: "timeout", Stage: loop.StagePeerShare, Class: "a"}}, want: "problem timeouts",
		},
		"another class meets another": {
			stats:     loop.Stats{Timeouts: 51, TimeoutsByStage: counters{"peer_share": 50, "peer_limit": 1}},
			incidents: []loop.Incident{{Kind: "timeout", Stage: loop.StagePeerShare, Class: "a"}, {Kind: "timeout", Stage: loop.StagePeerLimit, Class: "b"}},
			want:      "problem timeouts, problem timeouts",
		},
		"held to its share":     {peers: waitingFor(loop.StagePeerShare, 1, time.Second), want: "warning held_back"},
		"paced":                 {peers: waitingFor(loop.StageInterval, 1, time.Minute), want: "ok ok"},
		"silent beside a lease": {peers: slowPeer, want: "warning silent_peers"},
		"failing and forgotten": {stats: loop.Stats{DialFailures: 1}, incidents: []loop.Incident{{Kind: "try"}}, want: "warning failing_peers"},
		"recovered peer":        {stats: loop.Stats{DialFailures: 1}, incidents: []loop.Incident{{Kind: "try", Recovered: true}}, want: "warning recovered_peers"},
		"failed long ago": {
			incidents: []loop.Incident{{Kind: "try", Age: 2 * time.Minute}}, want: "ok ok",
			peers: []loop.PeerSnapshot{{PeerStats: loop.PeerStats{LastError: "refused", LastErrorAge: 2 * time.Minute}}},
		},
		"dials":   {stats: starved, peers: peersWith(10, 1, loop.ConnSnapshot{State: "handshaking"}), want: "problem slots_dialling"},
		"silence": {stats: starved, peers: peersWith(10, 1, loop.ConnSnapshot{State: "connecting", Age: time.Minute}), want: "problem slots_silent, warning silent_peers"},
		"silent, and displaced before they are old": {
			stats: loop.Stats{Dials: 100, ClosesByReason: counters{"displaced": 30, "abandoned": 30}},
			peers: peersWith(5, 1, loop.ConnSnapshot{State: "connecting", Age: time.Millisecond}),
			want:  "warning silent_peers",
		},
		"a few lost tries":      {stats: loop.Stats{Dials: 1000, ClosesByReason: counters{"displaced": 30}}, peers: peersWith(5, 1, loop.ConnSnapshot{State: "connecting"}), want: "ok ok"},
		"a leak's first minute": {stats: starved, peers: peersWith(10, 1, loop.ConnSnapshot{State: "leased", LeaseAge: 15 * time.Second}), want: "problem slots_leaked"},
		"all leaked":            {stats: starved, peers: peersWith(10, 1, old), want: "problem slots_leaked, problem leaks"},
		"one old lease":         {peers: peersWith(1, 1, old), want: "warning leaks"},
		"within leak_after":     {peers: peersWith(1, 1, old), leakAfter: 2 * time.Hour, want: "ok ok"},
		"dedicated":             {peers: peersWith(1, 1, loop.ConnSnapshot{State: "leased", LeaseAge: time.Hour, Dedicated: true}), want: "ok ok"},
		"paused":                {peers: []loop.PeerSnapshot{{PeerStats: loop.PeerStats{Paused: true}}}, want: "warning paused_peers"},
		"a peer's limit":        {stats: loop.Stats{Timeouts: 5, TimeoutsByStage: counters{"peer_limit": 5}}, want: "problem timeouts"},
		"a rare timeout":        {stats: loop.Stats{Checkouts: 1000, Timeouts: 1, TimeoutsByStage: counters{"none": 1}}, want: "warning timeouts"},
		"churn":                 {stats: loop.Stats{Checkouts: 100, ClosesByReason: counters{"evicted": 40, "yielded": 40}}, want: "warning churn"},
		"some evictions":        {stats: loop.Stats{Checkouts: 1000, ClosesByReason: counters{"evicted": 40}}, want: "ok ok"},
		"punched and shed":      {stats: loop.Stats{EvictedPunched: 1, ClosesByReason: counters{"shed": 1}}, want: "problem descriptors, warning punched"},
		"refusals and drops":    {stats: loop.Stats{CheckoutFailures: 9, EventsDropped: 1}, want: "problem failures, warning dropped"},
	} {
		q, _ := parseQuery("")
		seen, stats := newCensus(q), c.stats
		stats.MaxConnections = 10
		stats.CheckoutFailures += stats.Timeouts
		for _, p := range c.peers {
			seen.count(p)
			stats.Open, stats.Idle = stats.Open+p.Open, stats.Idle+p.Idle
			stats.Leased, stats.Connecting = stats.Leased+p.Leased, stats.Connecting+p.Connecting
		}
		stats.Classes = map[string]loop.ClassStats{"": {Busy: stats.Open - stats.Idle, Limit: 10}}
		var got []string
		for _, f := range newReport(q, loop.Snapshot{Sample: loop.Sample{Stats: stats}, History: []loop.Sample{{}}, LeakAfter: c.leakAfter, Incidents: c.incidents}, seen).Diagnosis {
			got = append(got, f.Level+" "+f.Rule)
		}
		if got := strings.Join(got, ", "); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestAllIsNotWellOnceAnyCountOfFailuresHasGrown(t *testing.T) {
	grown := []loop.Stats{
		{CheckoutFailures: 1}, {DialFailures: 1}, {Leaks: 1}, {FlushesAbandoned: 1}, {EventsDropped: 1}, {RepliesDropped: 1}, {LogsDropped: 1},
		{ClosesByReason: counters{"failed": 1}}, {ClosesByReason: counters{"io_error": 1}}, {ClosesByReason: counters{"shed": 1}},
	}
	for stage := range looptest.Stats(t, running(t, loop.DefaultConfig())).TimeoutsByStage {
		grown = append(grown, loop.Stats{CheckoutFailures: 1, Timeouts: 1, TimeoutsByStage: counters{stage: 1}})
	}
	for _, stats := range grown {
		stats.MaxConnections, stats.Checkouts = 10, 1_000_000
		q, _ := parseQuery("")
		r := newReport(q, loop.Snapshot{Sample: loop.Sample{Stats: stats}, History: []loop.Sample{{}}}, newCensus(q))
		var inTable uint64
		for _, row := range r.BusyStages() {
			inTable += row.Timeouts
		}
		if r.Diagnosis[0].Level == levelOK || inTable != stats.Timeouts {
			t.Errorf("%s, and %d timeouts in the stage table, for %+v", r.Diagnosis[0].Title, inTable, stats)
		}
	}
}

func TestWorkStaysInItsPeriodWhenTheLoopSleepsAfterIt(t *testing.T) {
	at := func(seconds int, checkouts uint64) loop.Sample {
		return loop.Sample{Time: time.Unix(int64(seconds), 0), Stats: loop.Stats{Checkouts: checkouts}}
	}
	s := loop.Snapshot{Sample: at(302, 1111), History: []loop.Sample{at(0, 0), at(100, 1000), at(250, 1100), at(300, 1110)}}
	got := map[int64]uint64{}
	for _, p := range periodsOf(s) {
		if p.Served > 0 {
			got[p.Start.Unix()] = p.Served
		}
	}
	if got, want := fmt.Sprint(got, lastMinute(s).Served), "map[100:100 250:10 300:1] 11"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheBarNeverShowsMoreThanIsOpen(t *testing.T) {
	q, _ := parseQuery("")
	seen := newCensus(q)
	// The walk has met more leases than there were at any one time.
	for _, p := range slices.Concat(peersWith(9, 1, loop.ConnSnapshot{State: "leased"}), peersWith(2, 1, loop.ConnSnapshot{State: "idle", Kind: loop.HolePunched})) {
		seen.count(p)
	}
	got := fmt.Sprint(sharesOf(loop.Stats{Open: 10, Leased: 5, Connecting: 1, Idle: 3}, seen))
	if want := "[{{leased direct} 5} {{connecting direct} 1} {{closing direct} 1} {{idle direct} 1} {{idle punched} 2}]"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
