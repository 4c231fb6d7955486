package loop

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/pool"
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
	// Draining says that [Loop.Drain] has been called.
	Draining bool `json:"draining"`
	// InboundLimit is how many accepted connections there may be now, and ShutOut how long
	// new clients have been waiting with no room made for any.
	InboundLimit int           `json:"inbound_limit"`
	ShutOut      time.Duration `json:"shut_out"`
	// Incidents holds the failures and leaks of the last five minutes, the latest first, and
	// at most 32 of each kind. Their peers may have been forgotten since.
	Incidents []Incident `json:"incidents"`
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
	Name  string `json:"name"`
	Class string `json:"class"`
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
	snapshot := s.start
	for i := range snapshot.History {
		snapshot.History[i].Stats = snapshot.History[i].Stats.clone()
	}
	snapshot.Incidents = incidentsAt(snapshot.Time.Sub(l.origin), s.walk.Incidents)
	snapshot.Matched, snapshot.Peers = chosen.matched, chosen.peers
	return snapshot, nil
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

// A survey is the message behind a snapshot. It goes back and forth: the reactor
// copies the next rows into it, and the caller formats, filters and sorts them. So
// memory does not grow with the peers that are left out.
type survey struct {
	answered chan struct{}
	err      error

	// The first step sets these.
	walk  *pool.Walk
	start Snapshot

	// Each step replaces these.
	peers []peerRow
	conns []connRow
	done  bool
}

type peerRow struct {
	pool.PeerView
	addrs []string
	// firstConn is where its connections start in conns. They may go on in the next step's.
	firstConn int
}

type connRow struct {
	pool.ConnView
	// wire is nil until the connection has a socket. Its methods may be the user's code.
	wire net.Conn
}

// walkPeers passes each peer to visit, once for each name.
func (l *Loop) walkPeers(ctx context.Context, s *survey, visit func(PeerSnapshot)) error {
	finished := false
	defer func() {
		end := step(func(r *reactor) { s.walk.End() })
		if !finished && isClosed(l.started) && !l.trySend(end) {
			go l.post(end)
		}
	}()
	a := assembly{visit: visit, dedicated: map[string]PeerSnapshot{}, sites: map[uintptr]string{}}
	for !finished {
		if err := l.fill(ctx, s); err != nil {
			return err
		}
		finished = s.done
		next := 0
		for i := range s.peers {
			row := &s.peers[i]
			a.addConns(s.conns[next:row.firstConn])
			a.begin(row)
			next = row.firstConn
		}
		a.addConns(s.conns[next:])
		// Two goroutines that wake each other share one time slice, during which the
		// callers that the reactor has answered would not run on this thread.
		runtime.Gosched()
	}
	a.end()
	for _, p := range a.dedicated {
		visit(p)
	}
	return nil
}

// fill has the reactor copy the next rows into s. After an error s is still the reactor's.
func (l *Loop) fill(ctx context.Context, s *survey) error {
	if err := l.send(ctx, s); err != nil {
		return err
	}
	select {
	case <-s.answered:
		return s.err
	case <-l.stopping:
		return ErrClosed
	case <-ctx.Done():
		return contextError(ctx)
	}
}

// An assembly turns rows into peers.
type assembly struct {
	visit func(PeerSnapshot)
	// peer is the one whose rows are being read, if open is set.
	peer              PeerSnapshot
	open, isDedicated bool
	// dedicated holds the dedicated connections, which a walk meets first, until it
	// is known whether a peer has the same name.
	dedicated map[string]PeerSnapshot
	sites     map[uintptr]string
}

func (a *assembly) begin(row *peerRow) {
	a.end()
	p := a.dedicated[row.Name]
	delete(a.dedicated, row.Name)
	p.Name, p.Class, p.Max, p.Pinned, p.Paused = row.Name, row.Class, row.Max, row.Pinned, row.Paused
	p.Waiting += row.Waiting
	p.Failures = max(p.Failures, row.Failures)
	if row.Contact != nil {
		p.HasContact, p.Addrs = true, slices.Clone(row.addrs)
	}
	if row.LastError != nil {
		p.LastError, p.LastErrorAge = row.LastError.Error(), row.LastErrorAge
	}
	if row.Waiting > 0 && row.LongestWait >= p.LongestWait {
		p.Stage, p.LongestWait = row.Stage, row.LongestWait
	}
	p.WaitingByStage = addStages(p.WaitingByStage, row.WaitingByStage[:])
	a.peer, a.open, a.isDedicated = p, true, row.Dedicated
}

// addStages adds counts, which are indexed by Stage, to byName. That stays nil while all are zero.
func addStages[N int | int32](byName map[string]int, counts []N) map[string]int {
	for stage, n := range counts {
		if n > 0 {
			if byName == nil {
				byName = map[string]int{}
			}
			byName[Stage(stage).String()] += int(n)
		}
	}
	return byName
}

func (a *assembly) end() {
	if a.open && a.isDedicated {
		a.dedicated[a.peer.Name] = a.peer
	} else if a.open {
		a.visit(a.peer)
	}
	a.open = false
}

func (a *assembly) addConns(rows []connRow) {
	p := &a.peer
	for _, row := range rows {
		c := ConnSnapshot{
			ID: row.ID, State: row.State, Kind: kindOf(row.Punched), Origin: row.Origin, Slots: row.Slots, Age: row.Age,
			Uses: row.Uses, Leases: row.Leases, Parked: row.Parked, Dedicated: row.Dedicated,
			LeaseAge: row.LeaseAge, Site: a.site(row.Site), Leaked: row.Leaked,
		}
		if row.wire != nil {
			c.LocalAddr, c.RemoteAddr = addrText(row.wire.LocalAddr()), addrText(row.wire.RemoteAddr())
		}
		switch c.State {
		case "connecting", "handshaking":
			p.Connecting++
		case "idle", "readable":
			p.Idle++
		case "leased":
			p.Leased++
		}
		p.Open += c.Slots
		p.LeaseAge = max(p.LeaseAge, c.LeaseAge)
		p.Conns = append(p.Conns, c)
	}
}

func addrText(addr net.Addr) string {
	if addr == nil {
		return ""
	}
	return addr.String()
}

func (a *assembly) site(pc uintptr) string {
	if _, known := a.sites[pc]; !known {
		a.sites[pc] = siteName(pc)
	}
	return a.sites[pc]
}

// siteName returns the file and line of a callSite, or "" for none.
func siteName(pc uintptr) string {
	if pc == 0 {
		return ""
	}
	frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
	return fmt.Sprintf("%s:%d", frame.File, frame.Line)
}
