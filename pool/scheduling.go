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
	p.marked, pl.marked = true, append(pl.marked, p)
}

func (pl *Pool) advanceMarked() {
	for i := 0; i < len(pl.marked); i++ {
		p := pl.marked[i]
		if p.resort {
			pl.resortSpares(p)
		}
		pl.advance(p)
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
	stage, queue := pl.obstacle(p)
	if queue == &pl.resolvers.queue && p.nested {
		// The Resolver that waits for p may hold the gate's last permit.
		pl.startJob(p, &pl.resolvers)
		queue = nil
	}
	pl.moveTo(p, queue)
	pl.countStages(p, stage)
	if p.stalled > 0 {
		pl.placeStalled(p)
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
	if p.settings.Min == 0 || p.paused || pl.closed || p.warmAfter != 0 {
		return p.waiters.len
	}
	return max(p.waiters.len, p.settings.Min-p.established)
}

// obstacle says what p's next dial waits for, and the queue for it if peers
// compete for that.
func (pl *Pool) obstacle(p *peer) (Stage, *peerQueue) {
	switch {
	case pl.wanted(p) <= p.dials.len:
		p.lostTurn = false
		return StageNone, nil
	case pl.atLimit(p) || p.punchedOut:
		return StagePeerLimit, nil
	case p.restUntil != 0 || p.outOfTries:
		return StageBackoff, nil
	case p.job != nil:
		return p.job.stage(), nil
	case p.punching():
		return p.dials.first().stage(), nil
	case p.dials.len >= pl.cfg.MaxConnecting, p.dials.len > 0 && p.failures > 0:
		return StagePermit, nil
	case p.contact == nil:
		return StageResolve, &pl.resolvers.queue
	case p.contact.Punched && p.notePunchedOut():
		return StagePeerLimit, nil
	case p.dialable == nil, p.queue != &pl.dialQueue && p.queue != &pl.warmQueue && pl.addrsExpired(p):
		return StageLookup, &pl.lookups.queue
	case p.waiters.len <= p.dials.len:
		return StageNone, &pl.warmQueue
	}
	return stageQueued, &pl.dialQueue
}

// loseDemand drops what p kept only for the sake of its waiters.
func (pl *Pool) loseDemand(p *peer) {
	p.nested, p.longest = false, delay{}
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

// A peerQueue holds peers that lack the same thing, in order of arrival. Fresh
// peers, which may displace a stalled try, have a list of their own so that the
// first of them is found without a scan.
type peerQueue struct {
	fresh, failing list[peer]
	lastTicket     uint64
}

func (q *peerQueue) len() int { return q.fresh.len + q.failing.len }

// first returns the peer that has waited longest, passing over except.
func (q *peerQueue) first(except *peer) *peer {
	fresh, failing := firstBut(&q.fresh, except), firstBut(&q.failing, except)
	if fresh == nil || failing != nil && failing.ticket < fresh.ticket {
		return failing
	}
	return fresh
}

func firstBut(l *list[peer], except *peer) *peer {
	p := l.first()
	if p != nil && p == except {
		return p.inList.next.value()
	}
	return p
}

func (q *peerQueue) listFor(p *peer) *list[peer] {
	if p.fresh() {
		return &q.fresh
	}
	return &q.failing
}

func (q *peerQueue) pushBack(p *peer) {
	q.lastTicket++
	p.queue, p.ticket = q, q.lastTicket
	q.listFor(p).push(&p.inList, p)
}

func (q *peerQueue) pushFront(p *peer) {
	p.queue, p.ticket = q, 0
	q.listFor(p).pushFront(&p.inList, p)
}

// moveTo puts p in q, or in no queue if q is nil. A peer that is already there
// keeps its place.
func (pl *Pool) moveTo(p *peer, q *peerQueue) {
	if q == p.queue && (q == nil || p.inList.list == q.listFor(p)) {
		return
	}
	if q == nil {
		p.inList.unlink()
		p.queue = nil
		return
	}
	if q == &pl.dialQueue {
		pl.noteDemand()
		if p.lostTurn {
			q.pushFront(p)
			return
		}
	}
	if !p.lostTurn {
		p.queuedAt = pl.now
	}
	q.pushBack(p)
}
