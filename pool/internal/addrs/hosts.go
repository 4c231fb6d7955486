package addrs

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/pool/internal/list"
)

// A Host is what one look-up asks.
type Host struct {
	Family uint8
	Name   string
}

// HostOf ignores the case of the name, as DNS does.
func HostOf(family uint8, name string) Host { return Host{family, strings.ToLower(name)} }

// Hosts caches the answers of look-ups, for all peers together. Its zero value is empty.
type Hosts struct{ answers list.LRU[Host, answer] }

type answer struct {
	ips []netip.Addr
	at  time.Duration
}

func (h *Hosts) Len() int { return h.answers.Len() }

func (h *Hosts) Keep(host Host, ips []netip.Addr, now time.Duration) {
	*h.answers.GetOrAdd(host, MaxRemembered) = answer{slices.Clone(ips), now}
}

// Fresh returns host's addresses and their age, or nil if it has none within ttl.
func (h *Hosts) Fresh(host Host, now, ttl time.Duration) (ips []netip.Addr, age time.Duration) {
	a := h.answers.Get(host)
	if a == nil || now-a.at > ttl {
		h.Forget(host)
		return nil, 0
	}
	return a.ips, now - a.at
}

func (h *Hosts) Forget(host Host) { h.answers.Remove(host) }

// Doubt forgets host's answer, if that is what gave ip to a try which started at the given
// time and has failed. Of many tries that fail together, only the first so causes a look-up.
func (h *Hosts) Doubt(host Host, ip netip.Addr, started time.Duration) {
	if a := h.answers.Get(host); a != nil && a.at <= started && slices.Contains(a.ips, ip) {
		h.Forget(host)
	}
}
