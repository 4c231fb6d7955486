package pool

import (
	"errors"
	"net/netip"
	"time"
)

// Job is one call of the Resolver, or one name look-up. A peer has at most one,
// whose answer serves all its dials. Other peers may share a look-up.
type Job struct {
	Peer string
	// Host is the name to look up, in Family. It is empty for the Resolver.
	Host     string
	Family   uint8
	Deadline time.Duration
	// Failed is the last contact that has cost the peer one of its present series of
	// tries, or nil, and FailedErr is why.
	Failed    *Contact
	FailedErr error
	// Fallback is a contact that a caller gave for the peer, and that has since failed.
	// It is used if the Resolver has no answer. A driver with no Resolver answers with it.
	Fallback *Contact
	// Data is the driver's.
	Data any

	work  work
	began time.Duration
	timer timer
	// question is nil for the Resolver.
	question *question
}

func (j *Job) running() bool { return j.work.peer.job == j }

func (j *Job) stage() Stage {
	if j.question == nil {
		return StageResolve
	}
	return StageLookup
}

func (a *addresses) startJob(p *peer, g *gate) {
	j := &Job{Peer: p.name, began: a.clock.Now, Failed: p.series.failed, FailedErr: p.series.failedErr, Fallback: p.source.doubted}
	op := OpResolve
	if g == a.lookups {
		op, j.Family, j.began = OpLookup, p.source.contact.Family, j.began-p.resolveTook
	}
	if j.Deadline = p.tryDeadline(j.began, a.clock.Now); op == OpLookup {
		a.aim(j, p.search)
	}
	j.timer.Value, j.work.job, p.job = j, j, j
	a.clock.Arm(&j.timer, j.Deadline)
	p.series.noteJob(p.dials.Len())
	g.endTurn(p)
	p.dequeue()
	j.work.takePermit(g, p)
	j.work.start()
	a.out.add(Action{Op: op, Job: j})
}

func (j *Job) expire(pl *Pool) {
	pl.addresses.abortJob(j)
	pl.jobFailed(j, &tryTimeout{j.stage(), pl.clock.Now - j.began}, FaultPeer)
}

// Resolved answers an [OpResolve].
func (pl *Pool) Resolved(j *Job, c *Contact) {
	if p := j.work.peer; j.running() {
		j.end()
		j.work.succeeded()
		p.series.noteDisplaced(0)
		p.source.set(c, false)
		p.resolveTook = pl.clock.Now - j.began
		pl.finishUnwantedTry(p)
	}
}

// LookedUp answers an [OpLookup] with the name's addresses, best first.
func (pl *Pool) LookedUp(j *Job, ips []netip.Addr) {
	if len(ips) == 0 {
		pl.ResolveFailed(j, errors.New("the host name has no address"), FaultPermanent)
	} else if j.running() {
		j.end()
		j.work.succeeded()
		pl.addresses.answer(j.question, ips)
		pl.finishUnwantedTry(j.work.peer)
	}
}

// finishUnwantedTry goes on to dial a peer whose waiters left while it was being resolved, if
// the pool has room to spare. For a punch, the Resolver has already told the other end to start.
func (pl *Pool) finishUnwantedTry(p *peer) {
	switch {
	case pl.wanted(p) > 0 || p.dedicated || pl.closed:
	case p.dials.Len() > 0 || p.count.established > 0 || p.atLimit() || pl.exhaustion.active():
	case p.source.dialable == nil && !pl.addresses.find(p):
		if !p.lookupUnderWay() && pl.addresses.lookups.hasPermit() {
			pl.addresses.startJob(p, pl.addresses.lookups)
		}
	case pl.hasSpare() && p.mayDialUnasked():
		pl.dial(p, nil, ReasonNone)
	}
}

// ResolveFailed answers a job with an error.
func (pl *Pool) ResolveFailed(j *Job, err error, fault Fault) {
	switch {
	case !j.running():
	case j.question == nil:
		j.end()
		pl.jobFailed(j, err, fault)
	case pl.clock.Reached(j.Deadline):
		// The deadline was its owner's, so the other askers do not fail with it.
		pl.addresses.abortJob(j)
		pl.jobFailed(j, err, fault)
	default:
		j.end()
		// A failure can pause a peer, which takes its followers off the list too.
		for askers := &j.question.askers; askers.Len() > 0; {
			pl.nameFailed(askers.First(), err, fault)
		}
	}
}

// jobFailed deals with j's owner alone.
func (pl *Pool) jobFailed(j *Job, err error, fault Fault) {
	p := j.work.peer
	if j.question != nil {
		pl.nameFailed(p.search, err, fault)
		return
	}
	f := failure{StageResolve, j.began, err, fault}
	if pl.report.jobFailed(p, f); p.source.doubted != nil {
		p.nextSource()
	} else {
		pl.failTry(p, nil, f)
	}
}

// nameFailed leaves out the name that s waits for. It costs a try if nothing else is left.
func (pl *Pool) nameFailed(s *search, err error, fault Fault) {
	p := s.peer
	pl.report.jobFailed(p, failure{StageLookup, s.began, err, fault})
	if s.worst.keep(addrFailure{err: err, fault: fault}); s.hasAlternative() && fault != FaultDescriptors {
		pl.addresses.moveOn(s, nil)
		return
	}
	pl.addresses.endSearch(p)
	p.resolveTook = 0
	p.noteInnerFault(s.worst.fault)
	pl.failTry(p, nil, failure{StageLookup, s.began, s.worst.err, s.worst.fault})
}

// cancelJob ends p's part in any job. A look-up runs on for its other askers.
func (a *addresses) cancelJob(p *peer) {
	if j := p.job; j != nil && !a.passOn(j, false) {
		a.abortJob(j)
	}
	a.endSearch(p)
}

// abortJob ends j. It counts as a lost try for its other askers, or each would ask again at once.
func (a *addresses) abortJob(j *Job) {
	j.end()
	if owner := j.work.peer; j.question != nil {
		for s := range j.question.askers.All() {
			if p := s.peer; p != owner {
				a.peers.mark(p)
				p.series.noteDisplaced(owner.series.displacedAt)
				p.series.lose(s.began, a.cfg)
			}
		}
	}
	a.out.add(Action{Op: OpCancel, Job: j})
}

func (j *Job) end() {
	p, g := j.work.peer, j.work.gate
	p.job, p.resolveTook = nil, 0
	g.peers.mark(p)
	if j.question != nil {
		j.question.job = nil
	}
	j.work.end()
	g.clock.Stop(&j.timer)
}
