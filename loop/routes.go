package loop

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth/berth/netpoll"
	"github.com/berth/berth/pool"
)

type routeSource uint8

const (
	routeSupplied routeSource = iota
	routeConfigured
	// routeBare is for DialContext, which has no handshake.
	routeBare
)

// A route is a parsed contact: the Data of a pool.Contact.
type route struct {
	// contact is shared with the routes that look-ups make from this one.
	contact *Contact
	source  routeSource
	remotes []endpoint
	local   netip.AddrPort
}

func newRoute(c Contact, source routeSource) (*pool.Contact, error) {
	remotes, local, err := parseContact(c)
	if err != nil {
		return nil, err
	}
	c.Addrs = slices.Clone(c.Addrs)
	pooled := &pool.Contact{
		Key:      fmt.Sprint(c.Network, c.Kind, local, c.Addrs),
		Punched:  c.Kind == HolePunched,
		Datagram: strings.HasPrefix(c.Network, "udp"),
		Data:     &route{contact: &c, source: source, remotes: remotes, local: local},
	}
	if !slices.ContainsFunc(remotes, func(e endpoint) bool { return e.host != "" }) {
		pooled.Addrs = len(remotes)
	}
	return pooled, nil
}

func routeOf(c *pool.Contact) *route { return c.Data.(*route) }

// routeFor returns the route that the pool holds for peer if c says the same,
// which saves parsing and keeps the addresses that were looked up.
func (r *reactor) routeFor(peer string, c *Contact) (*pool.Contact, error) {
	if held := r.pool.ContactOf(peer); held != nil {
		if rt := routeOf(held); rt.source == routeSupplied && sameWay(rt.contact, c) {
			rt.contact.Handshake = c.Handshake
			return held, nil
		}
	}
	return newRoute(*c, routeSupplied)
}

func sameWay(a, b *Contact) bool {
	return a.Kind == b.Kind && a.Network == b.Network && a.LocalAddr == b.LocalAddr && a.Server == b.Server &&
		slices.Equal(a.Addrs, b.Addrs)
}

func (e endpoint) socketAddr() netpoll.Addr {
	if e.path != "" {
		return netpoll.Addr{Path: e.path}
	}
	return netpoll.Addr{IP: netip.AddrPortFrom(e.ip, e.port)}
}
