package pool

import (
	"slices"
	"time"

	"github.com/berth/berth/pool/internal/addrs"
)

// An Endpoint is one of a contact's addresses.
type Endpoint = addrs.Endpoint

// Contact is what the pool knows of a way to reach a peer. It must not change
// once the pool has it.
type Contact struct {
	// Key is equal for contacts that lead to the same place.
	Key               string
	Punched, Datagram bool
	// Joins is for a Dedicated checkout. See peer_join.go.
	Joins bool
	Hooks Hooks
	// Family is the IP version to look names up in, or 0 for both.
	Family uint8
	// Endpoints holds 1 to 64 addresses. Each host name among them is looked up once for
	// all contacts of the same Family.
	Endpoints []Endpoint
	// Terms, if not nil, tie the peer to the settings of other names.
	Terms *Terms
	// Class, in the contact of a checkout, is the peer's class unless [Config.Match] names another.
	Class string
	// Data is the driver's.
	Data any
}

func keyOf(c *Contact) string {
	if c == nil {
		return ""
	}
	return c.Key
}

func (c *Contact) addr(i int) addrs.Addr { return addrs.Addr{Contact: c.Key, Endpoint: c.Endpoints[i]} }

// A source is where a peer's next dial goes. Its contact comes from a caller, from the
// peer's settings, or from the Resolver.
type source struct {
	contact *Contact
	// dialable is contact with its host names looked up, at lookedUpAt.
	dialable   *Contact
	lookedUpAt time.Duration
	// doubted is a caller's contact at which a whole series has failed. It takes
	// turns with the peer's other source, until one of them leads to a connection.
	doubted *Contact
	hooks   peerHooks
	// lostHooks are those that the peer had when the contact cache forgot it.
	lostHooks Hooks
	// supplied says that the Resolver is not to be asked in place of contact.
	supplied bool
	// fromCache says that not all of dialable's names were looked up for this peer, and
	// stale that one of them has probably moved.
	fromCache, stale bool
	// punchedOut says that the only punch on offer is already connected.
	punchedOut bool
}

// ContactOf returns the contact that the pool holds for a peer, or nil. For a peer
// with [Terms] it is the one that brought them.
func (pl *Pool) ContactOf(name string) *Contact {
	switch p := pl.peers.byName[name]; {
	case p == nil:
		return nil
	case p.follower != nil && p.source.contact == p.settings.Contact:
		return p.follower.given
	default:
		return p.source.contact
	}
}

func (s *source) known() bool    { return s.contact != nil || s.doubted != nil || s.hooks.held() != 0 }
func (s *source) isPunch() bool  { return s.contact != nil && s.contact.Punched }
func (s *source) markStale()     { s.stale = true }
func (s *source) dropAddresses() { s.dialable = nil }
func (s *source) allowPunch()    { s.punchedOut = false }

func (s *source) set(c *Contact, supplied bool) {
	if route := s.hooks.route(c); route != c {
		c, supplied = route, true
	}
	s.contact, s.supplied, s.dialable = c, supplied, nil
	if c != nil && !slices.ContainsFunc(c.Endpoints, Endpoint.NeedsLookup) {
		s.dialable = c
	}
}

// trust takes a contact from a caller or from the settings.
func (s *source) trust(c *Contact) {
	s.set(c, c != nil)
	s.doubted = nil
}

// lookedUp takes the addresses of the contact's names, which were found age ago.
func (s *source) lookedUp(found []Endpoint, now, age time.Duration) {
	dialable := *s.contact
	dialable.Endpoints = found
	s.dialable, s.lookedUpAt, s.fromCache, s.stale = &dialable, now-age, age > 0, false
}

func (p *peer) addressesExpired(now time.Duration) bool {
	s, ttl := &p.source, p.class.cfg.DNSTTL
	if p.lostTurn {
		ttl = max(ttl, firstUseGrace)
	}
	return s.dialable != s.contact && (s.stale || now-s.lookedUpAt > ttl)
}

// dropContact falls back on the configured contact, if there is one.
func (p *peer) dropContact() { p.source.trust(p.settings.Contact) }

// useConfiguredContact follows a change of that contact.
func (p *peer) useConfiguredContact() {
	p.dropContact()
	p.source.allowPunch()
}

// distrustContact makes the next try resolve afresh, as far as it can.
func (p *peer) distrustContact() {
	if s := &p.source; s.supplied {
		s.set(s.contact, true)
	} else {
		p.dropContact()
	}
}

// nextSource follows a try that has failed.
func (p *peer) nextSource() {
	switch doubted := p.source.doubted; {
	case doubted == nil:
		p.distrustContact()
	case p.source.contact == doubted:
		p.dropContact()
		p.source.doubted = doubted
	default:
		p.source.set(doubted, true)
	}
}

// doubtContact follows a series that has failed. A caller's contact is kept, since
// there may be no other way to get it back.
func (p *peer) doubtContact() {
	switch s := &p.source; {
	case s.doubted != nil:
		p.nextSource()
	case p.hasCallersContact() && !s.contact.Punched:
		s.doubted = s.contact
		p.distrustContact()
	default:
		p.dropContact()
	}
}

func (p *peer) hasCallersContact() bool {
	return p.source.supplied && p.source.contact != p.settings.Contact
}

// settleDoubt keeps whichever source has led to a connection, at the given contact.
func (p *peer) settleDoubt(reached *Contact) {
	if s := &p.source; s.doubted != nil && s.doubted.Key == reached.Key && p.job == nil {
		s.trust(s.doubted)
	} else if s.contact != nil {
		s.doubted = nil
	}
}

// notePunchedOut reports whether p's contact is a punch that is already
// connected. The same two ports cannot carry a second connection.
func (p *peer) notePunchedOut() bool {
	for c := range p.conns.All() {
		if c.contact != nil && c.contact.Key == p.source.contact.Key {
			p.source.punchedOut = true
			p.distrustContact()
			break
		}
	}
	return p.source.punchedOut
}

// keyToDial returns the key of the contact that p dials when a caller gives it c.
func (p *peer) keyToDial(c *Contact) string {
	if p.follower != nil && p.follower.given == c {
		return p.settings.Contact.Key
	}
	return c.Key
}

// supply records a contact that a caller gave.
func (pl *Pool) supply(p *peer, c *Contact) {
	pl.chooseHooks(p, c)
	if c.Terms != nil {
		c = pl.follow(p, c)
	}
	if c = p.source.hooks.route(c); p.source.contact == c {
		p.source.supplied, p.source.doubted = true, nil
		return
	}
	pl.peers.mark(p)
	pl.addresses.cancelJob(p)
	if p.waiters.Len() == 0 {
		// What failed or hangs at another address says nothing about this one.
		if d := p.dials.First(); d != nil && d.contact.Key != c.Key {
			pl.abortTries(p, ReasonAbandoned)
		}
		if p.series.failedKey != c.Key {
			pl.peers.resetSeries(p)
		}
	}
	p.source.trust(c)
	p.source.allowPunch()
}
