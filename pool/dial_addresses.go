package pool

import (
	"net/netip"
	"time"

	"github.com/berth/berth/pool/internal/addrs"
	"github.com/berth/berth/pool/internal/clock"
	"github.com/berth/berth/pool/internal/list"
)

// addresses finds out where peers are, and in which order to try their addresses. It runs
// the jobs for that (dial_jobs.go), and keeps what they found for all peers together.
type addresses struct {
	resolvers, lookups *gate

	hosts     addrs.Hosts
	standings addrs.Standings
	questions questions

	cfg   *Config
	clock *clock.Clock[expirer]
	peers *peers
	out   *outbox
}

// A question is a host name that peers wait for. They all queue for a look-up. The
// first to be admitted owns the job, and the rest leave the queue to wait for its answer.
type question struct {
	host   addrs.Host
	askers list.List[search]
	job    *Job
}

type questions map[addrs.Host]*question

// A search is one peer's way through the host names of its contact, in order.
type search struct {
	peer    *peer
	contact *Contact
	// rest holds the endpoints that it has yet to pass, and found the addresses so far.
	rest, found []Endpoint
	// age is how old the oldest of its answers was when it was taken.
	age time.Duration
	// worst is what it fails with if no name has an address.
	worst addrFailure
	// question is the name that it waits for, or nil.
	question   *question
	inQuestion list.Node[search]
	// began is when its try began, not counting time in queues.
	began time.Duration
}

// hasAlternative reports whether s can succeed without its present name.
func (s *search) hasAlternative() bool { return len(s.found) > 0 || len(s.rest) > 1 }

// take moves s past its present endpoint, which has these addresses.
func (s *search) take(ips []netip.Addr) {
	e := s.rest[0]
	for _, e.IP = range ips {
		s.found = append(s.found, e)
	}
	s.rest = s.rest[1:]
}

// needsAddresses ignores their expiry while p is queued to dial: dial checks that.
func (p *peer) needsAddresses(now time.Duration) bool {
	return p.source.dialable == nil || p.gate != p.class.dials && !p.inWarmUps.Listed() && p.addressesExpired(now)
}

// lookupUnderWay reports whether the name that p waits for is being looked up.
func (p *peer) lookupUnderWay() bool {
	return p.search != nil && p.search.question != nil && p.search.question.job != nil
}

// find goes as far as the known answers allow, and reports whether that has made p's
// contact dialable. If not, p waits for a look-up.
func (a *addresses) find(p *peer) bool {
	contact := p.source.contact
	if p.search == nil || p.search.contact.Key != contact.Key {
		a.endSearch(p)
		p.search = &search{peer: p, contact: contact, rest: contact.Endpoints}
	}
	s := p.search
	for s.question == nil && len(s.rest) > 0 {
		e := s.rest[0]
		if e.Host == "" {
			s.take([]netip.Addr{e.IP})
			continue
		}
		host := addrs.HostOf(contact.Family, e.Host)
		if ips, age := a.hosts.Fresh(host, a.clock.Now, a.cfg.DNSTTL); ips != nil {
			s.age = max(s.age, age)
			s.take(ips)
		} else {
			a.ask(s, host)
		}
	}
	if s.question != nil {
		return false
	}
	found := s.found[:min(len(s.found), addrs.Max)]
	if contact.Punched && contact.Datagram {
		found = found[:1] // it has one socket
	}
	p.source.lookedUp(found, a.clock.Now, s.age)
	p.search = nil
	return true
}

func (a *addresses) ask(s *search, host addrs.Host) {
	q := a.questions[host]
	if q == nil {
		q = &question{host: host}
		a.questions[host] = q
	}
	s.question, s.began = q, a.clock.Now-s.peer.resolveTook
	q.askers.Push(&s.inQuestion, s)
	if q.job != nil {
		a.peers.mark(q.job.work.peer) // it may have no waiter, and pass the job on
	}
}

// aim makes j the look-up of the name that s waits for. The contact's names share j's time.
func (a *addresses) aim(j *Job, s *search) {
	q, now := s.question, a.clock.Now
	q.job, j.question, j.Host = j, q, s.rest[0].Host
	for asker := range q.askers.All() {
		asker.began = now - asker.peer.resolveTook
		a.peers.mark(asker.peer)
	}
	var names time.Duration
	for _, e := range s.rest {
		if e.Host != "" {
			names++
		}
	}
	share := max((j.Deadline-now)/names, 1)
	if s.hasAlternative() && s.peer.series.failures == 0 {
		share = min(share, firstNameWait)
	}
	j.Deadline = now + share
}

// answer gives ips to all who wait for q.
func (a *addresses) answer(q *question, ips []netip.Addr) {
	ips = ips[:min(len(ips), addrs.Max)]
	if a.cfg.DNSTTL > 0 {
		a.hosts.Keep(q.host, ips, a.clock.Now)
	}
	for s := range q.askers.All() {
		s.peer.series.noteDisplaced(0)
		a.moveOn(s, ips)
	}
}

// moveOn ends the wait for one of s's names, which has these addresses.
func (a *addresses) moveOn(s *search, ips []netip.Addr) {
	s.take(ips)
	a.leaveQuestion(s)
	s.peer.resolveTook = a.clock.Now - s.began
	a.peers.mark(s.peer)
}

// endSearch is for a peer that owns no look-up.
func (a *addresses) endSearch(p *peer) {
	if s := p.search; s != nil {
		a.leaveQuestion(s)
		p.search = nil
		a.peers.mark(p)
	}
}

func (a *addresses) leaveQuestion(s *search) {
	if q := s.question; q != nil {
		s.inQuestion.Unlink()
		if s.question = nil; q.askers.Len() == 0 {
			delete(a.questions, q.host)
		}
	}
}

// passOn makes another asker the owner of j, which runs on undisturbed, and reports whether
// there was one. With onlyIfWanted, the new owner must have waiters. A job whose owner has
// none is the first to be displaced, though other askers may still need its answer.
func (a *addresses) passOn(j *Job, onlyIfWanted bool) bool {
	if j.question == nil {
		return false
	}
	for s := range j.question.askers.All() {
		owner := j.work.peer
		if s.peer == owner {
			continue
		}
		if onlyIfWanted && s.peer.waiters.Len() == 0 {
			break
		}
		a.peers.mark(owner)
		a.peers.mark(s.peer)
		owner.job, owner.resolveTook = nil, 0
		j.work.peer, j.began, s.peer.job = s.peer, s.began, j
		s.peer.dequeue()
		return true
	}
	return false
}

// forgetHosts has the names in c, which may be nil, looked up again.
func (a *addresses) forgetHosts(c *Contact) {
	if c != nil {
		for _, e := range c.Endpoints {
			a.hosts.Forget(addrs.HostOf(c.Family, e.Host))
		}
	}
}

// order returns the order in which c is to try its contact's addresses.
func (a *addresses) order(c *Conn) []uint8 {
	if oldest := c.peer.dials.First(); len(c.Target().Endpoints) > 1 && oldest.try.work.permit.Stalled() {
		a.blamePending(oldest)
	}
	return a.standings.Order(c.Target().Key, c.Target().Endpoints, c.peer.ruledOut, a.clock.Now)
}

// succeeded clears the record of the address at which c has been established.
func (a *addresses) succeeded(c *Conn, t *try) {
	if len(c.Target().Endpoints) > 1 {
		for addr := range t.race.Pending() {
			a.standings.Succeeded(c.Target().addr(addr))
		}
	}
}

// blamePending blames the addresses that have kept c's try from succeeding: those
// that are silent after their head start, or the one with which it shakes hands.
func (a *addresses) blamePending(c *Conn) {
	for addr := range c.try.race.Pending() {
		if c.state != stateConnecting || !c.try.race.JustStarted(addr, a.clock.Now) {
			a.blame(c, addr)
		}
	}
}

// blame records that one of c's addresses has failed. If that was the last of its host
// name's to fail, the name may have moved.
func (a *addresses) blame(c *Conn, addr int) {
	contact, failed := c.Target(), c.Target().Endpoints[addr]
	if len(contact.Endpoints) > 1 {
		a.standings.Demote(contact.addr(addr), a.clock.Now, a.cfg.ConnectTimeout)
	}
	if failed.Host == "" {
		return
	}
	for other, e := range contact.Endpoints {
		if other != addr && e.Host == failed.Host && !a.standings.Demoted(contact.addr(other), a.clock.Now) {
			return
		}
	}
	if c.peer.source.dialable == contact {
		c.peer.source.markStale()
	}
	a.hosts.Doubt(addrs.HostOf(contact.Family, failed.Host), failed.IP, c.try.started)
}
