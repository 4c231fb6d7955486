package pool

// mark notes that p has changed. Every function that adds or ends a waiter, a
// connection, a job or a rest calls it, so their callers need not.
func (pl *Pool) mark(p *peer) {
	if p.marked {
		return
	}
	if p.inList.list == &pl.cache {
		// It may be in use again, and must not be trimmed before it is advanced.
		p.inList.unlink()
	}
	if p.pursuit == &pl.noPursuit {
		pl.beginPursuit(p)
	}
	p.marked, pl.marked = true, append(pl.marked, p)
}

func (pl *Pool) advanceMarked() {
	for i := 0; i < len(pl.marked); i++ {
		p := pl.marked[i]
		if p.resort {
			pl.resortSpares(p)
		}
		pl.advance(p)
		pl.endPursuitIfOver(p)
		p.marked, pl.marked[i] = false, nil
	}
	pl.marked, pl.unsettled = pl.marked[:0], true
}

// advance finds what p's next dial lacks, and puts p in the one queue for that.
func (pl *Pool) advance(p *peer) {
	if p.waiters.len == 0 {
		pl.loseDemand(p)
	} else {
		pl.dropClearedDials(p)
	}
	pl.retryForLaterWaiter(p)
	stage, g := pl.obstacle(p)
	if p.job == nil && stage != StageLookup {
		pl.endSearch(p)
	}
	switch {
	case g == nil:
		p.dequeue()
	case g == &pl.resolvers && p.nested:
		// The Resolver that waits for p may hold the gate's last permit.
		pl.startJob(p, g)
	case stage != StageNone:
		pl.enqueue(p, g)
	case p.inList.list != &pl.warmQueue:
		p.dequeue()
		pl.warmQueue.push(&p.inList, p)
	}
	pl.countStages(p, stage)
	pl.countShare(p)
	if c := p.dials.first(); c != nil {
		c.try.noteOrphan()
	}
	if p.job != nil {
		p.job.noteOrphan()
	}
	if p.settings.Min > 0 && p.idle.len > 0 {
		// Those that went idle while p was at its minimum have no timer yet.
		pl.armAgeIfSooner(p.idle.first())
	}
	if p.blockedAdoptions.len > 0 && p.retriedAdoption == nil && !pl.atLimit(p) {
		pl.retryAdoption(p)
	}
	if p.waiters.len == 0 {
		pl.forgetIfUnused(p)
	}
}

// wanted returns how many dials p should have in flight.
func (pl *Pool) wanted(p *peer) int {
	if p.settings.Min == 0 || !pl.keepsWarm(p) || pl.closed || p.warmAfter != 0 {
		return p.waiters.len
	}
	return max(p.waiters.len, p.settings.Min-p.established)
}

// obstacle says what p's next dial waits for, and the gate if peers compete for
// that. A gate with no stage is for a dial that nobody waits for.
func (pl *Pool) obstacle(p *peer) (Stage, *gate) {
	switch {
	case pl.wanted(p) <= p.dials.len && !p.wantsFreshTry:
		p.lostTurn = false
		return StageNone, nil
	case pl.atLimit(p) || p.punchedOut:
		return StagePeerLimit, nil
	case p.restUntil != 0 || p.outOfTries || p.massFailures > 0:
		return StageBackoff, nil
	case p.job != nil:
		return p.job.stage(), nil
	case p.punching():
		return p.dials.first().stage(), nil
	case pl.atDialLimit(p):
		return StagePermit, nil
	case p.contact == nil:
		return StageResolve, &pl.resolvers
	case p.contact.Punched && p.notePunchedOut():
		return StagePeerLimit, nil
	case pl.needsAddresses(p) && !pl.findAddresses(p):
		if p.lookupUnderWay() {
			return StageLookup, nil
		}
		return StageLookup, &pl.lookups
	case p.waiters.len <= p.dials.len && !p.wantsFreshTry:
		return StageNone, &pl.dialling
	}
	return stageQueued, &pl.dialling
}

// needsAddresses ignores expiry while p is queued to dial: dialOrLookUp checks that.
func (pl *Pool) needsAddresses(p *peer) bool {
	return p.dialable == nil || p.gate != &pl.dialling && p.inList.list != &pl.warmQueue && pl.addrsExpired(p)
}

// atDialLimit allows a peer that has just failed only one try at a time.
func (pl *Pool) atDialLimit(p *peer) bool {
	return p.dials.len >= pl.cfg.MaxConnecting || p.dials.len > 0 && p.failures > 0
}

// loseDemand drops what p kept only for the sake of its waiters.
func (pl *Pool) loseDemand(p *peer) {
	p.nested, p.longest = false, delay{}
	if p.job != nil {
		pl.passOnIfWanted(p.job)
	}
	if p.dedicated {
		pl.abortTries(p, ReasonAbandoned, nil)
		p.restUntil = 0
	}
	if p.restUntil != 0 {
		return
	}
	p.outOfTries = false
	if p.dials.len > 0 || p.job != nil || pl.wanted(p) > 0 {
		return
	}
	pl.endSeries(p)
	if p.contact != nil && p.contact.Punched {
		p.dropContact()
	}
}

// dropClearedDials makes way for dials whose connections p's waiters can use.
// Those from before a Clear are the oldest.
func (pl *Pool) dropClearedDials(p *peer) {
	for c := p.dials.first(); c != nil && c.closeReason == ReasonCleared; c = p.dials.first() {
		pl.close(c, ReasonCleared, nil)
	}
}

func (p *peer) punching() bool {
	c := p.dials.first()
	return c != nil && c.punched
}
