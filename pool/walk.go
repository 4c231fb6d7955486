package pool

import (
	"slices"
	"time"
)

// A Walk lists peers and their connections one at a time, with any inputs in
// between. It meets once each that was there from its start to its end, and may
// miss the others. Dedicated peers come first, and may share a name.
type Walk struct {
	peers cursor[peer]
	conns cursor[Conn]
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

// StartWalk begins a walk. End it with [Pool.EndWalk].
func (pl *Pool) StartWalk() *Walk {
	w := &Walk{peers: pl.allPeers.cursor()}
	pl.walks = append(pl.walks, w)
	return w
}

// EndWalk forgets w, however far it has got.
func (pl *Pool) EndWalk(w *Walk) {
	pl.walks = slices.DeleteFunc(pl.walks, func(other *Walk) bool { return other == w })
}

// NextPeer moves w to its next peer, or reports false if there is none. Inbound
// connections that have no peer yet come last, under an empty name.
func (pl *Pool) NextPeer(w *Walk) (PeerView, bool) {
	p := w.peers.take()
	if p == nil && !w.metUnidentified && pl.unidentified.conns.len > 0 {
		p, w.metUnidentified = &pl.unidentified, true
	}
	if p == nil {
		return PeerView{}, false
	}
	w.conns = p.conns.cursor()
	v := PeerView{
		Name: p.name, PeerStats: pl.waitsOf(p), Contact: p.contact,
		Max: pl.limit(p), Pinned: p.settings.Pinned, Dedicated: p.dedicated,
	}
	if v.Waiting > 0 {
		v.WaitingByStage[pl.concrete(p.stage)] += p.behind
		v.WaitingByStage[StageHandshake] += p.inHandshake
		v.WaitingByStage[p.connectStage] += p.inConnect
		v.WaitingByStage[StageSlot] += p.inReserve
		v.WaitingByStage[pl.slotLack()] += int32(p.adoptions.len)
	}
	return v, true
}

// NextConn returns the next connection of the peer that w is at, or reports false
// if there is none. One that still waits for its slot has no Slots.
func (pl *Pool) NextConn(w *Walk) (ConnView, bool) {
	c := w.conns.take()
	if c == nil {
		return ConnView{}, false
	}
	v := ConnView{
		Conn: c, ID: c.id, State: stateNames[c.state], Origin: originNames[c.origin], Punched: c.punched,
		Slots: c.slots, Uses: c.uses, Leases: c.leases, Parked: int(c.parked), Dedicated: c.peer.dedicated,
	}
	if c.try != nil {
		v.Age = pl.now - c.try.began
	} else if c.maxLeases > 0 { // or else it is a try that has failed
		v.Age = pl.now - c.readyAt
	}
	if l := c.tracked.first(); l != nil {
		v.LeaseAge, v.Site, v.Leaked = pl.now-l.since, l.Site, l.reported
	} else if c.leases > int(c.parked) {
		v.LeaseAge = pl.now - c.lastTaken()
	}
	return v, true
}

// leavePeer must run before c leaves its peer's connections.
func (pl *Pool) leavePeer(c *Conn) {
	for _, w := range pl.walks {
		w.conns.skip(&c.inPeer)
	}
	c.inPeer.unlink()
}

// leavePool must run before p leaves the pool's peers.
func (pl *Pool) leavePool(p *peer) {
	for _, w := range pl.walks {
		w.peers.skip(&p.inAll)
	}
	p.inAll.unlink()
}

// A cursor is what is left to visit of a list. Nodes that join either end of the
// list later are not part of it.
type cursor[T any] struct{ next, last *node[T] }

func (l *list[T]) cursor() cursor[T] { return cursor[T]{l.head, l.tail} }

func (c *cursor[T]) take() *T {
	n := c.next
	if n != nil {
		c.skip(n)
	}
	return n.value()
}

// skip makes sure that neither end of c rests on n.
func (c *cursor[T]) skip(n *node[T]) {
	switch {
	case n == c.next && n == c.last:
		*c = cursor[T]{}
	case n == c.next:
		c.next = n.next
	case n == c.last:
		c.last = n.prev
	}
}
