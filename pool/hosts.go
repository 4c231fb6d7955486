package pool

import (
	"net/netip"
	"slices"
	"strings"
	"time"
)

const (
	// maxAnswers bounds the host names whose addresses are kept.
	maxAnswers = 1 << 14
	// maxAddrs is as many addresses as a try has bits for.
	maxAddrs = 64
)

// A hostKey is what one look-up asks.
type hostKey struct{ family, name string }

func (c *Contact) hostKey(e Endpoint) hostKey { return hostKey{c.Family, strings.ToLower(e.Host)} }

// hostNames is what the pool knows of host names, for all peers together.
type hostNames struct {
	answers lru[hostKey, answer]
	// questions holds the names that some peer waits for.
	questions map[hostKey]*question
}

type answer struct {
	ips []netip.Addr
	at  time.Duration
}

func (pl *Pool) keepAnswer(key hostKey, ips []netip.Addr) {
	if pl.cfg.DNSTTL > 0 {
		*pl.answers.getOrAdd(key, maxAnswers) = answer{slices.Clone(ips), pl.now}
	}
}

// freshAnswer returns key's answer if it is within dns_ttl, or nil.
func (pl *Pool) freshAnswer(key hostKey) *answer {
	a := pl.answers.get(key)
	if a != nil && pl.now-a.at > pl.cfg.DNSTTL {
		pl.answers.remove(key)
		return nil
	}
	return a
}

// forgetHosts has the names in c, which may be nil, looked up again.
func (pl *Pool) forgetHosts(c *Contact) {
	if c == nil || c.Endpoints == nil {
		return
	}
	for _, e := range *c.Endpoints {
		pl.answers.remove(c.hostKey(e))
	}
}

// doubtAnswer follows the failure of one of c's addresses. If that was the last of
// its host name's to fail, the name may have moved.
func (pl *Pool) doubtAnswer(c *Conn, addr int) {
	contact := c.contact
	failed := contact.addrAt(addr).Endpoint
	if failed.Host == "" {
		return
	}
	for other, e := range *contact.Endpoints {
		if other != addr && e.Host == failed.Host && !pl.isDemoted(contact.addrAt(other)) {
			return
		}
	}
	if c.peer.dialable == contact {
		c.peer.lookedUpAt = -never / 2
	}
	// Of many tries that fail together, only the first causes a look-up.
	key := contact.hostKey(failed)
	if a := pl.answers.get(key); a != nil && a.at <= c.try.started && slices.Contains(a.ips, failed.IP) {
		pl.answers.remove(key)
	}
}
