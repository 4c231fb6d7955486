package ports

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/berth/berth/netpoll"
)

const (
	// maxParked is how long a Listener's connection may hold up the punches.
	maxParked = 100 * time.Millisecond
	// These keep a long queue from holding up the reactor's inbox.
	acceptsAtOnce, refusalsPerRound = 16, 64
	// rejectLateFor is how long a punch's other connections may still turn up.
	rejectLateFor = 2 * time.Second
)

// sharing is the punches' side of a port. Whose a connection is shows only once it
// has been accepted, so while there are punches they accept everything, in a slot
// of theirs.
type sharing struct {
	punches []*Punch
	// parked is for the Listener, and waits in a punch's slot for one of its own.
	parked   *Socket
	parkedAt time.Duration
	won      map[netip.AddrPort]wonPunch
}

// A wonPunch is remembered for each of its addresses, for rejectLateFor.
type wonPunch struct {
	until time.Duration
	// local and remote are the ends of the socket that it kept.
	local, remote netpoll.Addr
}

func (p *Punch) joinPort() (err error) {
	if p.port != nil {
		return nil
	}
	local := p.Local
	if local.Addr().IsUnspecified() && slices.ContainsFunc(p.Remotes, func(a netip.AddrPort) bool { return a.Addr().Is6() }) {
		local = netip.AddrPortFrom(netip.IPv6Unspecified(), local.Port())
	}
	if i := slices.IndexFunc(p.set.ports, func(pt *port) bool { return covers(pt.Local.IP, local) }); i >= 0 {
		p.port = p.set.ports[i]
	} else if p.port, err = p.set.open(netpoll.Addr{IP: local}, true); err != nil {
		return err
	}
	p.port.punches = append(p.port.punches, p)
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
	if !pt.hasSpareSlot() {
		pt.dropParked()
	}
	pt.acceptForPunches()
	pt.tidy()
}

func (pt *port) hasSpareSlot() bool { return slices.ContainsFunc(pt.punches, (*Punch).canAccept) }

func (pt *port) dropParked() {
	if pt.parked != nil {
		pt.host.Discard(*pt.parked)
		pt.parked = nil
	}
}

func (pt *port) round() {
	// The Listener has no slot. A punch's socket may be queued behind many more of
	// its connections, so those get no wait of their own.
	if pt.parked != nil && pt.host.Now()-pt.parkedAt >= maxParked {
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
		if pt.parked != nil || !pt.hasSpareSlot() {
			return
		}
		conn, err := pt.host.Accept(pt.FD)
		if err != nil {
			return
		}
		switch p, exact := pt.punchFrom(conn.Remote.IP); {
		case !exact && pt.isLate(conn):
			pt.host.Discard(conn)
		case p != nil && p.canAccept():
			p.take(conn)
		case p == nil && pt.listener != nil:
			pt.parked, pt.parkedAt = &conn, pt.host.Now()
		default:
			pt.host.Discard(conn)
		}
	}
}

// punchFrom finds the punch that expects remote, or else one that expects its
// host: a NAT may have changed the port.
func (pt *port) punchFrom(remote netip.AddrPort) (found *Punch, exact bool) {
	for _, p := range pt.punches {
		for _, a := range p.Remotes {
			switch {
			case a.Addr().WithZone("") != remote.Addr().WithZone(""):
			case a.Port() == remote.Port():
				return p, true
			case found == nil, !found.canAccept():
				found = p
			}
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
	for _, a := range remotes {
		pt.won[a] = wonPunch{now + rejectLateFor, winner.Local, winner.Remote}
	}
}

// isLate spares a connection between the winner's own ends, which must be new.
func (pt *port) isLate(conn Socket) bool {
	won := pt.won[conn.Remote.IP]
	return won.until > pt.host.Now() && (conn.Local != won.local || conn.Remote != won.remote)
}
