package pool

// A claim is the state of an adoption, which waits for a slot like a dial but
// needs no contact and no permit.
type claim struct {
	inPeer node[Waiter]
	// slot is the connection that is reserving a slot for it.
	slot *Conn
}

func (pl *Pool) queueAdoption(w *Waiter) {
	w.claim = &claim{}
	w.peer.adoptions.push(&w.claim.inPeer, w)
	pl.noteDemand()
	pl.adoptions.push(&w.inList, w)
}

// retryAdoption puts the first adoption that waits for p's limit back in the pool's
// queue. Only one goes at a time, since the rest would meet the limit again.
func (pl *Pool) retryAdoption(p *peer) {
	p.retriedAdoption = p.blockedAdoptions.first()
	pl.noteDemand()
	pl.adoptions.push(&p.retriedAdoption.inList, p.retriedAdoption)
}

func (pl *Pool) admitAdoption() bool {
	w := pl.adoptions.first()
	if w == nil {
		return false
	}
	p := w.peer
	switch {
	case pl.atLimit(p) && w == p.retriedAdoption:
		p.retriedAdoption = nil
		p.blockedAdoptions.pushFront(&w.inList, w)
	case pl.atLimit(p):
		p.blockedAdoptions.push(&w.inList, w)
	case pl.hasRoom(true, w.arrived):
		var victim *Conn
		if pl.open >= pl.cfg.MaxConnections {
			victim = pl.victim(true)
		}
		w.leaveQueue()
		w.claim.slot = pl.newConn(p, originAdopted, w.Punched)
		w.claim.slot.try.adoption = w
		pl.reserve(w.claim.slot, victim)
	default:
		return false
	}
	return true
}

func (w *Waiter) leaveQueue() {
	w.inList.unlink()
	if w.peer.retriedAdoption == w {
		w.peer.retriedAdoption = nil
	}
}

func (pl *Pool) adopt(c *Conn) {
	w := c.try.adoption
	c.try.adoption, w.claim.slot = nil, nil
	pl.setState(c, stateHandshaking)
	pl.dismiss(w)
	pl.do(Action{Op: OpAdopt, Conn: c, Waiter: w})
}

func (pl *Pool) dismissAdoption(w *Waiter) {
	w.leaveQueue()
	w.claim.inPeer.unlink()
	if c := w.claim.slot; c != nil {
		c.try.adoption, w.claim.slot = nil, nil
		pl.close(c, ReasonAbandoned, nil)
	}
}

func (pl *Pool) failAdoptions(p *peer, cause error) {
	for w := range p.adoptions.all() {
		pl.fail(w, cause)
	}
}
