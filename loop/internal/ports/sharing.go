package ports

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/berth/berth/netpoll"
)

const (
	// maxParked is how long a Listener's connection may hold up the punches.
	maxParked = 100 * time.Millisecond
	// maxHeldUp is how long punches with no slot to accept in may hold up the Listener.
	// What waits may be their own, and within that time they have usually chosen.
	maxHeldUp = time.Second
	// These keep a long queue from holding up the reactor's inbox.
	acceptsAtOnce, refusalsPerRound = 16, 64
	// rejectLateFor is how long a punch's other connections may still turn up, once
	// the Server end has stopped waiting for them.
	rejectLateFor = 2 * time.Second
)

// sharing is the punches' side of a port. Whose a connection is shows only once it
// has been accepted, so while there are punches they accept everything, in a slot
// of theirs.
type sharing struct {
	punches []*Punch
	parked  *parked
	won     map[netip.AddrPort]wonPunch
	// heldUpUntil is set while a connection waits that no punch has a slot to accept in.
	heldUpUntil time.Duration
}

// A parked connection is the Listener's, and waits in a punch's slot for one of its own.
type parked struct {
	Socket
	lender *Punch
	since  time.Duration
}

// A wonPunch is remembered for a while, under each of its addresses.
type wonPunch struct {
	until time.Duration
	// local and remote are the ends of the socket that it kept.
	local, remote netpoll.Addr
}

// joinPort has the punch listen, if that leaves it a slot to accept in.
func (p *Punch) joinPort() (err error) {
	local := p.Local
	if local.Addr().IsUnspecified() && slices.ContainsFunc(p.Remotes, func(a netip.AddrPort) bool { return a.Addr().Is6() }) {
		local = netip.AddrPortFrom(netip.IPv6Unspecified(), local.Port())
	}
	var pt *port
	if i := slices.IndexFunc(p.set.ports, func(pt *port) bool { return covers(pt.Local.IP, local) }); i >= 0 {
		pt = p.set.ports[i]
	}
	if free := pt != nil && pt.listener != nil; !free && (p.try.Slots() < 2 || !p.makeRoom()) {
		return nil
	}
	if pt == nil {
		if pt, err = p.set.open(netpoll.Addr{IP: local}, true); err != nil {
			return err
		}
	}
	p.port, pt.punches = pt, append(pt.punches, p)
	return nil
}

// covers reports whether a second listener on local would only take connections
// away from the one that is bound.
func covers(bound, local netip.AddrPort) bool {
	a, b := bound.Addr(), local.Addr()
	return bound.Port() == local.Port() &&
		(a == b || a == netip.IPv6Unspecified() || a.Is4() == b.Is4() && (a.IsUnspecified() || b.IsUnspecified()))
}

func (p *Punch) leavePort() {
	pt := p.port
	if pt == nil {
		return
	}
	p.port, pt.punches = nil, without(pt.punches, p)
	if pt.parked != nil && pt.parked.lender == p {
		if pt.parked.lender = pt.spareSlot(); pt.parked.lender == nil {
			pt.dropParked()
		}
	}
	pt.acceptForPunches()
	pt.tidy()
}

// spareSlot returns a punch that has a slot with no socket, or nil.
func (pt *port) spareSlot() *Punch {
	if i := slices.IndexFunc(pt.punches, func(p *Punch) bool { return p.room() > 0 }); i >= 0 {
		return pt.punches[i]
	}
	return nil
}

// slotToAcceptIn is spareSlot, but a connection that waits comes before a dial that
// has had no answer.
func (pt *port) slotToAcceptIn() *Punch {
	if p := pt.spareSlot(); p != nil || len(pt.punches) == 0 || !pt.host.Pending(pt.FD) {
		return p
	}
	if i := slices.IndexFunc(pt.punches, (*Punch).makeRoom); i >= 0 {
		return pt.punches[i]
	}
	return nil
}

func (pt *port) dropParked() {
	if pt.parked != nil {
		pt.host.Discard(pt.parked.Socket)
		pt.parked = nil
	}
}

func (pt *port) round() {
	// The Listener has no slot. A punch's socket may be queued behind many more of
	// its connections, so those get no wait of their own.
	if pt.parked != nil && pt.host.Now()-pt.parked.since >= maxParked {
		for refused := 0; pt.parked != nil && refused < refusalsPerRound; refused++ {
			pt.dropParked()
			pt.acceptForPunches()
		}
	}
	pt.ready()
}

// acceptForPunches gives each connection to the punch that expects it. What it
// leaves waits for the next round.
func (pt *port) acceptForPunches() {
	for range acceptsAtOnce {
		if pt.parked != nil {
			return
		}
		lender := pt.slotToAcceptIn()
		if lender == nil && len(pt.punches) > 0 && pt.host.Pending(pt.FD) {
			pt.heldUpUntil = cmp.Or(pt.heldUpUntil, pt.host.Now()+maxHeldUp)
			return
		}
		if pt.heldUpUntil = 0; lender == nil {
			return
		}
		conn, err := pt.host.Accept(pt.FD)
		switch {
		case err != nil:
			return
		case pt.route(conn):
		case pt.listener != nil:
			pt.parked = &parked{conn, lender, pt.host.Now()}
		default:
			pt.host.Discard(conn)
		}
	}
}

// leftToPunches reports whether the Listener must not accept for itself.
func (pt *port) leftToPunches() bool {
	return len(pt.punches) > 0 && (pt.heldUpUntil == 0 || pt.host.Now() < pt.heldUpUntil)
}

// route reports whether conn belongs to a punch, running or won, and deals with it if so.
func (pt *port) route(conn Socket) bool {
	switch p, exact := pt.punchFrom(conn.Remote.IP); {
	case !exact && pt.isLate(conn):
		pt.host.Discard(conn)
	case p != nil:
		p.take(conn)
	default:
		return false
	}
	return true
}

// punchFrom finds the punch that expects remote, or else one that expects its
// host and, if possible, has no connection yet.
func (pt *port) punchFrom(remote netip.AddrPort) (found *Punch, exact bool) {
	for _, p := range pt.punches {
		switch host, exact := p.expects(remote); {
		case exact:
			return p, true
		case host && (found == nil || found.hasConnection()):
			found = p
		}
	}
	return found, false
}

// rejectLateSockets keeps the other connections of a punch that has just been won
// from being taken for inbound ones, or for another punch's. Even one address can
// have others: the other end may know several of this one's.
func (pt *port) rejectLateSockets(remotes []netip.AddrPort, winner Socket) {
	if pt.won == nil {
		pt.won = map[netip.AddrPort]wonPunch{}
	}
	now := pt.host.Now()
	maps.DeleteFunc(pt.won, func(_ netip.AddrPort, won wonPunch) bool { return won.until <= now })
	until := now + contestedTrips*roundTrip(pt.host, winner) + rejectLateFor
	for _, a := range remotes {
		pt.won[a] = wonPunch{until, winner.Local, winner.Remote}
	}
}

// isLate spares a connection between the winner's own ends, which must be new.
func (pt *port) isLate(conn Socket) bool {
	won := pt.won[conn.Remote.IP]
	return won.until > pt.host.Now() && (conn.Local != won.local || conn.Remote != won.remote)
}
