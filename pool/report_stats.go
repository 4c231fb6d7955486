package pool

import "time"

// Counts is how the pool stands. Its fields mean what those of loop.Stats do.
type Counts struct {
	MaxConnections, Open, Idle, Leased, Connecting, Waiting int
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

// PeerStats is a snapshot of one peer. Its fields mean what those of
// loop.PeerStats do.
type PeerStats struct {
	Open, Idle, Leased, Connecting, Waiting int
	Stage                                   Stage
	LongestWait                             time.Duration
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
		Open:           pl.slots.open,
		Idle:           pl.conns.inState[stateIdle] + pl.conns.inState[stateReadable],
		Leased:         pl.conns.inState[stateLeased],
		Connecting:     pl.conns.inState[stateConnecting] + pl.conns.inState[stateHandshaking],
		Waiting:        pl.waiters,
	}
}

// Stats returns a snapshot. Its cost does not grow with the pool.
func (pl *Pool) Stats() Stats {
	bounds, waits := waitBounds, pl.report.totals.waits
	s := Stats{
		Counts: pl.counts(), Totals: pl.report.totals,
		Inbound: pl.inbound.conns, CachedContacts: pl.peers.cache.Len(), Peers: len(pl.peers.byName), Overloaded: pl.clock.Now < pl.report.overloadedUntil,
		WaitingByStage: map[string]int{}, TimeoutsByStage: map[string]uint64{}, ClosesByReason: map[string]uint64{},
		WaitBounds: bounds[:], Waits: waits[:],
	}
	s.PeakOpen = pl.slots.peak
	adoptions := pl.waiters
	for stage, n := range pl.report.byStage {
		adoptions -= n
		if stage := pl.concrete(Stage(stage)); stage != StageNone {
			s.WaitingByStage[stage.String()] += n
		}
	}
	s.WaitingByStage[pl.slotLack().String()] += adoptions
	for stage, n := range pl.report.totals.timeouts {
		s.TimeoutsByStage[Stage(stage).String()] = n
	}
	for reason := ReasonNone + 1; reason < numReasons; reason++ {
		s.ClosesByReason[reason.String()] = pl.report.totals.closes[reason]
	}
	return s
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
		s.Open += c.slots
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
		HasContact: p.source.contact != nil, Paused: p.isPaused(),
	}
	if w := p.waiters.First(); w != nil {
		s.Stage, s.LongestWait = pl.stageOf(w), pl.clock.Now-w.arrived()
	}
	return s
}
