package pool

import (
	"context"
	"errors"

	"github.com/berth/berth/pool/internal/addrs"
	"github.com/berth/berth/pool/internal/list"
)

// A try whose contact has a Dial opens no socket itself. The Dial may ask the pool for sockets,
// with "inner" checkouts: dedicated ones that name the try in [Waiter.Within]. Their host names
// are looked up as usual. The first socket connects in the try's own slot.
//
// A second socket that is open at the same time needs another slot, and so becomes a connection
// of its own. It does not wait for a dial permit, because every permit may be held by a try
// that is waiting for such a socket.

var errNoSecondSlot = errors.New("a Dial has asked for a second socket, and every slot (max_connections, or its class's max) belongs to a Dial that has done the same")

// innerDials is a try's side of its inner checkouts.
type innerDials struct {
	// askers holds their peers until they are answered.
	askers list.List[peer]
	// racing is the one whose addresses, target, are being raced.
	racing *peer
	target *Contact
	// occupied says that the winner of a race is still open.
	occupied bool
	// hopeless counts those of the asked that have failed for good.
	asked, hopeless int
}

// An asker is a dedicated peer's side of an inner checkout.
type asker struct {
	try      *Conn
	inAskers list.Node[peer]
}

// innerQueues holds the askers that are ready to connect: in their try's slot, or in another.
type innerQueues struct{ sameSlot, otherSlot list.List[peer] }

// Target returns what c's OpConnects are about: its contact, or an inner checkout's.
func (c *Conn) Target() *Contact {
	if c.try != nil && c.try.inner != nil && c.try.inner.target != nil {
		return c.try.inner.target
	}
	return c.contact
}

func (in *innerDials) slotIsFree() bool { return in.racing == nil && !in.occupied }

// isInner reports whether w is for a try that is still in its Dial.
func (w *Waiter) isInner() bool { return w.Within != nil && w.Within.state == stateConnecting }

// joinTry makes p, the peer of an inner checkout, an asker of c.
func (p *peer) joinTry(c *Conn) {
	if c.try.inner == nil {
		c.try.inner = new(innerDials)
	}
	p.asker = &asker{try: c}
	c.try.inner.askers.Push(&p.asker.inAskers, p)
	c.try.inner.asked++
}

func (p *peer) isRacingInside() bool { return p.asker != nil && p.asker.try.try.inner.racing == p }

// queueInner takes the place of the dial queue for an asker.
func (a *admission) queueInner(p *peer) {
	queue := &a.inner.otherSlot
	if p.asker.try.try.inner.slotIsFree() {
		queue = &a.inner.sameSlot
	}
	if !p.inWarmUps.In(queue) {
		p.dequeue()
		a.noteDemand()
		queue.Push(&p.inWarmUps, p)
	}
}

// admitInner moves one asker on, and reports whether it could.
func (pl *Pool) admitInner() bool {
	q := &pl.admission.inner
	if q.sameSlot.Len()+q.otherSlot.Len() == 0 || pl.exhaustion.active() {
		return false
	}
	if p := q.sameSlot.First(); p != nil {
		pl.addresses.raceInside(p)
		return true
	}
	if pl.admitSecondSocket(ReasonEvicted) {
		return true
	}
	p := q.deadlocked(pl.slots.open)
	if p != nil {
		pl.Cancel(p.waiters.First(), errNoSecondSlot)
	}
	return p != nil
}

// admitSecondSocket starts the dial of the first asker that needs a slot of its own, if there is
// room. One that waits for its class's max holds up no other.
func (pl *Pool) admitSecondSocket(reason Reason) bool {
	for p := range pl.admission.inner.otherSlot.All() {
		if p.waiters.Len() == 0 || pl.exhaustion.active() {
			break
		}
		cl := p.class.claim(true, p.waiters.First().arrived())
		if victim, ok := pl.room(cl); ok {
			pl.dial(p, victim, reason)
			return true
		} else if !cl.ownOnly {
			break
		}
	}
	return false
}

// deadlocked returns an asker that could only get its slot from a try which waits likewise, or nil.
func (q *innerQueues) deadlocked(open int) *peer {
	tries, inClass := map[*Conn]bool{}, map[*class]int{}
	for p := range q.otherSlot.All() {
		if try := p.asker.try; !tries[try] {
			tries[try] = true
			inClass[try.peer.class]++
		}
		if k := p.class; len(tries) >= open || k.atMax() && inClass[k] >= k.usage.conns {
			return p
		}
	}
	return nil
}

func (a *addresses) raceInside(p *peer) {
	a.peers.mark(p)
	p.dequeue()
	if c := p.asker.try; c.try.inner.slotIsFree() {
		t := c.try
		t.inner.racing, t.inner.target, t.worst = p, p.source.dialable, addrFailure{}
		a.startRace(c)
		c.armTry(a.clock)
	}
}

// ConnectedInside is [Pool.Connected] for a race whose [Conn.Target] is not c's contact. It
// returns the checkout that is to have the socket, which gets no other answer. If it returns
// nil, nobody wants the socket any more.
func (pl *Pool) ConnectedInside(c *Conn, target *Contact, addr int) *Waiter {
	if c.state != stateConnecting || c.Target() != target || !c.try.race.IsPending(addr) {
		return nil
	}
	t, w := c.try, c.try.inner.racing.waiters.First()
	if w == nil { // it has just been cancelled
		return nil
	}
	pl.win(c, addr)
	pl.addresses.succeeded(c, t)
	t.inner.occupied = true
	pl.addresses.endRaceInside(c)
	pl.dismiss(w)
	return w
}

// ClosedInside says that the socket which [Pool.ConnectedInside] gave away is closed.
func (pl *Pool) ClosedInside(c *Conn) {
	if c.state == stateConnecting {
		c.try.inner.occupied = false
		c.try.inner.markAskers(&pl.peers)
	}
}

func (in *innerDials) markAskers(ps *peers) {
	for p := range in.askers.All() {
		ps.mark(p)
	}
}

// endRaceInside ends the race for an asker. The try keeps any extra slots that the race
// took, since their sockets may have yet to close.
func (a *addresses) endRaceInside(c *Conn) {
	t := c.try
	t.inner.racing, t.inner.target, t.race, t.nextStep = nil, nil, addrs.Race{}, 0
	c.armTry(a.clock)
	c.try.inner.markAskers(a.peers)
}

// raceFailedInside runs when the last address of an asker has failed.
func (pl *Pool) raceFailedInside(c *Conn) {
	t, p := c.try, c.try.inner.racing
	pl.addresses.endRaceInside(c)
	p.noteInnerFault(t.worst.fault)
	pl.failTry(p, nil, failure{StageConnect, pl.clock.Now, t.worst.err, t.worst.fault})
}

// leaveTry runs when p has no waiter left, or its try no Dial.
func (a *addresses) leaveTry(p *peer) {
	if c := p.asker.try; p.isRacingInside() {
		a.blamePending(c)
		for addr := range c.try.race.Pending() {
			a.out.add(Action{Op: OpDisconnect, Conn: c, Addr: addr})
		}
		a.endRaceInside(c)
	}
	a.peers.mark(p)
	p.dequeue()
	p.asker.inAskers.Unlink()
	p.asker = nil
}

// endInner runs when c's Dial has returned a link, whose sockets the driver has dealt with. The
// checkouts that are left become ordinary ones, unless failed says that the try is over.
func (pl *Pool) endInner(c *Conn, failed bool) {
	t := c.try
	if t.inner == nil {
		return
	}
	t.inner.racing, t.race = nil, addrs.Race{}
	for p := t.inner.askers.First(); p != nil; p = t.inner.askers.First() {
		if pl.addresses.leaveTry(p); failed && p.waiters.Len() > 0 {
			pl.Cancel(p.waiters.First(), context.Canceled)
		}
	}
	t.inner = nil
}

func (p *peer) noteInnerFault(fault Fault) {
	if p.asker != nil && fault == FaultPermanent {
		p.asker.try.try.inner.hopeless++
	}
}

// faultOfDial makes a Dial's failure permanent if all its sockets failed permanently, as when
// the control hook refuses them. The Dial's own error may not show that: database drivers
// often replace the errors of their dialer.
func (t *try) faultOfDial(fault Fault) Fault {
	if in := t.inner; fault == FaultPeer && in != nil && in.hopeless == in.asked {
		return FaultPermanent
	}
	return fault
}
