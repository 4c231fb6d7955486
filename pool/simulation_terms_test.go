package pool

import (
	"cmp"
	"fmt"
	"slices"
)

// drawTerms lets some peers be asked for as an adapter does: with contacts that follow other peers.
func (s *sim) drawTerms() {
	for _, p := range s.peers {
		if s.chance(s.following) {
			p.terms = &Terms{Follows: []string{oneOf(s, s.peers...).name}, Groups: []string{oneOf(s, s.peers...).name}, Max: oneOf(s, 0, 0, 2)}
			for i := range p.given {
				given := *p.contacts[0]
				given.Key, given.Terms = fmt.Sprint(p.name, "/given", i), p.terms
				p.given[i] = &given
			}
		}
	}
}

// follows reports whether p now takes settings from leader.
func (s *sim) follows(p, leader *simPeer) bool {
	pooled := s.pl.peers.byName[p.name]
	return pooled != nil && pooled.follower != nil && slices.Contains(p.terms.leaders(), leader.name)
}

// settingsOf works out the settings that p should have now.
func (s *sim) settingsOf(p *simPeer) PeerConfig {
	pc := p.settings
	if p.terms == nil || !s.follows(p, s.peerCalled(p.terms.Follows[0])) {
		return pc
	}
	near, group := s.peerCalled(p.terms.Follows[0]).settings, s.peerCalled(p.terms.Groups[0]).settings
	pc.Contact = cmp.Or(pc.Contact, near.Contact, s.pl.peers.byName[p.name].follower.given)
	pc.Min, pc.Max = cmp.Or(pc.Min, near.Min), cmp.Or(pc.Max, near.Max, group.Max)
	pc.Pinned = pc.Pinned || near.Pinned || group.Pinned
	pc.PauseOnFailure = pc.PauseOnFailure || near.PauseOnFailure || group.PauseOnFailure
	return pc
}

func (s *sim) limitOf(p *simPeer) int {
	limit := cmp.Or(s.settingsOf(p).Max, s.classOf(p).cfg.MaxPerPeer)
	if p.terms != nil && p.terms.Max > 0 && s.follows(p, s.peerCalled(p.terms.Follows[0])) {
		return min(cmp.Or(limit, p.terms.Max), p.terms.Max)
	}
	return limit
}

func (s *sim) leaderPaused(t *Terms) bool {
	return t != nil && slices.ContainsFunc(t.leaders(), func(name string) bool {
		return s.pl.peers.byName[name] != nil && s.pl.peers.byName[name].paused
	})
}

func (s *sim) checkInheritance() {
	for _, p := range s.peers {
		pooled := s.pl.peers.byName[p.name]
		if pooled == nil {
			continue
		}
		paused := pooled.paused || pooled.follower != nil && s.leaderPaused(p.terms)
		if want := s.settingsOf(p); *pooled.settings != want || pooled.isPaused() != paused {
			s.failf("%s has settings %+v, and paused %t; want %+v and %t", p.name, pooled.settings, pooled.isPaused(), want, paused)
		}
	}
}
