// Package addrs decides in which order a contact's addresses are tried, and caches the
// addresses of host names.
package addrs

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/berth/berth/pool/internal/list"
)

const (
	// Max is how many addresses a contact may have: as many as a Race has bits for.
	Max = 64
	// MaxRemembered bounds the addresses, and the host names, of which anything is kept.
	MaxRemembered = 1 << 14
	// An address that failed stays at the back for at least MinDemotion. Each relapse
	// doubles that, up to maxRelapses times.
	MinDemotion = 30 * time.Second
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

// NeedsLookup reports whether e is a host name with no address yet.
func (e Endpoint) NeedsLookup() bool { return e.Host != "" && !e.IP.IsValid() }

// equals reports whether there is no reason to prefer e or other. A resolver puts the
// better family first, so the two families are not equal.
func (e Endpoint) equals(other Endpoint) bool {
	return e.Host != "" && e.Host == other.Host && e.Port == other.Port && e.IP.Is4() == other.IP.Is4()
}

// An Addr is an endpoint of the contact with a given key. It stays the same when the
// contact is looked up again, and for all peers that dial that contact.
type Addr struct {
	Contact  string
	Endpoint Endpoint
}

type standing struct {
	// lastTurn and lastFailure are values of Standings.events, or 0 for never.
	lastTurn, lastFailure uint64
	demotedUntil          time.Duration
	relapses              int
}

// Standings remembers how addresses have fared. Its zero value is empty.
type Standings struct {
	byAddr list.LRU[Addr, standing]
	// events orders what happens at the same time.
	events uint64
}

func (s *Standings) Len() int { return s.byAddr.Len() }

var onlyAddress = []uint8{0}

// Order returns the indexes of a contact's endpoints, best first. That is their own order,
// except that equal ones take turns and failed ones come last. Those that are ruled out
// are left out, unless nothing else is left.
func (s *Standings) Order(contact string, endpoints []Endpoint, ruledOut []Addr, now time.Duration) []uint8 {
	if len(endpoints) == 1 {
		return onlyAddress
	}
	standings := make([]standing, len(endpoints))
	var sound, failed, hopeless []uint8
	for i, e := range endpoints {
		if known := s.byAddr.Get(Addr{contact, e}); known != nil {
			standings[i] = *known
		}
		switch {
		case slices.Contains(ruledOut, Addr{contact, e}):
			hopeless = append(hopeless, uint8(i))
		case standings[i].demotedUntil > now:
			failed = append(failed, uint8(i))
		default:
			sound = append(sound, uint8(i))
		}
	}
	// Equal addresses trade places among themselves, so the families still alternate.
	for i := range sound {
		for j := i + 1; j < len(sound); j++ {
			if a, b := sound[i], sound[j]; standings[b].lastTurn < standings[a].lastTurn && endpoints[b].equals(endpoints[a]) {
				sound[i], sound[j] = b, a
			}
		}
	}
	slices.SortFunc(failed, func(a, b uint8) int { return cmp.Compare(standings[a].lastFailure, standings[b].lastFailure) })
	if len(hopeless) == len(endpoints) {
		return hopeless
	}
	return append(sound, failed...)
}

// Dialled gives the next turn to the other addresses of a's host name.
func (s *Standings) Dialled(a Addr) {
	if a.Endpoint.Host != "" {
		s.events++
		s.byAddr.GetOrAdd(a, MaxRemembered).lastTurn = s.events
	}
}

// Demote sends a to the back for about d. That wears off, so that an address which
// has recovered gets its place and its share again.
func (s *Standings) Demote(a Addr, now, d time.Duration) {
	st := s.byAddr.GetOrAdd(a, MaxRemembered)
	if st.lastFailure != 0 && st.demotedUntil <= now {
		st.relapses = min(st.relapses+1, maxRelapses)
	}
	s.events++
	st.lastFailure, st.demotedUntil = s.events, now+min(max(d, MinDemotion), time.Hour)<<st.relapses
}

func (s *Standings) Demoted(a Addr, now time.Duration) bool {
	st := s.byAddr.Get(a)
	return st != nil && st.demotedUntil > now
}

// Succeeded forgets a's failures.
func (s *Standings) Succeeded(a Addr) {
	if st := s.byAddr.Get(a); st != nil {
		*st = standing{lastTurn: st.lastTurn}
	}
}
