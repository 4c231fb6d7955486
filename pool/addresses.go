package pool

import (
	"cmp"
	"math/bits"
	"net/netip"
	"slices"
	"time"
)

const (
	// maxStandings bounds the addresses that the pool remembers anything about.
	maxStandings = 1 << 14
	// An address that failed stays at the back for minDemotion, or connect_timeout if
	// that is longer. Each relapse doubles the time, up to maxRelapses times.
	minDemotion = 30 * time.Second
	maxRelapses = 4
)

// An Endpoint is one of a contact's addresses. A Host with no IP has still to be
// looked up, and one with an IP is among the answers for that name.
type Endpoint struct {
	Host string
	IP   netip.Addr
	Port uint16
	Path string
}

// equals reports whether there is no reason to prefer e or other. A resolver
// puts the better family first, so the two families are not equal.
func (e Endpoint) equals(other Endpoint) bool {
	return e.Host != "" && e.Host == other.Host && e.Port == other.Port && e.IP.Is4() == other.IP.Is4()
}

// A contactAddr is an address of one contact. It stays the same when the contact is
// resolved or looked up again, and for all who dial that contact.
type contactAddr struct {
	contactKey string
	Endpoint
}

func (c *Contact) addrAt(addr int) contactAddr {
	if c.Endpoints == nil {
		return contactAddr{c.Key, Endpoint{Port: uint16(addr)}}
	}
	return contactAddr{c.Key, (*c.Endpoints)[addr]}
}

// A standing is what the pool remembers of a contactAddr.
type standing struct {
	// lastTurn and lastFailure are values of standings.clock, or 0 for never.
	lastTurn, lastFailure uint64
	demotedUntil          time.Duration
	relapses              int
}

// standings orders the addresses of contacts that have several.
type standings struct {
	byAddr lru[contactAddr, standing]
	// clock orders events that share a time.
	clock uint64
}

func (s *standings) stamp() uint64 {
	s.clock++
	return s.clock
}

// onlyAddress is the order of a contact that leaves no choice.
var onlyAddress = []uint8{0}

// orderAddresses returns the order in which c is to try its contact's addresses:
// the contact's own, except that equal ones take turns and failed ones come last.
func (pl *Pool) orderAddresses(c *Conn) []uint8 {
	contact, p := c.contact, c.peer
	if contact.Addrs == 1 {
		return onlyAddress
	}
	if oldest := p.dials.first(); oldest.try.stalled {
		pl.demotePending(oldest)
	}
	type candidate struct {
		addr uint8
		contactAddr
		standing
	}
	var sound, failed, ruledOut []candidate
	for addr := range contact.Addrs {
		a := candidate{addr: uint8(addr), contactAddr: contact.addrAt(addr)}
		if s := pl.standings.byAddr.get(a.contactAddr); s != nil {
			a.standing = *s
		}
		switch {
		case slices.Contains(p.ruledOut, a.contactAddr):
			ruledOut = append(ruledOut, a)
		case a.demotedUntil > pl.now:
			failed = append(failed, a)
		default:
			sound = append(sound, a)
		}
	}
	// Equal addresses trade places among themselves, so the families still alternate.
	for i := range sound {
		for j := i + 1; j < len(sound); j++ {
			if sound[j].lastTurn < sound[i].lastTurn && sound[j].equals(sound[i].Endpoint) {
				sound[i], sound[j] = sound[j], sound[i]
			}
		}
	}
	slices.SortFunc(failed, func(a, b candidate) int { return cmp.Compare(a.lastFailure, b.lastFailure) })
	chosen := append(sound, failed...)
	if len(chosen) == 0 {
		chosen = ruledOut
	}
	order := make([]uint8, len(chosen))
	for i, a := range chosen {
		order[i] = a.addr
	}
	return order
}

// noteTurn records that an address is being dialled.
func (pl *Pool) noteTurn(c *Contact, addr int) {
	if c.Addrs == 1 {
		return
	}
	if at := c.addrAt(addr); at.Host != "" {
		pl.standings.byAddr.getOrAdd(at, maxStandings).lastTurn = pl.standings.stamp()
	}
}

// blame records that one of c's addresses has failed.
func (pl *Pool) blame(c *Conn, addr int) {
	if c.contact.Addrs > 1 {
		pl.demote(c.contact.addrAt(addr))
	}
	pl.doubtAnswer(c, addr)
}

func (pl *Pool) isDemoted(at contactAddr) bool {
	s := pl.standings.byAddr.get(at)
	return s != nil && s.demotedUntil > pl.now
}

// demote sends an address to the back. That wears off, so that a recovered address
// gets its place and its share again.
func (pl *Pool) demote(at contactAddr) {
	s := pl.standings.byAddr.getOrAdd(at, maxStandings)
	if s.lastFailure != 0 && s.demotedUntil <= pl.now {
		s.relapses = min(s.relapses+1, maxRelapses)
	}
	s.lastFailure = pl.standings.stamp()
	s.demotedUntil = pl.now + min(max(pl.cfg.ConnectTimeout, minDemotion), time.Hour)<<s.relapses
}

// demotePending blames the addresses that have kept c's try from succeeding: those
// that are silent after their head start, or the one with which it shakes hands.
func (pl *Pool) demotePending(c *Conn) {
	t := c.try
	if c.state == stateHandshaking && bits.OnesCount64(t.pending) > 1 {
		return // the driver did not say which of them connected
	}
	for i, addr := range t.order[:t.tried] {
		justStarted := c.state == stateConnecting && i > 0 && i == t.tried-1 && pl.now-t.lastStart < raceDelay
		if t.isPending(int(addr)) && !justStarted {
			pl.blame(c, int(addr))
		}
	}
}

// clearDemotion clears the record of the address at which t has succeeded.
func (pl *Pool) clearDemotion(c *Contact, t *try) {
	if c.Addrs == 1 || bits.OnesCount64(t.pending) != 1 {
		return
	}
	if s := pl.standings.byAddr.get(c.addrAt(bits.TrailingZeros64(t.pending))); s != nil {
		*s = standing{lastTurn: s.lastTurn}
	}
}
