package pool

import (
	"errors"
	"fmt"

	"github.com/berth/berth/pool/internal/forgotten"
)

// Hooks says which functions of the user's a contact has. They may be what encrypts or
// tunnels a connection, so a peer that has been given one is never dialled without it.
type Hooks = forgotten.Flags

const (
	HookHandshake Hooks = 1 << iota
	HookDial
)

// peerHooks is what callers have given a peer. It outlasts the contacts that brought it.
type peerHooks struct {
	// These are the latest contacts that had each hook.
	handshake, dial *Contact
}

func (h *peerHooks) held() (hooks Hooks) {
	if h.handshake != nil {
		hooks |= HookHandshake
	}
	if h.dial != nil {
		hooks |= HookDial
	}
	return hooks
}

// route returns what to dial in place of c. Other addresses can take the peer's
// Handshake along, but not its Dial.
func (h *peerHooks) route(c *Contact) *Contact {
	if c != nil && h.dial != nil && c.Hooks&HookDial == 0 {
		return h.dial
	}
	return c
}

// Hooks returns those that c was dialled with. One that was accepted or adopted was put under
// its peer's name by the user, and so counts as having all.
func (c *Conn) Hooks() Hooks {
	if !c.dialled() {
		return HookHandshake | HookDial
	}
	return c.hooks
}

// HandshakeFrom returns the contact whose Handshake a try is to run, or nil.
func (c *Conn) HandshakeFrom() *Contact {
	if c.try == nil {
		return nil
	}
	return c.try.handshakeFrom
}

// takeHooks runs when c is about to be dialled.
func (c *Conn) takeHooks(h *peerHooks) {
	c.hooks, c.try.handshakeFrom = c.contact.Hooks|h.held()&HookHandshake, h.handshake
	if c.contact.Hooks&HookHandshake != 0 {
		c.try.handshakeFrom = c.contact
	}
}

// retireWithout retires the connections and dials of p that lack one of c's hooks.
func (pl *Pool) retireWithout(p *peer, c *Contact) {
	if c.Hooks&^p.source.hooks.held() == 0 {
		return // that was done when p got them
	}
	for conn := range p.conns.All() {
		if c.Hooks&^conn.Hooks() != 0 {
			pl.retire(conn, false)
		}
	}
}

// keepHooks makes c's hooks those of p.
func (pl *Pool) keepHooks(p *peer, c *Contact) {
	pl.retireWithout(p, c)
	h := &p.source.hooks
	if c.Hooks&HookHandshake != 0 {
		h.handshake = c
	}
	if c.Hooks&HookDial != 0 {
		h.dial = c
	}
}

// chooseHooks is keepHooks for the contact of a checkout. A caller that gives addresses and no Dial
// has chosen to connect directly, so the peer's Dial is dropped, unless other checkouts are still
// waiting. A Handshake is never dropped.
func (pl *Pool) chooseHooks(p *peer, c *Contact) {
	if h := &p.source.hooks; c.Hooks&HookDial == 0 && p.waiters.Len() == 0 {
		h.dial = nil
	}
	p.source.lostHooks &= HookHandshake &^ c.Hooks
	pl.keepHooks(p, c)
}

var errHooksLost = errors.New("the contact cache has since forgotten that (contact_cache); " +
	"give it again, through Connect or a Resolver, or call RemovePeer to do without it")

// missingHook returns why p may not be dialled as its contact stands, or nil.
func (p *peer) missingHook() error {
	switch s := &p.source; s.lostHooks &^ s.hooks.held() &^ s.dialable.Hooks {
	case 0:
		return nil
	case HookHandshake:
		return fmt.Errorf("the peer was given a Handshake, and %w", errHooksLost)
	}
	return fmt.Errorf("the peer was given a Dial, and %w", errHooksLost)
}

// rememberHooks runs when p is forgotten. An adapter's peers are left out: they are
// many, and each of their checkouts brings its contact.
func (ps *peers) rememberHooks(p *peer) {
	if f := p.follower; !p.dedicated && (f == nil || len(f.inGroups) == 0) {
		ps.lostHooks.Add(p.name, p.source.hooks.held()|p.source.lostHooks)
	}
}

// dropHooks forgets a peer's hooks, unless one of its present waiters has brought a contact.
func (ps *peers) dropHooks(name string) {
	ps.lostHooks.Take(name)
	if p := ps.byName[name]; p != nil && p.offered == nil {
		p.source.hooks, p.source.lostHooks = peerHooks{}, 0
	}
}
