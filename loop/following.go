package loop

import (
	"context"
	"fmt"
	"slices"

	"github.com/berth/berth/pool"
)

// maxLeaders bounds a contact's Follows and Groups together, since each checkout looks at all.
const maxLeaders = 8

// CloseIdle closes the idle connections of peer, and of the peers that name it in
// [Contact.Follows] or [Contact.Groups]. Those do not keep up their minimum again
// until their next checkout. Leases and dials are not disturbed.
func (l *Loop) CloseIdle(ctx context.Context, peer string) error {
	return l.changePeer(ctx, peer, func(r *reactor) { r.pool.CloseIdle(peer) })
}

type configuredKey struct{}

// ConfiguredContact is for a [Contact.Dial], with the context that it was given.
// It returns the contact in the settings that the peer follows, if they have one.
// Dial should then connect there. See [Contact.Follows].
func ConfiguredContact(ctx context.Context) (c Contact, ok bool) {
	c, ok = ctx.Value(configuredKey{}).(Contact)
	c.Addrs = slices.Clone(c.Addrs)
	return c, ok
}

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

func sameTerms(a, b *Contact) bool {
	return a.Max == b.Max && slices.Equal(a.Follows, b.Follows) && slices.Equal(a.Groups, b.Groups)
}

// newCallersRoute is newRoute for the contact of a checkout, which alone may have terms.
func newCallersRoute(c Contact) (*pool.Contact, error) {
	if err := c.checkTerms(); err != nil {
		return nil, err
	}
	c.Follows, c.Groups = slices.Clone(c.Follows), slices.Clone(c.Groups)
	pooled, err := newRoute(c, routeSupplied)
	if err == nil && c.hasTerms() {
		pooled.Terms = &pool.Terms{Follows: c.Follows, Groups: c.Groups, Max: c.Max, Combine: routeOf(pooled).combine}
	}
	return pooled, err
}

// A combination is a configured contact with a caller's hooks.
type combination struct {
	configured *Contact
	combined   Contact
}

// combine returns a route to the configured contact's addresses, with rt's hooks.
func (rt *route) combine(configured *pool.Contact) *pool.Contact {
	base := routeOf(configured)
	rt.combination = &combination{configured: base.contact}
	rt.setHooks(rt.contact.Handshake, rt.contact.Dial)
	pooled := *configured
	if rt.contact.Dial != nil {
		pooled = pool.Contact{Key: configured.Key, Addrs: 1}
	}
	combined := *base
	combined.contact, pooled.Data = &rt.combination.combined, &combined
	return &pooled
}

// setHooks gives rt the hooks of its latest checkout.
func (rt *route) setHooks(handshake Handshake, dial func(context.Context) (Link, error)) {
	rt.contact.Handshake, rt.contact.Dial = handshake, dial
	if rt.combination == nil {
		return
	}
	configured, c := rt.combination.configured, &rt.combination.combined
	if *c = *configured; handshake != nil {
		c.Handshake = handshake
	}
	if dial != nil {
		c.Dial = func(ctx context.Context) (Link, error) {
			return dial(context.WithValue(ctx, configuredKey{}, *configured))
		}
	}
}
