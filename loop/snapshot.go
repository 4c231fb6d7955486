package loop

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// SnapshotOptions chooses the peers of a [Snapshot]. The zero value chooses all.
// Its functions run on the caller's goroutine.
type SnapshotOptions struct {
	// Filter, if set, sees every peer once, and reports whether to list it.
	Filter func(PeerSnapshot) bool
	// Order is [BySlots], the default, or another comparison as for
	// [slices.SortFunc]. Ties go by name.
	Order func(a, b PeerSnapshot) int
	// Top, if above 0, keeps only the first so many in that order.
	Top int
}

// BySlots puts first the peers that hold most slots.
func BySlots(a, b PeerSnapshot) int { return cmp.Compare(b.Open, a.Open) }

// ByWaiters puts first the peers that have most waiters.
func ByWaiters(a, b PeerSnapshot) int { return cmp.Compare(b.Waiting, a.Waiting) }

// ByLeaseAge puts first the peers that have the oldest leases.
func ByLeaseAge(a, b PeerSnapshot) int {
	return cmp.Or(cmp.Compare(b.LeaseAge, a.LeaseAge), cmp.Compare(b.Leased, a.Leased))
}

// Snapshot says who holds a loop's slots and who waits. It marshals to JSON, with
// durations in nanoseconds. Names and errors are as the loop has them, passwords
// included.
type Snapshot struct {
	// Sample is the loop as a whole when the snapshot began.
	Sample
	// History holds the last five minutes, oldest first. Each sample is from the
	// start of a period of five seconds. A period in which the loop slept has none.
	History []Sample `json:"history"`
	// LeakAfter is the [Config.LeakAfter] in force.
	LeakAfter time.Duration `json:"leak_after"`
	// Matched counts the peers that passed the filter, of which Peers are the top.
	Matched int            `json:"matched"`
	Peers   []PeerSnapshot `json:"peers"`
}

// Sample is a loop's [Stats] at one time.
type Sample struct {
	Time  time.Time `json:"time"`
	Stats Stats     `json:"stats"`
}

// PeerSnapshot is one peer in a [Snapshot].
type PeerSnapshot struct {
	// Name is empty for the accepted connections whose handshake has not ended.
	// Dedicated connections are listed, and counted, under their remote address.
	Name string `json:"name"`
	PeerStats
	// WaitingByStage is keyed by the String of a [Stage], and has no zeros.
	WaitingByStage map[string]int `json:"waiting_by_stage,omitempty"`
	// LeaseAge is the greatest of its connections'.
	LeaseAge time.Duration `json:"lease_age"`
	// Addrs are those of the contact that the pool holds, if any.
	Addrs []string `json:"addrs,omitempty"`
	// Max is the limit on its connections, or 0 if it has none.
	Max    int            `json:"max"`
	Pinned bool           `json:"pinned"`
	Conns  []ConnSnapshot `json:"conns,omitempty"`
}

// ConnSnapshot is one connection in a [Snapshot].
type ConnSnapshot struct {
	ID uint64 `json:"id"`
	// State is "connecting", "handshaking", "idle", "leased", "closing", or "readable"
	// while it waits for room in [Loop.Incoming].
	State string `json:"state"`
	Kind  Kind   `json:"kind"`
	// Origin is "dialled", "accepted" or "adopted".
	Origin string `json:"origin"`
	// Dedicated says that it has one lease for life: it is from [Loop.DialContext] or
	// [Loop.ListenContext].
	Dedicated bool `json:"dedicated"`
	// These are empty until it has connected.
	LocalAddr  string `json:"local_addr"`
	RemoteAddr string `json:"remote_addr"`
	// Slots is above 1 while it races addresses or punches.
	Slots int `json:"slots"`
	// Age runs from when it was established, or until then from the start of its try.
	Age time.Duration `json:"age"`
	// Uses counts all of its leases so far, Leases those that have not ended, and
	// Parked those of them that are parked.
	Uses   int `json:"uses"`
	Leases int `json:"leases"`
	Parked int `json:"parked"`
	// LeaseAge is how long its oldest lease has been held without being parked. A shared
	// connection's leases are timed one by one only while [Config.LeakAfter] is on;
	// otherwise this is the time since the latest began.
	LeaseAge time.Duration `json:"lease_age"`
	// Site is the file and line of that lease's checkout, if LeakAfter was on by then.
	Site string `json:"site"`
	// Leaked says that the lease has been reported as a leak.
	Leaked bool `json:"leaked"`
}

// Snapshot lists peers and their connections. It reads them a few hundred at a
// time between the reactor's other work, so it holds up no checkout, and is not of
// one instant: what comes or goes meanwhile may be missing, but is never there twice.
// It returns when ctx ends, however busy the reactor is.
func (l *Loop) Snapshot(ctx context.Context, o SnapshotOptions) (Snapshot, error) {
	if o.Top < 0 {
		return Snapshot{}, fmt.Errorf("berth: SnapshotOptions.Top is %d; use 0 for all peers", o.Top)
	}
	if o.Order == nil {
		o.Order = BySlots
	}
	s := &survey{answered: make(chan struct{}, 1)}
	chosen := selection{SnapshotOptions: o}
	if err := l.walkPeers(ctx, s, chosen.consider); err != nil {
		return Snapshot{}, err
	}
	chosen.trim()
	for i := range s.history {
		s.history[i].Stats = s.history[i].Stats.clone()
	}
	return Snapshot{Sample: s.start, History: s.history, LeakAfter: s.leakAfter, Matched: chosen.matched, Peers: chosen.peers}, nil
}

func (s Stats) clone() Stats {
	s.WaitingByStage, s.TimeoutsByStage = maps.Clone(s.WaitingByStage), maps.Clone(s.TimeoutsByStage)
	s.ClosesByReason = maps.Clone(s.ClosesByReason)
	s.Waits.Bounds, s.Waits.Counts = slices.Clone(s.Waits.Bounds), slices.Clone(s.Waits.Counts)
	return s
}

// A selection keeps the best peers so far, and at most twice as many as are wanted.
type selection struct {
	SnapshotOptions
	peers   []PeerSnapshot
	matched int
	// trimmed says that the first Top of peers are in order.
	trimmed bool
}

func (s *selection) consider(p PeerSnapshot) {
	if s.Filter != nil && !s.Filter(p) {
		return
	}
	if s.matched++; s.trimmed && s.compare(p, s.peers[s.Top-1]) > 0 {
		return
	}
	if s.peers = append(s.peers, p); s.Top > 0 && len(s.peers)/2 >= s.Top {
		s.trim()
	}
}

func (s *selection) compare(a, b PeerSnapshot) int {
	return cmp.Or(s.Order(a, b), strings.Compare(a.Name, b.Name))
}

func (s *selection) trim() {
	slices.SortFunc(s.peers, s.compare)
	if s.Top > 0 && len(s.peers) > s.Top {
		s.peers, s.trimmed = slices.Delete(s.peers, s.Top, len(s.peers)), true
	}
}
