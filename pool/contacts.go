package pool

import "time"

// Contact is what the pool knows of a way to reach a peer. It must not change
// once the pool has it.
type Contact struct {
	// Key is equal for contacts that lead to the same place.
	Key               string
	Punched, Datagram bool
	// Addrs is the number of addresses, up to 64. It is 0 while names in the
	// contact have still to be looked up.
	Addrs int
	// Endpoints, if not nil, says what the addresses are. The pool then knows an
	// address again after a look-up, lets those of one host name take turns, and has
	// each name looked up once for all contacts of the same Family.
	Endpoints *[]Endpoint
	Family    string
	// Terms, if not nil, tie the peer to the settings of other names.
	Terms *Terms
	// Data is the driver's.
	Data any
}

// firstUseGrace is how long a look-up's answer waits for the dial that asked.
const firstUseGrace = 30 * time.Second

type addressBook struct {
	contact *Contact
	// dialable is contact with its names looked up, at lookedUpAt.
	dialable   *Contact
	lookedUpAt time.Duration
	// fromCache says that not all of those names were looked up for this peer.
	fromCache bool
	// resolveTook is the part of the next try that has gone on resolving.
	resolveTook time.Duration
	// supplied says that contact has no other source than a caller.
	supplied bool
	// doubted is a caller's contact at which a whole series has failed. It takes
	// turns with the peer's other source, until one of them leads to a connection.
	doubted *Contact
	// lostTurn says that the addresses expired while the peer was queued. It
	// comes back at the front, or a short dns_ttl could starve it.
	lostTurn bool
	// punchedOut says that the only punch on offer is already connected.
	punchedOut bool
}

// ContactOf returns the contact that the pool holds for a peer, or nil. For a peer
// with [Terms] it is the one that brought them.
func (pl *Pool) ContactOf(name string) *Contact {
	switch p := pl.peers[name]; {
	case p == nil:
		return nil
	case p.follower != nil && p.contact == p.settings.Contact:
		return p.follower.given
	default:
		return p.contact
	}
}

func (p *peer) setContact(c *Contact, supplied bool) {
	p.contact, p.supplied, p.dialable = c, supplied, nil
	if c != nil && c.Addrs > 0 {
		p.dialable = c
	}
}

// trust takes a contact from a caller.
func (p *peer) trust(c *Contact) {
	p.setContact(c, true)
	p.doubted = nil
}

// dropContact falls back on the configured contact, if there is one.
func (p *peer) dropContact() {
	p.setContact(p.settings.Contact, p.settings.Contact != nil)
	p.doubted = nil
}

// doubtContact follows a series that has failed. A caller's contact is kept, since
// there may be no other way to get it back.
func (p *peer) doubtContact() {
	switch {
	case p.doubted != nil:
		p.nextSource()
	case p.supplied && p.contact != p.settings.Contact && !p.contact.Punched:
		p.doubted = p.contact
		p.distrustContact()
	default:
		p.dropContact()
	}
}

// nextSource follows a try that has failed.
func (p *peer) nextSource() {
	switch doubted := p.doubted; {
	case doubted == nil:
		p.distrustContact()
	case p.contact == doubted:
		p.dropContact()
		p.doubted = doubted
	default:
		p.setContact(doubted, true)
	}
}

// settleDoubt keeps whichever source has led to a connection, at the given contact.
func (p *peer) settleDoubt(reached *Contact) {
	if p.doubted != nil && p.doubted.Key == reached.Key && p.job == nil {
		p.trust(p.doubted)
	} else if p.contact != nil {
		p.doubted = nil
	}
}

// distrustContact makes the next try resolve afresh, as far as it can.
func (p *peer) distrustContact() {
	if p.supplied {
		p.setContact(p.contact, true)
	} else {
		p.dropContact()
	}
}

// supply records a contact that a caller gave.
func (pl *Pool) supply(p *peer, c *Contact) {
	if c.Terms != nil {
		c = pl.follow(p, c)
	}
	if p.contact == c {
		p.supplied, p.doubted = true, nil
		return
	}
	pl.mark(p)
	pl.cancelJob(p)
	if p.waiters.len == 0 {
		// What failed or hangs at another address says nothing about this one.
		if d := p.dials.first(); d != nil && d.contact.Key != c.Key {
			pl.abortTries(p, ReasonAbandoned, nil)
		}
		if p.failedKey != c.Key {
			pl.resetRetries(p)
		}
	}
	p.trust(c)
	p.punchedOut = false
}

func (pl *Pool) addrsExpired(p *peer) bool {
	ttl := pl.cfg.DNSTTL
	if p.lostTurn {
		ttl = max(ttl, firstUseGrace)
	}
	return p.dialable != p.contact && pl.now-p.lookedUpAt > ttl
}

// notePunchedOut reports whether p's contact is a punch that is already
// connected. The same two ports cannot carry a second connection.
func (p *peer) notePunchedOut() bool {
	for c := range p.conns.all() {
		if c.contact != nil && c.contact.Key == p.contact.Key {
			p.punchedOut = true
			p.distrustContact()
			break
		}
	}
	return p.punchedOut
}
