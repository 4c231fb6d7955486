package pool

import "github.com/berth/berth/pool/internal/list"

// An adoption waits for a slot like a dial, but needs no contact and no permit.
type adoption struct {
	inPeer list.Node[Waiter]
	// conn is set while it waits for its victim to close.
	conn *Conn
}

// peerAdoptions holds one peer's adoptions.
type peerAdoptions struct {
	// blocked are those of them that wait for the peer's own limit, not for a slot.
	all, blocked list.List[Waiter]
	// retried is the one of those that has gone back to the pool's queue.
	retried *Waiter
}

func (a *adoption) dropConn() { a.conn.try.adoption, a.conn = nil, nil }

func (a *peerAdoptions) leaveQueue(w *Waiter) {
	if w.inList.Unlink(); a.retried == w {
		a.retried = nil
	}
}

func (a *admission) queueAdoption(w *Waiter) {
	w.adoption = &adoption{}
	w.peer.adoptions.all.Push(&w.adoption.inPeer, w)
	a.noteDemand()
	a.adoptions.Push(&w.inList, w)
}

// retryAdoption puts the first adoption that waited for p's limit back in the pool's
// queue. Only one goes at a time, since the rest would meet the limit again.
func (a *admission) retryAdoption(p *peer) {
	if own := &p.adoptions; own.blocked.Len() > 0 && own.retried == nil && !p.atLimit() {
		own.retried = own.blocked.First()
		a.noteDemand()
		a.adoptions.Push(&own.retried.inList, own.retried)
	}
}

// admitAdoption moves the first adoption on, and reports whether it could.
func (pl *Pool) admitAdoption(reason Reason) bool {
	w := pl.admission.adoptions.First()
	if w == nil {
		return false
	}
	switch p, a := w.peer, &w.peer.adoptions; {
	case p.atLimit() && w == a.retried:
		a.retried = nil
		a.blocked.PushFront(&w.inList, w)
	case p.atLimit():
		a.blocked.Push(&w.inList, w)
	default:
		victim, ok := pl.room(claim{kind: claimDial, class: p.class, contender: true, since: w.arrived()})
		if !ok {
			return false
		}
		a.leaveQueue(w)
		c := pl.conns.add(p, originAdopted, w.Punched)
		w.adoption.conn, c.try.adoption = c, w
		pl.reserve(c, victim, reason)
	}
	return true
}

func (pl *Pool) beginAdoption(c *Conn) {
	w := c.try.adoption
	pl.report.created(c)
	w.adoption.dropConn()
	pl.setState(c, stateHandshaking)
	pl.dismiss(w)
	pl.out.add(Action{Op: OpAdopt, Conn: c, Waiter: w})
}

func (pl *Pool) dismissAdoption(w *Waiter) {
	w.peer.adoptions.leaveQueue(w)
	w.adoption.inPeer.Unlink()
	if c := w.adoption.conn; c != nil {
		w.adoption.dropConn()
		pl.close(c, ReasonAbandoned, nil)
	}
}

func (pl *Pool) failAdoptions(p *peer, cause error) {
	for w := range p.adoptions.all.All() {
		pl.Cancel(w, cause)
	}
}
