package pool

// An adoption waits for a slot like a dial, but needs no contact and no permit.

func (pl *Pool) queueAdoption(w *Waiter) {
	w.peer.adopting++
	pl.noteDemand()
	pl.adoptions.push(&w.place, w)
	pl.unsettled = true
}

func (pl *Pool) requeueAdopters(p *peer) {
	for w := range p.adopters.all() {
		pl.noteDemand()
		pl.adoptions.push(&w.place, w)
	}
	pl.unsettled = true
}

func (pl *Pool) admitAdoption() bool {
	w := pl.adoptions.first()
	if w == nil {
		return false
	}
	p := w.peer
	switch {
	case pl.atLimit(p):
		p.adopters.push(&w.place, w)
	case pl.hasRoom(1, true, w.arrived):
		w.place.unlink()
		w.slot = pl.newConn(p, w.Punched)
		w.slot.try.adopter = w
		pl.reserve(w.slot, 1, true, nil)
		pl.advance(p)
	default:
		return false
	}
	return true
}

func (pl *Pool) adopt(c *Conn) {
	w := c.try.adopter
	c.try.adopter, w.slot = nil, nil
	pl.setState(c, stateHandshaking)
	pl.dismiss(w)
	pl.do(Action{Op: OpAdopt, Conn: c, Waiter: w})
}

func (pl *Pool) dismissAdoption(w *Waiter) {
	w.peer.adopting--
	pl.unsettled = true
	if c := w.slot; c != nil {
		c.try.adopter, w.slot = nil, nil
		pl.close(c, ReasonAbandoned, nil)
	}
}

// failAdoptions fails the adoptions of p, wherever they wait.
func (pl *Pool) failAdoptions(p *peer, cause error) {
	if p.adopting == 0 {
		return
	}
	for c := range p.conns.all() {
		if c.try != nil && c.try.adopter != nil {
			pl.fail(c.try.adopter, cause)
		}
	}
	for _, queue := range []*list[Waiter]{&p.adopters, &pl.adoptions} {
		for w := range queue.all() {
			if w.peer == p {
				pl.fail(w, cause)
			}
		}
	}
}
