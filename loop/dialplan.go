package loop

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth/berth/loop/internal/address"
	"github.com/berth/berth/loop/internal/methodvalue"
	"github.com/berth/berth/netpoll"
	"github.com/berth/berth/pool"
)

type planSource uint8

const (
	planSupplied planSource = iota
	planConfigured
	// planBare is for DialContext, to which the loop's handshake does not apply.
	planBare
)

// A dialPlan is a parsed contact: the Data of a pool.Contact.
type dialPlan struct {
	contact *Contact
	source  planSource
	local   netip.AddrPort
	// combination is set once a caller's plan has been combined with a configured one.
	combination *combination
	// inner is set for a DialContext that a Contact.Dial makes.
	inner *innerSocket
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

func newPlan(c Contact, source planSource) (*pool.Contact, error) {
	remotes, local, err := c.parse()
	if err = cmp.Or(err, checkClassName(c.Class)); err != nil {
		return nil, err
	}
	c.Addrs = slices.Clone(c.Addrs)
	if c.Dial != nil {
		// To the pool this is one direct address, whatever Dial does to reach it.
		return &pool.Contact{Key: fmt.Sprint("Dial", c.Addrs), Hooks: c.hooks(), Class: c.Class, Endpoints: make([]pool.Endpoint, 1), Data: &dialPlan{contact: &c, source: source}}, nil
	}
	endpoints := make([]pool.Endpoint, len(remotes))
	for i, remote := range remotes {
		endpoints[i] = pool.Endpoint(remote)
	}
	return &pool.Contact{
		Key:       c.key(local),
		Hooks:     c.hooks(),
		Punched:   c.Kind == HolePunched,
		Datagram:  strings.HasPrefix(c.Network, "udp"),
		Endpoints: endpoints,
		Class:     c.Class,
		Family:    lookupFamily(c.Network, local.Addr()),
		Data:      &dialPlan{contact: &c, source: source, local: local},
	}, nil
}

func (c *Contact) hooks() (hooks pool.Hooks) {
	if c.Handshake != nil {
		hooks |= pool.HookHandshake
	}
	if c.Dial != nil {
		hooks |= pool.HookDial
	}
	return hooks
}

// handshakeOf returns the Handshake that a try has from its contact or its peer, or nil.
func handshakeOf(c *pool.Conn) Handshake {
	if from := c.HandshakeFrom(); from != nil {
		return planOf(from).contact.Handshake
	}
	return nil
}

// key is equal for contacts that lead to the same place. It avoids fmt, for which a
// Resolver's goroutine would have to grow its stack.
func (c *Contact) key(local netip.AddrPort) string {
	network := cmp.Or(c.Network, "tcp")
	if network == "tcp" && c.Kind == Direct && !local.IsValid() && len(c.Addrs) == 1 {
		return c.Addrs[0] // the usual contact needs no key of its own
	}
	key := append(make([]byte, 0, 64), network...)
	key = local.AppendTo(append(key, ' ', '0'+byte(c.Kind), ' '))
	for _, addr := range c.Addrs {
		key = append(append(key, ' '), addr...)
	}
	return string(key)
}

func planOf(c *pool.Contact) *dialPlan { return c.Data.(*dialPlan) }

// remoteOf returns an address of a contact whose names have been looked up.
func remoteOf(c *pool.Contact, addr int) netpoll.Addr {
	return address.Endpoint(c.Endpoints[addr]).SocketAddr()
}

// lookupFamily returns the IP version to look names up in, or 0 for both.
func lookupFamily(network string, local netip.Addr) uint8 {
	bound := local.IsValid() && !local.IsUnspecified()
	switch {
	case strings.HasSuffix(network, "4"), bound && local.Is4():
		return 4
	case strings.HasSuffix(network, "6"), bound:
		return 6
	}
	return 0
}

// maxLeaders bounds a contact's Follows and Groups together, since each checkout looks at all.
const maxLeaders = 8

func (c *Contact) hasTerms() bool { return len(c.Follows) > 0 || len(c.Groups) > 0 || c.Max != 0 }

func (c *Contact) checkTerms() error {
	if c.Max < 0 {
		return fmt.Errorf("the contact's Max is %d; use 0 or more", c.Max)
	}
	if n := len(c.Follows) + len(c.Groups); n > maxLeaders {
		return fmt.Errorf("the contact's Follows and Groups have %d names; the limit is %d", n, maxLeaders)
	}
	for _, name := range slices.Concat(c.Follows, c.Groups) {
		if err := checkPeerName(name); err != nil {
			return fmt.Errorf("the contact's Follows or Groups: %w", err)
		}
	}
	return nil
}

// sameWay compares all of two contacts but what their functions do.
func sameWay(a, b *Contact) bool {
	return a.Kind == b.Kind && a.Network == b.Network && a.LocalAddr == b.LocalAddr && a.Server == b.Server && a.Class == b.Class && a.Max == b.Max &&
		a.hooks() == b.hooks() && slices.Equal(a.Addrs, b.Addrs) && slices.Equal(a.Follows, b.Follows) && slices.Equal(a.Groups, b.Groups)
}

func sameFunctions(a, b *Contact) bool {
	return methodvalue.Same(a.Handshake, b.Handshake) && methodvalue.Same(a.Dial, b.Dial)
}

// identical reports whether c says nothing that held, which may be nil, does not.
func identical(held, c *Contact) bool {
	return held != nil && sameFunctions(held, c) && sameWay(held, c)
}

// newCallersPlan is newPlan for the contact of a checkout, which alone may have terms.
func newCallersPlan(c Contact) (*pool.Contact, error) {
	if err := c.checkTerms(); err != nil {
		return nil, err
	}
	c.Follows, c.Groups = slices.Clone(c.Follows), slices.Clone(c.Groups)
	pooled, err := newPlan(c, planSupplied)
	if err == nil && c.hasTerms() {
		pooled.Terms = &pool.Terms{Follows: c.Follows, Groups: c.Groups, Max: c.Max, Combine: planOf(pooled).combine}
	}
	return pooled, err
}

// A combination is a configured contact with a caller's hooks.
type combination struct {
	configured *Contact
	combined   Contact
}

// combine returns a plan to the configured contact's addresses, with plan's hooks.
func (plan *dialPlan) combine(configured *pool.Contact) *pool.Contact {
	base := planOf(configured)
	plan.combination = &combination{configured: base.contact}
	plan.setHooks(plan.contact.Handshake, plan.contact.Dial)
	pooled := *configured
	if plan.contact.Dial != nil {
		pooled = pool.Contact{Key: configured.Key, Endpoints: make([]pool.Endpoint, 1)}
	}
	pooled.Hooks = plan.contact.hooks()
	combined := *base
	combined.contact, pooled.Data = &plan.combination.combined, &combined
	return &pooled
}

// setHooks gives plan the hooks of its latest checkout.
func (plan *dialPlan) setHooks(handshake Handshake, dial func(context.Context) (Link, error)) {
	plan.contact.Handshake, plan.contact.Dial = handshake, dial
	if plan.combination == nil {
		return
	}
	configured, c := plan.combination.configured, &plan.combination.combined
	if *c = *configured; handshake != nil {
		c.Handshake = handshake
	}
	if dial != nil {
		c.Dial = func(ctx context.Context) (Link, error) {
			return dial(context.WithValue(ctx, configuredKey{}, *configured))
		}
	}
}
