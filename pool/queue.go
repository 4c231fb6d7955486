package pool

// A peerQueue holds peers that lack the same thing, in order of arrival. Fresh
// peers, which may displace a stalled try, have a list of their own so that the
// first of them is found without a scan.
type peerQueue struct {
	fresh, troubled list[peer]
	lastTicket      uint64
}

func (q *peerQueue) len() int { return q.fresh.len + q.troubled.len }

// first returns the peer that has waited longest, passing over except.
func (q *peerQueue) first(except *peer) *peer {
	fresh, troubled := firstBut(&q.fresh, except), firstBut(&q.troubled, except)
	if fresh == nil || troubled != nil && troubled.ticket < fresh.ticket {
		return troubled
	}
	return fresh
}

func firstBut(l *list[peer], except *peer) *peer {
	p := l.first()
	if p != nil && p == except {
		return p.place.next.value()
	}
	return p
}

func (q *peerQueue) listFor(p *peer) *list[peer] {
	if p.fresh() {
		return &q.fresh
	}
	return &q.troubled
}

func (q *peerQueue) pushBack(p *peer) {
	q.lastTicket++
	p.queue, p.ticket = q, q.lastTicket
	q.listFor(p).push(&p.place, p)
}

func (q *peerQueue) pushFront(p *peer) {
	p.queue, p.ticket = q, 0
	q.listFor(p).pushFront(&p.place, p)
}

// moveTo puts p in q, or in no queue if q is nil. A peer that is already there
// keeps its place.
func (pl *Pool) moveTo(p *peer, q *peerQueue) {
	if p.dialable != p.queuedFor {
		// The new contact may need fewer slots.
		p.queuedFor, pl.unsettled = p.dialable, true
	}
	if q == p.queue && (q == nil || p.place.list == q.listFor(p)) {
		return
	}
	pl.unsettled = true
	if q == nil {
		p.place.unlink()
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
