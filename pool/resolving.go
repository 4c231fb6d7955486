package pool

import "time"

// Job is one call of the Resolver, or one name look-up. A peer has at most one,
// whose answer serves all its dials. Other peers may share a look-up (lookups.go).
type Job struct {
	Peer string
	// Contact holds the names to look up. It is nil for the Resolver.
	Contact *Contact
	// Host is the one name to look up, if Contact has Endpoints. Answer with
	// [Pool.LookedUp] in place of [Pool.Resolved].
	Host     string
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

	permit
	began    time.Duration
	timer    timer
	question *question
}

func (j *Job) stage() Stage {
	if j.Contact == nil {
		return StageResolve
	}
	return StageLookup
}

func (pl *Pool) startJob(p *peer, g *gate) {
	j, op := &Job{Peer: p.name, began: pl.now}, OpResolve
	if g == &pl.lookups {
		j.Contact, j.began, op = p.contact, pl.now-p.resolveTook, OpLookup
	}
	j.Failed, j.FailedErr, j.Fallback = p.failed, p.failedErr, p.doubted
	j.Deadline = pl.tryDeadline(p, j.began)
	if j.Contact != nil && p.search != nil {
		pl.aimLookup(j, p.search)
	}
	j.timer.Value = j
	pl.arm(&j.timer, j.Deadline)
	p.job, p.wantsFreshTry = j, p.wantsFreshTry && p.dials.len > 0
	p.dequeue()
	j.job, j.started = j, pl.now
	j.take(g, p)
	pl.watchForStall(&j.permit)
	pl.do(Action{Op: op, Job: j})
}

func (j *Job) expire(pl *Pool) {
	pl.abortJob(j)
	pl.jobFailed(j, &tryTimeout{j.stage(), pl.now - j.began}, FaultPeer)
}

// Resolved answers a job with a contact. After a look-up its Addrs is positive.
func (pl *Pool) Resolved(j *Job, c *Contact) {
	p := j.peer
	if p.job != j {
		return
	}
	pl.endJob(j)
	pl.succeeded(&j.permit)
	p.displacedAt = 0
	if j.Contact == nil {
		p.setContact(c, false)
	} else {
		p.dialable, p.lookedUpAt = c, pl.now
	}
	p.resolveTook = pl.now - j.began
	if pl.wanted(p) == 0 && !p.dedicated {
		pl.finishTry(p)
	}
}

// finishTry carries on a try whose waiters left while it was resolving, if that
// costs nobody anything. The other end of a punch has already begun.
func (pl *Pool) finishTry(p *peer) {
	switch {
	case p.dials.len > 0 || p.established > 0 || pl.atLimit(p) || pl.exhausted():
	case p.dialable == nil && !pl.findAddresses(p):
		if !p.lookupUnderWay() && pl.lookups.running < pl.lookups.limit {
			pl.startJob(p, &pl.lookups)
		}
	case pl.hasSpare():
		pl.dial(p, nil)
	}
}

// ResolveFailed answers a job with an error.
func (pl *Pool) ResolveFailed(j *Job, err error, fault Fault) {
	switch {
	case j.peer.job != j:
	case j.question == nil:
		pl.endJob(j)
		pl.jobFailed(j, err, fault)
	case pl.reached(j.Deadline):
		// The deadline was its owner's, so the other askers do not fail with it.
		pl.abortJob(j)
		pl.jobFailed(j, err, fault)
	default:
		pl.endJob(j)
		for s := range j.question.askers.all() {
			pl.nameFailed(s, err, fault)
		}
	}
}

// jobFailed deals with j's owner alone.
func (pl *Pool) jobFailed(j *Job, err error, fault Fault) {
	p := j.peer
	if j.question != nil {
		pl.nameFailed(p.search, err, fault)
		return
	}
	pl.reportJobFailed(p, j.stage(), j.began, err)
	if j.Contact == nil && p.doubted != nil {
		p.nextSource()
		return
	}
	pl.failTry(p, nil, j.stage(), j.began, err, fault)
}

func (pl *Pool) reportJobFailed(p *peer, stage Stage, began time.Duration, err error) {
	if pl.detail >= DetailLifecycle {
		pl.report(Event{Type: EventResolveFailed, Peer: p.name, Stage: stage, Duration: pl.now - began, Err: err})
	}
}

// cancelJob ends p's part in any job. A look-up runs on for its other askers.
func (pl *Pool) cancelJob(p *peer) {
	if j := p.job; j != nil {
		if nextOwner := j.nextOwner(); nextOwner != nil {
			pl.passOn(j, nextOwner)
		} else {
			pl.abortJob(j)
		}
	}
	pl.endSearch(p)
}

// abortJob ends j for its other askers too.
func (pl *Pool) abortJob(j *Job) {
	pl.endJob(j)
	pl.setBackAskers(j)
	pl.do(Action{Op: OpCancel, Job: j})
}

func (pl *Pool) endJob(j *Job) {
	j.peer.job, j.peer.resolveTook = nil, 0
	pl.mark(j.peer)
	if j.question != nil {
		j.question.job = nil
	}
	pl.giveBack(&j.permit)
	pl.timers.Remove(&j.timer)
}
