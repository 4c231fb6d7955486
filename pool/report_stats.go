package pool

import "time"

// Counts is how the pool stands. Its fields mean what those of loop.Stats do.
type Counts struct {
	MaxConnections, MaxInbound              int
	Open, Idle, Leased, Connecting, Waiting int
}

// Totals is what the pool has done. Its fields mean what those of loop.Stats do.
type Totals struct {
	PeakOpen                             int
	Checkouts, CheckoutFailures          uint64
	Timeouts, Dials, DialFailures, Leaks uint64
	EvictedDirect, EvictedPunched        uint64
	OverloadTimeouts                     uint64
	WaitTotal                            time.Duration

	closes   [numReasons]uint64
	timeouts [stageQueued]uint64
	waits    [len(waitBounds) + 1]uint64
}

// Stats is a snapshot of a pool. Its maps are keyed by the names of stages and
// reasons, and hold them all.
type Stats struct {
	Counts
	Totals
	Inbound, CachedContacts, Peers  int
	Overloaded                      bool
	WaitingByStage                  map[string]int
	TimeoutsByStage, ClosesByReason map[string]uint64
	// Waits[i] counts the checkouts that waited longer than WaitBounds[i-1] and
	// at most WaitBounds[i]. The last of Waits has no upper bound.
	WaitBounds []time.Duration
	Waits      []uint64
}

// ClassStats is a snapshot of one class.
type ClassStats struct {
	Name string
	// Open counts its connections, and Busy its slots that are not idle and evictable.
	// Limit is how many busy ones the sharing rules and its Max allow it now.
	Open, Busy, Limit, Max, Reserve, Waiting int
	WaitingByStage                           [stageQueued]int
	Checkouts, Timeouts                      uint64
}

// PeerStats is a snapshot of one peer. Its fields mean what those of
// loop.PeerStats do.
type PeerStats struct {
	Class                                   string
	Open, Idle, Leased, Connecting, Waiting int
	Stage                                   Stage
	LongestWait, LastErrorAge               time.Duration
	Failures                                int
	LastError                               error
	HasContact, Paused                      bool
}

var waitBounds = [...]time.Duration{
	0, 100 * time.Microsecond, time.Millisecond, 5 * time.Millisecond, 10 * time.Millisecond,
	25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond,
	500 * time.Millisecond, time.Second, 5 * time.Second, 10 * time.Second, time.Minute,
}

func (t *Totals) noteWait(waited time.Duration) {
	i := 0
	for i < len(waitBounds) && waited > waitBounds[i] {
		i++
	}
	t.waits[i]++
	t.WaitTotal += min(waited, never-t.WaitTotal)
}

func (pl *Pool) counts() Counts {
	return Counts{
		MaxConnections: pl.cfg.MaxConnections,
		MaxInbound:     pl.cfg.MaxInbound,
		Open:           pl.slots.open,
		Idle:           pl.conns.inState[stateIdle] + pl.conns.inState[stateReadable],
		Leased:         pl.conns.inState[stateLeased],
		Connecting:     pl.conns.inState[stateConnecting] + pl.conns.inState[stateHandshaking],
		Waiting:        pl.waiters,
	}
}

// Stats returns a snapshot. Its cost grows only with the number of classes.
func (pl *Pool) Stats() Stats {
	bounds, waits := waitBounds, pl.report.totals.waits
	s := Stats{
		Counts: pl.counts(), Totals: pl.report.totals,
		Inbound: pl.inbound.conns, CachedContacts: pl.peers.cache.Len(), Peers: len(pl.peers.byName), Overloaded: pl.clock.Now < pl.report.overloadedUntil,
		WaitingByStage: map[string]int{}, TimeoutsByStage: map[string]uint64{}, ClosesByReason: map[string]uint64{},
		WaitBounds: bounds[:], Waits: waits[:],
	}
	s.PeakOpen = pl.slots.peak
	var byStage [stageQueued]int
	adoptions := pl.waiters
	for k := range pl.classes.inOrder.All() {
		for stage, n := range pl.waitingIn(k) {
			byStage[stage] += n
			adoptions -= n
		}
	}
	for stage := StageNone + 1; stage < stageQueued; stage++ {
		s.WaitingByStage[stage.String()] = byStage[stage]
	}
	s.WaitingByStage[pl.victims.lack().String()] += adoptions
	for stage, n := range pl.report.totals.timeouts {
		s.TimeoutsByStage[Stage(stage).String()] = n
	}
	for reason := ReasonNone + 1; reason < numReasons; reason++ {
		s.ClosesByReason[reason.String()] = pl.report.totals.closes[reason]
	}
	return s
}

func (pl *Pool) waitingIn(k *class) (byStage [stageQueued]int) {
	for stage, n := range k.report.byStage {
		if n > 0 {
			byStage[pl.concrete(Stage(stage), k)] += n
		}
	}
	return byStage
}

// ClassStats returns a snapshot of each class that is known, in the order in which they became so.
func (pl *Pool) ClassStats() (all []ClassStats) {
	for k := range pl.classes.inOrder.All() {
		if !k.usage.slots.IsOpen() {
			continue
		}
		s := ClassStats{
			Name: k.name(), Open: k.usage.conns, Busy: k.usage.slots.Busy(), Limit: k.limit(), Max: k.own.Max, Reserve: k.own.Reserve,
			WaitingByStage: pl.waitingIn(k), Checkouts: k.report.checkouts, Timeouts: k.report.timeouts,
		}
		for _, n := range s.WaitingByStage {
			s.Waiting += n
		}
		all = append(all, s)
	}
	return all
}

// PeerStats returns a snapshot of a peer, which is zero if the pool holds
// nothing for it.
func (pl *Pool) PeerStats(name string) PeerStats {
	p := pl.peers.byName[name]
	if p == nil {
		return PeerStats{}
	}
	s := pl.waitsOf(p)
	for c := range p.conns.All() {
		s.Open += c.Slots()
		switch c.state {
		case stateConnecting, stateHandshaking:
			s.Connecting++
		case stateIdle, stateReadable:
			s.Idle++
		case stateLeased:
			s.Leased++
		}
	}
	return s
}

// waitsOf returns the part of p's stats that takes no scan.
func (pl *Pool) waitsOf(p *peer) PeerStats {
	s := PeerStats{
		Waiting: p.waiters.Len() + p.adoptions.all.Len(), Failures: p.series.failures, LastError: p.series.lastErr,
		HasContact: p.source.contact != nil, Paused: p.isPaused(), Class: p.class.name(),
	}
	if s.LastError != nil {
		s.LastErrorAge = pl.clock.Now - p.series.lastErrAt
	}
	if w := p.waiters.First(); w != nil {
		s.Stage, s.LongestWait = pl.stageOf(w), pl.clock.Now-w.arrived()
	}
	return s
}
