package loop

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/berth/berth/loop/internal/address"
	"github.com/berth/berth/netpoll"
)

const (
	// maxParked is how long a Listener's connection may hold up the punches.
	maxParked = 100 * time.Millisecond
	// refusalsPerRound keeps a long queue from holding up the inbox.
	refusalsPerRound = 64
	// shunFor is how long a punch's other connections may still turn up.
	shunFor = 2 * time.Second
)

// punchPort is the punches' side of a port. Whose a connection is shows only once
// it has been accepted, so while there are punches they accept everything, in the
// slot that each has reserved for that.
type punchPort struct {
	punches []*punch
	// parked is for the Listener, and waits in a punch's slot for one of its own.
	parked   *polledFD
	parkedAt time.Duration
	shunned  map[netip.AddrPort]wonPunch
}

// A wonPunch is remembered for each of its addresses, until shunFor has passed.
type wonPunch struct {
	until time.Duration
	// local and remote are the ends of the socket that it kept.
	local, remote netpoll.Addr
}

func (r *reactor) joinPort(p *punch) (err error) {
	if p.port != nil {
		return nil
	}
	local := p.route.local
	if local.Addr().IsUnspecified() && slices.ContainsFunc(p.route.remotes, func(e address.Endpoint) bool { return e.IP.Is6() }) {
		local = netip.AddrPortFrom(netip.IPv6Unspecified(), local.Port())
	}
	if i := slices.IndexFunc(r.ports, func(pt *port) bool { return covers(pt.local.IP, local) }); i >= 0 {
		p.port = r.ports[i]
	} else if p.port, err = r.openPort(netpoll.Addr{IP: local}, true); err != nil {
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

func (r *reactor) leavePort(p *punch) {
	pt := p.port
	if pt == nil {
		return
	}
	pt.punches = slices.DeleteFunc(pt.punches, func(other *punch) bool { return other == p })
	if !pt.hasSpareSlot() {
		r.dropParked(pt)
	}
	r.acceptForPunches(pt)
	r.tidyPort(pt)
}

func (pt *port) hasSpareSlot() bool {
	return slices.ContainsFunc(pt.punches, func(p *punch) bool { return p.candidates[p.acceptPlace()] == nil })
}

func (r *reactor) dropParked(pt *port) {
	if pt.parked != nil {
		r.discard(*pt.parked)
		pt.parked = nil
	}
}

func (r *reactor) portRound(pt *port) {
	// The Listener has no slot. A punch's socket may be queued behind many more of
	// its connections, so those get no wait of their own.
	if pt.parked != nil && r.now-pt.parkedAt >= maxParked {
		for refused := 0; pt.parked != nil && refused < refusalsPerRound; refused++ {
			r.dropParked(pt)
			r.acceptForPunches(pt)
		}
	}
	pt.ready(r, netpoll.Event{})
}

// acceptForPunches accepts for the punches on pt. What it leaves waits for the next round.
func (r *reactor) acceptForPunches(pt *port) {
	for range acceptsPerTick {
		if pt.parked != nil || !pt.hasSpareSlot() {
			return
		}
		var e polledFD
		var err error
		if e.fd, e.local, e.remote, err = netpoll.Accept(pt.fd); err != nil {
			return
		}
		switch p, exact := pt.punchFrom(e.remote.IP); {
		case !exact && r.lostPunch(pt, e):
			r.discard(e)
		case p != nil && p.candidates[p.acceptPlace()] == nil:
			if r.addCandidate(p, p.acceptPlace(), e, netpoll.Readable) == nil {
				p.candidates[p.acceptPlace()].upAt = r.now
			}
		case p == nil && pt.listener != nil:
			pt.parked, pt.parkedAt = &e, r.now
		default:
			r.discard(e)
		}
	}
}

// punchFrom finds the punch that expects remote, or else one that expects its
// host: a NAT may have changed the port.
func (pt *port) punchFrom(remote netip.AddrPort) (found *punch, exact bool) {
	for _, p := range pt.punches {
		for _, e := range p.route.remotes {
			switch {
			case e.IP.WithZone("") != remote.Addr().WithZone(""):
			case e.Port == remote.Port():
				return p, true
			case found == nil, found.candidates[found.acceptPlace()] != nil:
				found = p
			}
		}
	}
	return found, false
}

// rejectLateSockets keeps the other connections of a punch that has just been won from
// being taken for inbound ones, or for another punch's. Even one address can have
// others: the other end may know several of this one's.
func (r *reactor) rejectLateSockets(winner *candidate) {
	pt := winner.punch.port
	if pt == nil {
		return
	}
	if pt.shunned == nil {
		pt.shunned = map[netip.AddrPort]wonPunch{}
	}
	maps.DeleteFunc(pt.shunned, func(_ netip.AddrPort, won wonPunch) bool { return won.until <= r.now })
	for _, e := range winner.punch.route.remotes {
		pt.shunned[e.SocketAddr().IP] = wonPunch{r.now + shunFor, winner.local, winner.remote}
	}
}

// lostPunch spares a connection between the winner's own ends, which must be new.
func (r *reactor) lostPunch(pt *port, e polledFD) bool {
	won := pt.shunned[e.remote.IP]
	return won.until > r.now && (e.local != won.local || e.remote != won.remote)
}
