package pool

import (
	"cmp"
	"slices"

	"github.com/berth/berth/pool/internal/list"
	"github.com/berth/berth/pool/internal/tasks"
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

func (t *Terms) leaders() []string { return slices.Concat(t.Follows, t.Groups) }

// A follower is the state of a peer that has been given Terms.
type follower struct {
	// given is the caller's contact, which has the terms.
	given *Contact
	// combined is given combined with configured.
	configured, combined *Contact
	// inGroups has a node for each of its leaders.
	inGroups []list.Node[peer]
	// dormant says that Min is not kept up until the next checkout.
	dormant bool
}

// noSettings are those of most peers.
var noSettings PeerConfig

// inherit works out p's settings from its own and its leaders', and returns the old ones.
func (ps *peers) inherit(p *peer) (old *PeerConfig) {
	old, p.settings, p.leaderPaused = p.settings, cmp.Or(p.own, &noSettings), false
	f := p.follower
	if f == nil {
		return old
	}
	terms, s := f.given.Terms, new(*p.settings)
	p.settings, p.leaderPaused = s, ps.pausesAny(terms, p)
	for i, name := range terms.leaders() {
		if leader := ps.byName[name]; leader != nil && leader.own != nil {
			theirs := leader.own
			if i < len(terms.Follows) {
				s.Contact, s.Min = cmp.Or(s.Contact, theirs.Contact), cmp.Or(s.Min, theirs.Min)
			}
			s.Max = cmp.Or(s.Max, theirs.Max)
			s.Pinned, s.PauseOnFailure = s.Pinned || theirs.Pinned, s.PauseOnFailure || theirs.PauseOnFailure
		}
	}
	if s.Contact != f.configured {
		f.configured, f.combined = s.Contact, s.Contact
		if s.Contact != nil && terms.Combine != nil {
			f.combined = terms.Combine(s.Contact)
		}
	}
	s.Contact = cmp.Or(f.combined, f.given)
	return old
}

// pausesAny reports whether a leader in t is paused. A peer may name itself, which does not count.
func (ps *peers) pausesAny(t *Terms, self *peer) bool {
	paused := func(name string) bool {
		leader := ps.byName[name]
		return leader != nil && leader != self && leader.paused
	}
	return slices.ContainsFunc(t.Follows, paused) || slices.ContainsFunc(t.Groups, paused)
}

// refusesAsPaused is isPaused for the peer of w, which may be nil or not yet follow w's terms.
func (ps *peers) refusesAsPaused(w *Waiter, p *peer) bool {
	if w.Contact != nil && w.Contact.Terms != nil {
		return p != nil && p.paused || ps.pausesAny(w.Contact.Terms, p)
	}
	return p != nil && p.isPaused()
}

// keepsWarm reports whether p's Min is in force. A peer that only its followers
// use leaves that to them: they could not use its connections.
func (ps *peers) keepsWarm(p *peer) bool {
	if p.follower != nil {
		return !p.follower.dormant && !p.isPaused()
	}
	g := ps.groups[p.name]
	return !p.paused && (p.history.lastLeased != 0 || g == nil || g.followers.Len() == 0)
}

// letSleep stops keeping up a follower's Min until its next checkout.
func (ps *peers) letSleep(p *peer) {
	if p.follower != nil && p.settings.Min > 0 {
		p.follower.dormant = true
		ps.mark(p)
	}
}

func (ps *peers) unfollow(p *peer) {
	if p.follower == nil {
		return
	}
	for i, name := range p.follower.given.Terms.leaders() {
		if node := &p.follower.inGroups[i]; node.Listed() {
			ps.groups[name].followers.Remove(node)
			ps.dropGroupIfEmpty(name)
			if leader := ps.byName[name]; leader != nil && leader.settings.Min > 0 {
				ps.mark(leader) // it may have to keep up its Min by itself again
			}
		}
	}
	p.follower = nil
}

// follow applies the terms of c, a caller's contact, and returns the contact to dial.
func (pl *Pool) follow(p *peer, c *Contact) *Contact {
	if f := p.follower; f != nil && f.given == c {
		if f.dormant {
			f.dormant = false
			pl.peers.mark(p)
		}
		return p.settings.Contact
	}
	pl.peers.unfollow(p)
	names := c.Terms.leaders()
	p.follower = &follower{given: c, inGroups: make([]list.Node[peer], len(names))}
	for i, name := range names {
		if name == p.name {
			continue
		}
		pl.peers.group(name).followers.Push(&p.follower.inGroups[i], p)
		if leader := pl.peers.byName[name]; leader != nil && leader.settings.Min > 0 && !pl.peers.keepsWarm(leader) {
			pl.peers.mark(leader)
			pl.closeIdle(leader)
		}
	}
	p.home = cmp.Or(pl.homeOf(c), p.home)
	pl.moveToClass(p, pl.classOf(p))
	pl.applySettings(p, pl.peers.inherit(p))
	return p.settings.Contact
}

// eachFollower brings the followers of a name up to date with it, and calls change for each.
func (pl *Pool) eachFollower(name string, change func(*peer)) {
	if g := pl.peers.groups[name]; g != nil {
		tasks.Each(&pl.tasks, &g.followers, func(p *peer) {
			pl.applySettings(p, pl.peers.inherit(p))
			change(p)
		})
	}
}

// applySettings brings p's contact, waiters and connections into line with its settings.
func (pl *Pool) applySettings(p *peer, old *PeerConfig) {
	pl.peers.mark(p)
	contact := p.settings.Contact
	if keyOf(old.Contact) != keyOf(contact) {
		for c := range p.conns.All() {
			// A peer's first contact spares the connections that already lead there.
			if old.Contact != nil || c.state.established() && c.contact != nil && c.contact.Key != contact.Key {
				pl.retire(c, false)
			}
		}
		pl.abortTries(p, ReasonCleared)
		pl.peers.resetSeries(p)
	}
	if old.Contact != contact {
		if p.search == nil || p.search.contact.Key != keyOf(contact) { // or else the search carries on
			pl.addresses.cancelJob(p)
		}
		p.useConfiguredContact()
	}
	if p.isPaused() {
		pl.turnAway(p, ErrPaused)
	}
	pl.applyToConns(p, old.Pinned)
}

// applyToConns brings p's connections into line with its limits and its pin.
func (pl *Pool) applyToConns(p *peer, wasPinned bool) {
	pl.peers.mark(p)
	pl.stock.recallPeer(p) // or the driver would go on lending them by the old rules
	p.reshelve = true
	p.recountShare()
	for c := range p.conns.All() {
		pl.victims.countDirect(c)
		c.count()
		if c.state.established() {
			c.armAge(pl.clock)
		}
	}
	if wasPinned != p.settings.Pinned {
		for c := range p.dials.All() {
			if w := &c.try.work; w.permit.Stalled() {
				w.stall()
			}
		}
		for c := range p.idle.All() { // first, to keep their order
			pl.refreshVictim(c)
		}
		for c := range p.conns.All() {
			if c.vacant() && !c.inList.In(&p.idle) {
				pl.refreshVictim(c)
			}
		}
	}
	for _, punched := range [...]bool{false, true} {
		for c := range p.idle.All() {
			if c.punched == punched && c.overPeerLimit() && !pl.halfConfigured {
				pl.close(c, ReasonOverLimit, nil)
			}
		}
	}
}
