package pool

import (
	"errors"
	"net/netip"
	"time"
)

// firstNameWait is how long a peer's first try waits for one name while its contact
// has other addresses to offer.
const firstNameWait = 2 * time.Second

// A search is one peer's way through the host names of its contact, in order.
type search struct {
	peer    *peer
	contact *Contact
	// next is the endpoint that it has got to, and found holds the addresses so far.
	next  int
	found []Endpoint
	// age is how old the oldest of its answers was when it was taken.
	age time.Duration
	// err is what it fails with if no name has an address.
	err   error
	fault Fault

	// question is the name that it waits for, or nil. began is when its try began,
	// not counting time in queues.
	question   *question
	inQuestion node[search]
	began      time.Duration
}

// A question is a host name that peers wait for. They all queue for a look-up. The
// first to be admitted owns the job, and the rest leave the queue to wait for its answer.
type question struct {
	key    hostKey
	askers list[search]
	job    *Job
}

func (s *search) rest() []Endpoint { return (*s.contact.Endpoints)[s.next:] }

// hasAlternative reports whether s can succeed without its present name.
func (s *search) hasAlternative() bool { return len(s.found) > 0 || len(s.rest()) > 1 }

func (s *search) take(ips []netip.Addr) {
	e := s.rest()[0]
	for _, e.IP = range ips {
		s.found = append(s.found, e)
	}
	s.next++
}

// lookupUnderWay reports whether the name that p waits for is being looked up.
func (p *peer) lookupUnderWay() bool {
	return p.search != nil && p.search.question != nil && p.search.question.job != nil
}

// findAddresses goes as far as the known answers allow, and reports whether that
// has made p's contact dialable. If not, p waits for a look-up.
func (pl *Pool) findAddresses(p *peer) bool {
	if p.contact.Endpoints == nil {
		return false
	}
	if p.search == nil || p.search.contact.Key != p.contact.Key {
		pl.endSearch(p)
		p.search = &search{peer: p, contact: p.contact}
	}
	s := p.search
	for len(s.rest()) > 0 {
		e := s.rest()[0]
		if e.Host == "" {
			s.take([]netip.Addr{e.IP})
		} else if s.question != nil {
			return false
		} else if a := pl.freshAnswer(s.contact.hostKey(e)); a != nil {
			s.age = max(s.age, pl.now-a.at)
			s.take(a.ips)
		} else {
			pl.ask(s, s.contact.hostKey(e))
			return false
		}
	}
	dialable, found := *p.contact, s.found[:min(len(s.found), maxAddrs)]
	if dialable.Punched && dialable.Datagram {
		found = found[:1] // it has one socket
	}
	dialable.Addrs, dialable.Endpoints = len(found), &found
	p.dialable, p.lookedUpAt, p.search = &dialable, pl.now-s.age, nil
	p.fromCache = s.age > 0
	return true
}

func (pl *Pool) ask(s *search, key hostKey) {
	q := pl.questions[key]
	if q == nil {
		q = &question{key: key}
		pl.questions[key] = q
	}
	s.question, s.began = q, pl.now-s.peer.resolveTook
	q.askers.push(&s.inQuestion, s)
	if q.job != nil {
		pl.mark(q.job.peer) // it may have no waiter, and pass the job on
	}
}

// endSearch is for a peer that owns no look-up.
func (pl *Pool) endSearch(p *peer) {
	if s := p.search; s != nil {
		pl.leaveQuestion(s)
		p.search = nil
		pl.mark(p)
	}
}

func (pl *Pool) leaveQuestion(s *search) {
	if q := s.question; q != nil {
		s.inQuestion.unlink()
		if s.question = nil; q.askers.len == 0 {
			delete(pl.questions, q.key)
		}
	}
}

// aimLookup makes j the look-up of the name that s waits for.
func (pl *Pool) aimLookup(j *Job, s *search) {
	q := s.question
	q.job, j.question, j.Host = j, q, s.rest()[0].Host
	for asker := range q.askers.all() {
		asker.began = pl.now - asker.peer.resolveTook
		pl.mark(asker.peer)
	}
	var names time.Duration
	for _, e := range s.rest() {
		if e.Host != "" {
			names++
		}
	}
	share := max((j.Deadline-pl.now)/names, 1)
	if s.hasAlternative() && s.peer.failures == 0 {
		share = min(share, firstNameWait)
	}
	j.Deadline = pl.now + share
}

// nextOwner returns another peer's search that waits for j, or nil.
func (j *Job) nextOwner() *search {
	if j.question != nil {
		for s := range j.question.askers.all() {
			if s.peer != j.peer {
				return s
			}
		}
	}
	return nil
}

// passOn makes another asker the owner of j, which runs on undisturbed.
func (pl *Pool) passOn(j *Job, nextOwner *search) {
	pl.mark(j.peer)
	pl.mark(nextOwner.peer)
	j.peer.job, j.peer.resolveTook = nil, 0
	j.peer, j.began, nextOwner.peer.job = nextOwner.peer, nextOwner.began, j
	nextOwner.peer.dequeue()
}

// passOnIfWanted gives j to a peer that still has a waiter, since a job whose
// owner has no waiter is the first to be displaced.
func (pl *Pool) passOnIfWanted(j *Job) {
	if nextOwner := j.nextOwner(); nextOwner != nil && nextOwner.peer.waiters.len > 0 {
		pl.passOn(j, nextOwner)
	}
}

// setBackAskers counts j, which has been given up as stalled, as a lost try for every
// peer that waited for it. Otherwise each would retry the name at once.
func (pl *Pool) setBackAskers(j *Job) {
	if j.question == nil {
		return
	}
	for s := range j.question.askers.all() {
		if p := s.peer; p != j.peer {
			p.displaced++
			p.displacedAt = j.peer.displacedAt
			pl.startClock(p, s.began)
			pl.armPeer(p)
		}
	}
}

// LookedUp answers a job that has a Host with that name's addresses, best first.
func (pl *Pool) LookedUp(j *Job, ips []netip.Addr) {
	if j.peer.job != j {
		return
	}
	if len(ips) == 0 {
		pl.ResolveFailed(j, errors.New("the host name has no address"), FaultPermanent)
		return
	}
	ips = ips[:min(len(ips), maxAddrs)]
	pl.endJob(j)
	pl.succeeded(&j.permit)
	pl.keepAnswer(j.question.key, ips)
	for s := range j.question.askers.all() {
		s.take(ips)
		s.peer.displacedAt = 0
		pl.moveOn(s)
	}
	if pl.wanted(j.peer) == 0 && !j.peer.dedicated {
		pl.finishTry(j.peer)
	}
}

// moveOn follows the end of the wait for one of s's names.
func (pl *Pool) moveOn(s *search) {
	pl.leaveQuestion(s)
	s.peer.resolveTook = pl.now - s.began
	pl.mark(s.peer)
}

// nameFailed leaves out the name that s waits for. It costs a try if nothing else is left.
func (pl *Pool) nameFailed(s *search, err error, fault Fault) {
	p := s.peer
	pl.reportJobFailed(p, StageLookup, s.began, err)
	if s.err == nil || faultWeights[fault] > faultWeights[s.fault] {
		s.err, s.fault = err, fault
	}
	if s.hasAlternative() && fault != FaultDescriptors {
		s.take(nil)
		pl.moveOn(s)
		return
	}
	pl.endSearch(p)
	p.resolveTook = 0
	pl.failTry(p, nil, StageLookup, s.began, s.err, s.fault)
}
