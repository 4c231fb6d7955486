package inspect

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/redact"
)

// A report is the page's data, and its JSON. No password is left in it.
type report struct {
	Time      time.Time     `json:"time"`
	Diagnosis []finding     `json:"diagnosis"`
	Stats     loop.Stats    `json:"stats"`
	LeakAfter time.Duration `json:"leak_after"`
	Slots     []slotShare   `json:"slots"`
	History   []period      `json:"history"`
	Recent    activity      `json:"last_minute"`
	Stages    []stageRow    `json:"stages"`

	Draining     bool          `json:"draining"`
	InboundLimit int           `json:"inbound_limit"`
	ShutOut      time.Duration `json:"shut_out"`

	MatchedIncidents int                 `json:"matched_incidents"`
	Incidents        []loop.Incident     `json:"incidents"`
	MatchedPeers     int                 `json:"matched_peers"`
	Peers            []loop.PeerSnapshot `json:"peers"`
	MatchedLeases    int                 `json:"matched_leases"`
	Leases           []lease             `json:"leases"`
}

type slotShare struct {
	slotUse
	Slots int `json:"slots"`
}

func newReport(q query, s loop.Snapshot, seen *census) *report {
	r := &report{
		Time: s.Time, Stats: s.Stats, LeakAfter: s.LeakAfter, History: periodsOf(s), Recent: lastMinute(s),
		Draining: s.Draining, InboundLimit: s.InboundLimit, ShutOut: s.ShutOut,
		MatchedPeers: s.Matched, MatchedLeases: seen.leases.count, Slots: sharesOf(s.Stats, seen),
		Incidents: []loop.Incident{}, Peers: []loop.PeerSnapshot{}, Leases: append([]lease{}, seen.leases.first...),
	}
	r.Stages = stageRows(s.Stats.WaitingByStage, r.Recent.timeoutsByStage)
	for _, p := range s.Peers {
		r.Peers = append(r.Peers, listed(q, p))
	}
	slices.SortStableFunc(r.Leases, leaseOrders[q.Leases])
	for n, i := range s.Incidents {
		s.Incidents[n].Peer, s.Incidents[n].Error = redact.Peer(i.Peer), redact.Text(i.Error, i.Peer)
		if q.matches(i.Peer) {
			r.Incidents = append(r.Incidents, s.Incidents[n])
		}
	}
	r.MatchedIncidents, r.Incidents = len(r.Incidents), r.Incidents[:min(len(r.Incidents), q.Top)]
	r.Diagnosis = diagnose(r, seen, s.Incidents)
	return r
}

// sharesOf takes its totals from stats, which are of one instant, and only their split
// from the census: a slot that moves during a snapshot can be met twice, or not at all.
func sharesOf(stats loop.Stats, seen *census) []slotShare {
	met := func(state string, kind loop.Kind) int { return seen.slots[slotUse{state, kind}] }
	parked := min(met("parked", loop.Direct)+met("parked", loop.HolePunched), stats.Leased)
	rest := stats.Open - stats.Leased - stats.Idle
	connecting := min(stats.Connecting+seen.extraSlots, rest)
	shares := []slotShare{}
	add := func(state string, slots int) {
		punched := min(met(state, loop.HolePunched), slots)
		if slots > punched {
			shares = append(shares, slotShare{slotUse{state, loop.Direct}, slots - punched})
		}
		if punched > 0 {
			shares = append(shares, slotShare{slotUse{state, loop.HolePunched}, punched})
		}
	}
	add("leased", stats.Leased-parked)
	add("connecting", connecting)
	add("closing", rest-connecting)
	add("parked", parked)
	add("idle", stats.Idle)
	return shares
}

// listed hides p's passwords. Only the view of one peer has connections, oldest lease first.
func listed(q query, p loop.PeerSnapshot) loop.PeerSnapshot {
	p.Name, p.LastError = redact.Peer(p.Name), redact.Text(p.LastError, p.Name)
	for i, addr := range p.Addrs {
		p.Addrs[i] = redact.Peer(addr)
	}
	if !q.OnePeer {
		p.Conns = nil
	}
	slices.SortStableFunc(p.Conns, func(a, b loop.ConnSnapshot) int { return cmp.Compare(b.LeaseAge, a.LeaseAge) })
	p.Conns = p.Conns[:min(len(p.Conns), q.Top)]
	return p
}

func (r *report) BusyStages() []stageRow { return busyStages(r.Stages) }

func (r *report) Classes(most int) []classRow { return classRows(r.Stats.Classes, most) }

// A segment is a slotShare's place in the bar, in slots.
type segment struct {
	slotShare
	From int
}

// A bar is the cap. After a lowered limit, its Width is more than that.
type bar struct {
	Segments          []segment
	Used, Free, Width int
}

func (r *report) Bar() (b bar) {
	for _, share := range r.Slots {
		b.Segments = append(b.Segments, segment{share, b.Used})
		b.Used += share.Slots
	}
	b.Width = max(b.Used, r.Stats.MaxConnections)
	b.Free = b.Width - b.Used
	return b
}
