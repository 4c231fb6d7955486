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
	// maxHeld is how long a Listener's connection may hold up the punches.
	maxHeld = 100 * time.Millisecond
	// maxHeldUp is how long punches with no slot to accept in may hold up the Listener.
	// What waits may be their own, and within that time they have usually chosen.
	maxHeldUp = time.Second
	// These keep a long queue from holding up the reactor's inbox.
	acceptsAtOnce, refusalsPerRound = 16, 64
	// rejectLateFor is how long a punch's other connections may still turn up, once
	// the Server end has stopped waiting for them.
	rejectLateFor = 2 * time.Second
)

// sharing is the punches' side of a port. Only after accepting a connection can one tell
// whether it is a punch's or the Listener's. So while there are punches they accept
// every connection, each time in one of their own slots.
type sharing struct {
	punches []*Punch
	held    *heldConn
	won     map[netip.AddrPort]wonPunch
	// heldUpUntil is set while a connection waits that no punch has a slot to accept in.
	heldUpUntil time.Duration
}

// A heldConn is the Listener's, and waits in a punch's slot for one of its own.
type heldConn struct {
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
	if pt.held != nil && pt.held.lender == p {
		if pt.held.lender = pt.spareSlot(); pt.held.lender == nil {
			pt.dropHeld()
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

func (pt *port) dropHeld() {
	if pt.held != nil {
		pt.host.Discard(pt.held.Socket)
		pt.held = nil
	}
}

func (pt *port) round() {
	// The Listener has found no slot in time. A punch's socket may be queued behind many
	// more of the Listener's connections, so those are refused at once.
	if pt.held != nil && pt.host.Now()-pt.held.since >= maxHeld {
		for refused := 0; pt.held != nil && refused < refusalsPerRound; refused++ {
			pt.dropHeld()
			pt.acceptForPunches()
		}
	}
	pt.ready()
}

// acceptForPunches gives each connection to the punch that expects it. What it
// leaves waits for the next round.
func (pt *port) acceptForPunches() {
	for range acceptsAtOnce {
		if pt.held != nil {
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
			pt.held = &heldConn{conn, lender, pt.host.Now()}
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

// isLate reports whether conn is left over from a punch that has been won. One between
// the winner's own two ends cannot be.
func (pt *port) isLate(conn Socket) bool {
	won := pt.won[conn.Remote.IP]
	return won.until > pt.host.Now() && (conn.Local != won.local || conn.Remote != won.remote)
}
