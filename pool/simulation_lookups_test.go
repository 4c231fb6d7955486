package pool

import (
	"slices"

	"github.com/berth/berth/pool/internal/addrs"
)

// randomEndpoints draws from so few names that peers share them.
func (s *sim) randomEndpoints() []Endpoint {
	endpoints := []Endpoint{{Host: oneOf(s, "x", "y")}}
	for range oneOf(s, 0, 0, 1, 2) {
		endpoints = append(endpoints, oneOf(s, Endpoint{Host: "x"}, Endpoint{Host: "z"}, Endpoint{IP: someIPs(1)[0]}))
	}
	return endpoints
}

// checkQuestions makes sure that no name has two look-ups, and that every peer
// which waits for a name follows its look-up or is queued for one.
func (s *sim) checkQuestions() {
	pl, askers := s.pl, 0
	for _, j := range s.jobs {
		if q := pl.addresses.questions[addrs.Host{Name: j.Host}]; j.Host != "" && (q == nil || q.job != j || j.work.peer.search.question != q) {
			s.failf("a look-up of %s is not the one that its peers wait for", j.Host)
		}
	}
	for _, q := range pl.addresses.questions {
		if q.askers.Len() == 0 || q.job != nil && !slices.Contains(s.jobs, q.job) {
			s.failf("state is left for the name %s", q.host.Name)
		}
		for a := range q.askers.All() {
			askers++
			if p := a.peer; p.search != a || a.contact.Key != keyOf(p.source.contact) || (q.job == nil) != (p.gate == pl.addresses.lookups) {
				s.failf("%s neither follows a look-up of %s nor is queued for one", p.name, q.host.Name)
			}
		}
	}
	for p := range pl.peers.all.All() {
		askers -= count(p.search != nil)
	}
	if askers != 0 {
		s.failf("the peers that search and those that wait for a name differ by %d", askers)
	}
}
