package loop

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth/berth/loop/internal/address"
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
	contact *Contact
	source  routeSource
	local   netip.AddrPort
	// combination is set once a caller's route has been combined with a configured one.
	combination *combination
}

// parse checks a contact that is to be dialled.
func (c *Contact) parse() (remotes []address.Endpoint, local netip.AddrPort, err error) {
	if c.Kind != Direct && c.Kind != HolePunched {
		return nil, local, fmt.Errorf("the contact's Kind is %d; use Direct or HolePunched", c.Kind)
	}
	if c.Dial != nil {
		return nil, local, nil
	}
	return address.Parse(address.Spec{Network: c.Network, Addrs: c.Addrs, LocalAddr: c.LocalAddr, Punched: c.Kind == HolePunched})
}

func newRoute(c Contact, source routeSource) (*pool.Contact, error) {
	remotes, local, err := c.parse()
	if err != nil {
		return nil, err
	}
	c.Addrs = slices.Clone(c.Addrs)
	if c.Dial != nil {
		// To the pool this is one direct address, whatever Dial does to reach it.
		return &pool.Contact{Key: fmt.Sprint("Dial", c.Addrs), Addrs: 1, Data: &route{contact: &c, source: source}}, nil
	}
	endpoints := make([]pool.Endpoint, len(remotes))
	for i, remote := range remotes {
		endpoints[i] = pool.Endpoint(remote)
	}
	pooled := &pool.Contact{
		Key:       c.key(local),
		Punched:   c.Kind == HolePunched,
		Datagram:  strings.HasPrefix(c.Network, "udp"),
		Endpoints: &endpoints,
		Family:    lookupFamily(c.Network, local.Addr()),
		Data:      &route{contact: &c, source: source, local: local},
	}
	if !slices.ContainsFunc(remotes, func(e address.Endpoint) bool { return e.Host != "" }) {
		pooled.Addrs = len(remotes)
	}
	return pooled, nil
}

// key is equal for contacts that lead to the same place. It avoids fmt, for which a
// Resolver's goroutine would have to grow its stack.
func (c *Contact) key(local netip.AddrPort) string {
	key := append(make([]byte, 0, 64), cmp.Or(c.Network, "tcp")...)
	key = local.AppendTo(append(key, ' ', '0'+byte(c.Kind), ' '))
	for _, addr := range c.Addrs {
		key = append(append(key, ' '), addr...)
	}
	return string(key)
}

func routeOf(c *pool.Contact) *route { return c.Data.(*route) }

// remoteOf returns an address of a contact whose names have been looked up.
func remoteOf(c *pool.Contact, addr int) netpoll.Addr {
	return address.Endpoint((*c.Endpoints)[addr]).SocketAddr()
}

// lookupFamily returns the network to look names up in.
func lookupFamily(network string, local netip.Addr) string {
	bound := local.IsValid() && !local.IsUnspecified()
	switch {
	case strings.HasSuffix(network, "4"), bound && local.Is4():
		return "ip4"
	case strings.HasSuffix(network, "6"), bound:
		return "ip6"
	}
	return "ip"
}
