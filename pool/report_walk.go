package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/list"
)

// A Walk lists peers and their connections one at a time, with any inputs in
// between. It meets once each that was there from its start to its end, and may
// miss the others. Dedicated peers come first, and may share a name.
type Walk struct {
	// These are as of its start, and mean what those of loop.Snapshot do.
	Draining     bool
	InboundLimit int
	ShutOut      time.Duration
	Incidents    []Incident

	pl    *Pool
	peers list.Cursor[peer]
	conns list.Cursor[Conn]
	// metUnidentified says that the last stop, the pool's own peer, has been made.
	metUnidentified bool
}

// PeerView is one peer on a [Walk]. Its fields mean what those of
// loop.PeerSnapshot do.
type PeerView struct {
	Name string
	// PeerStats leaves out the counts of connections, which take a scan.
	PeerStats
	WaitingByStage    [stageQueued]int32
	Contact           *Contact
	Max               int
	Pinned, Dedicated bool
}

// ConnView is one connection on a [Walk]. Its fields mean what those of
// loop.ConnSnapshot do.
type ConnView struct {
	Conn                        *Conn
	ID                          uint64
	State, Origin               string
	Punched, Dedicated, Leaked  bool
	Slots, Uses, Leases, Parked int
	Age, LeaseAge               time.Duration
	Site                        uintptr
}

var (
	stateNames = [numStates]string{
		stateReserving: "connecting", stateConnecting: "connecting", stateHandshaking: "handshaking",
		stateIdle: "idle", stateLeased: "leased", stateReadable: "readable", stateClosing: "closing",
	}
	originNames = [...]string{
		originDialled: "dialled", originDedicated: "dialled", originAccepted: "accepted", originAdopted: "adopted",
	}
)

// StartWalk begins a walk, which must be ended.
func (pl *Pool) StartWalk() *Walk {
	in, now := &pl.inbound, pl.clock.Now
	w := &Walk{Draining: pl.closed, InboundLimit: in.limit(), Incidents: pl.report.incidents.Recent(now), pl: pl}
	if k := pl.classes.inbound; k != nil {
		w.InboundLimit = min(w.InboundLimit, k.limit())
	}
	if in.waiting() > 0 && in.shutOutSince != 0 {
		w.ShutOut = now - in.shutOutSince
	}
	w.peers.Start(&pl.peers.all)
	pl.report.walks++
	return w
}

// End stops w, however far it has got. It may be called again, or on nil.
func (w *Walk) End() {
	if w != nil && w.pl != nil {
		w.peers.Stop()
		w.conns.Stop()
		w.pl.report.walks--
		w.pl = nil
	}
}

// NextPeer moves w to its next peer, or reports false if there is none. Inbound
// connections that have no peer yet come last, under an empty name.
func (w *Walk) NextPeer() (PeerView, bool) {
	pl, p := w.pl, w.peers.Next()
	if p == nil && !w.metUnidentified && pl.peers.unidentified.conns.Len() > 0 {
		p, w.metUnidentified = &pl.peers.unidentified, true
	}
	if p == nil {
		return PeerView{}, false
	}
	w.conns.Start(&p.conns)
	v := PeerView{
		Name: p.name, PeerStats: pl.waitsOf(p), Contact: p.source.contact,
		Max: p.limit(), Pinned: p.settings.Pinned, Dedicated: p.dedicated,
	}
	if v.Waiting > 0 {
		for _, part := range p.stages.parts() {
			v.WaitingByStage[pl.concrete(part.stage, p.class)] += part.waiters
		}
		v.WaitingByStage[pl.victims.lack()] += int32(p.adoptions.all.Len())
	}
	return v, true
}

// NextConn returns the next connection of the peer that w is at, or reports false
// if there is none. One that still waits for its slot has no Slots.
func (w *Walk) NextConn() (ConnView, bool) {
	c, now := w.conns.Next(), w.pl.clock.Now
	if c == nil {
		return ConnView{}, false
	}
	v := ConnView{
		Conn: c, ID: c.id, State: stateNames[c.state], Origin: originNames[c.origin], Punched: c.punched,
		Slots: c.Slots(), Uses: c.uses, Leases: int(c.leases), Parked: int(c.parked), Dedicated: c.peer.dedicated,
	}
	if c.try != nil {
		v.Age = now - c.try.began
	} else if c.maxLeases > 0 { // or else it is a try that has failed
		v.Age = now - c.readyAt
	}
	if l := c.oldestTracked(); l != nil {
		v.LeaseAge, v.Site, v.Leaked = now-l.since, l.Site, l.reported && !l.excused
	} else if c.leases > c.parked {
		v.LeaseAge = now - c.lastTaken()
	}
	return v, true
}
