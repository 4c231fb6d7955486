package pool

import (
	"cmp"
	"slices"
)

// Terms make a contact's peer follow the settings that the user gave to other
// names. They last until the peer is given other terms, or is forgotten.
type Terms struct {
	// Follows names the peers whose settings apply where this one's own are zero,
	// the nearest first. Groups come after those, and give no Contact and no Min.
	// A pause, Clear, CloseIdle, Resume or RemovePeer of any of them reaches this peer.
	Follows, Groups []string
	// Max limits the peer, on top of whatever limit its settings give. 0 adds none.
	Max int
	// Combine returns what to dial in place of the caller's contact, if the settings
	// have a contact too. With a nil Combine that is the configured one.
	Combine func(configured *Contact) *Contact
}

// A follower is the state of a peer that has been given Terms. Such a peer's
// settings are worked out from its own and its leaders'.
type follower struct {
	// given is the caller's contact, which has the terms.
	given *Contact
	own   PeerConfig
	// combined is given combined with configured.
	configured, combined *Contact
	// inFollowers has a node for each of the terms' names.
	inFollowers []node[peer]
	// dormant says that Min is not kept up until the next checkout.
	dormant bool
}

func (t *Terms) leaders() []string { return slices.Concat(t.Follows, t.Groups) }

// follow applies the terms of c, a caller's contact, and returns the contact to dial.
func (pl *Pool) follow(p *peer, c *Contact) *Contact {
	if f := p.follower; f == nil || f.given != c {
		own := p.settings
		if f != nil {
			own = f.own
			pl.unfollow(p)
		}
		p.follower = &follower{given: c, own: own}
		pl.joinLeaders(p)
		pl.changeSettings(p, pl.inheritedSettings(p))
	} else if f.dormant {
		f.dormant = false
		pl.mark(p)
	}
	return p.settings.Contact
}

func (pl *Pool) joinLeaders(p *peer) {
	f := p.follower
	names := f.given.Terms.leaders()
	f.inFollowers = make([]node[peer], len(names))
	for i, name := range names {
		if name == p.name {
			continue
		}
		if pl.followers[name] == nil {
			pl.followers[name] = &list[peer]{}
		}
		pl.followers[name].push(&f.inFollowers[i], p)
		if leader := pl.peers[name]; leader != nil && leader.settings.Min > 0 && !pl.keepsWarm(leader) {
			pl.mark(leader)
			pl.closeIdle(leader)
		}
	}
}

func (pl *Pool) unfollow(p *peer) {
	f := p.follower
	if f == nil {
		return
	}
	for i, name := range f.given.Terms.leaders() {
		f.inFollowers[i].unlink()
		if others := pl.followers[name]; others != nil && others.len == 0 {
			delete(pl.followers, name)
		}
	}
	p.follower = nil
}

// followersOf returns a copy, since a change to one follower can forget another.
func (pl *Pool) followersOf(name string) []*peer {
	if followers := pl.followers[name]; followers != nil {
		return slices.Collect(followers.all())
	}
	return nil
}

// ownSettings returns what the user set for name.
func (pl *Pool) ownSettings(name string) PeerConfig {
	switch p := pl.peers[name]; {
	case p == nil:
		return PeerConfig{}
	case p.follower != nil:
		return p.follower.own
	default:
		return p.settings
	}
}

// inheritedSettings works out the settings of p, a follower.
func (pl *Pool) inheritedSettings(p *peer) PeerConfig {
	f := p.follower
	pc, terms := f.own, f.given.Terms
	for i, name := range terms.leaders() {
		leader := pl.ownSettings(name)
		if i < len(terms.Follows) {
			pc.Contact, pc.Min = cmp.Or(pc.Contact, leader.Contact), cmp.Or(pc.Min, leader.Min)
		}
		pc.Max = cmp.Or(pc.Max, leader.Max)
		pc.Pinned, pc.PauseOnFailure = pc.Pinned || leader.Pinned, pc.PauseOnFailure || leader.PauseOnFailure
	}
	if pc.Contact != f.configured {
		f.configured, f.combined = pc.Contact, pc.Contact
		if pc.Contact != nil && terms.Combine != nil {
			f.combined = terms.Combine(pc.Contact)
		}
	}
	pc.Contact = cmp.Or(f.combined, f.given)
	return pc
}

// updateFollowers passes on a change in the settings or the pause of name.
func (pl *Pool) updateFollowers(name string) {
	for _, p := range pl.followersOf(name) {
		pl.changeSettings(p, pl.inheritedSettings(p))
		if pl.isPaused(p) {
			pl.turnAway(p)
		}
	}
}

// isPaused reports whether p or one of its leaders is paused.
func (pl *Pool) isPaused(p *peer) bool {
	return p.paused || p.follower != nil && pl.pausesAny(p.follower.given.Terms)
}

// refusesAsPaused is isPaused for the peer of w, which may be nil or not yet follow w's terms.
func (pl *Pool) refusesAsPaused(w *Waiter, p *peer) bool {
	if w.Contact != nil && w.Contact.Terms != nil {
		return p != nil && p.paused || pl.pausesAny(w.Contact.Terms)
	}
	return p != nil && pl.isPaused(p)
}

func (pl *Pool) pausesAny(t *Terms) bool {
	paused := func(name string) bool {
		leader := pl.peers[name]
		return leader != nil && leader.paused
	}
	return slices.ContainsFunc(t.Follows, paused) || slices.ContainsFunc(t.Groups, paused)
}

// keepsWarm reports whether p's Min is in force. A peer that only its followers
// use leaves that to them: they could not use its connections.
func (pl *Pool) keepsWarm(p *peer) bool {
	if p.follower != nil {
		return !p.follower.dormant && !pl.isPaused(p)
	}
	return !p.paused && (p.lastLeased != 0 || pl.followers[p.name] == nil)
}

// keyToDial returns the key of the contact that p dials when a caller gives it c.
func (p *peer) keyToDial(c *Contact) string {
	if p.follower != nil && p.follower.given == c {
		return p.settings.Contact.Key
	}
	return c.Key
}

// CloseIdle closes the idle connections of a peer and of its followers. The
// followers do not keep up their Min until their next checkout.
func (pl *Pool) CloseIdle(name string) {
	peers := pl.followersOf(name)
	if p := pl.peers[name]; p != nil {
		peers = append(peers, p)
	}
	for _, p := range peers {
		if p.follower != nil && p.settings.Min > 0 {
			p.follower.dormant = true
			pl.mark(p)
		}
		pl.closeIdle(p)
	}
}

func (pl *Pool) closeIdle(p *peer) {
	for c := range p.idle.all() {
		pl.close(c, ReasonCleared, nil)
	}
}
