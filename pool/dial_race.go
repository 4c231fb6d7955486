package pool

import "github.com/berth/berth/pool/internal/addrs"

// addrFailure is what a try reports if every address fails.
type addrFailure struct {
	err   error
	fault Fault
	addr  int
}

// faultWeights says which of its addresses' faults is a try's. The pool must act on
// a lack of descriptors, and a try is hopeless only if each address is.
var faultWeights = [...]int{FaultPermanent: 0, FaultPorts: 1, FaultPeer: 2, FaultDescriptors: 3}

// keep chooses the weightiest fault, and then the contact's first address.
func (f *addrFailure) keep(other addrFailure) {
	if f.err == nil || faultWeights[other.fault] > faultWeights[f.fault] || other.fault == f.fault && other.addr < f.addr {
		*f = other
	}
}

// startRace connects to the most promising address of c's target.
func (a *addresses) startRace(c *Conn) {
	c.try.race = addrs.NewRace(a.order(c))
	a.connectNext(c)
}

func (a *addresses) connectNext(c *Conn) {
	t, now := c.try, a.clock.Now
	addr := t.race.Start(now, t.deadline)
	t.nextStep = t.race.NextStart(now)
	a.out.add(Action{Op: OpConnect, Conn: c, Addr: addr})
	if len(c.Target().Endpoints) > 1 {
		a.standings.Dialled(c.Target().addr(addr))
	}
}

// race starts the next address in a further slot, or else in the slot of the oldest one.
func (pl *Pool) race(c *Conn) {
	t, full, now := c.try, pl.slots.free() <= 0, pl.clock.Now
	crowded := full && c.Slots() >= crowdedRace
	// Only a checkout is worth an eviction.
	mayWiden := t.owed == 0 && !crowded && (!full || c.peer.waiters.Len() > 0)
	if mayWiden && pl.stock.recallForTry(t) {
		return
	}
	widened := mayWiden && pl.widen(c)
	switch {
	case c.Slots() > t.race.Sockets():
	case widened: // the slot comes when its connection has closed
		t.nextStep = now + addrs.HeadStart
		return
	case crowded, t.race.TurnIsOver(now):
		for oldest := range t.race.Pending() {
			t.race.Drop(oldest)
			pl.addresses.blame(c, oldest)
			pl.out.add(Action{Op: OpDisconnect, Conn: c, Addr: oldest})
			break
		}
	default:
		t.nextStep = t.race.NextStart(now)
		return
	}
	pl.addresses.connectNext(c)
}

// raceInSpareSlot uses a slot that c holds no socket in, or gives it back.
func (pl *Pool) raceInSpareSlot(c *Conn) {
	if c.try.race.Left() == 0 {
		pl.slots.give(c, -1)
		return
	}
	pl.addresses.connectNext(c)
	c.armTry(pl.clock)
}

// ConnectFailed says that the socket for one address failed and is closed.
// [FaultPermanent] rules out that address for the peer's remaining tries, and ends
// them only if no other address is left.
func (pl *Pool) ConnectFailed(c *Conn, addr int, err error, fault Fault) {
	if c.state != stateConnecting || !c.try.race.IsPending(addr) {
		return
	}
	t := c.try
	t.race.Drop(addr)
	t.worst.keep(addrFailure{err, fault, addr})
	switch fault {
	case FaultPermanent:
		c.peer.ruledOut = append(c.peer.ruledOut, c.Target().addr(addr))
		fallthrough
	case FaultPeer:
		pl.addresses.blame(c, addr)
	case FaultDescriptors:
		t.race.StopStarting()
		t.nextStep = 0
	}
	switch {
	case t.race.Sockets()+t.race.Left() > 0:
		pl.raceInSpareSlot(c)
	case c.Target() != c.contact:
		pl.raceFailedInside(c)
	default:
		pl.TryFailed(c, t.worst.err, t.worst.fault)
	}
}

// win leaves c with the one socket of addr, and one slot.
func (pl *Pool) win(c *Conn, addr int) {
	if race := &c.try.race; race.IsPending(addr) {
		for overtaken := range race.Pending() {
			if overtaken == addr {
				break
			}
			pl.addresses.blame(c, overtaken)
		}
		race.Win(addr)
	}
	pl.exhaustion.recovered()
	pl.slots.give(c, 1-c.Slots())
}

// punchRound takes what further slots are to be had, and asks for a round. Over streams
// a punch can use a socket for each address, a listener, and one that the listener accepts.
func (pl *Pool) punchRound(c *Conn) {
	short := func() bool { return !c.contact.Datagram && c.Slots()+c.try.owed < len(c.contact.Endpoints)+2 }
	if short() && pl.stock.recallForTry(c.try) {
		return
	}
	for short() && pl.widen(c) {
	}
	c.try.nextStep = pl.clock.Now + jitter(pl.rng, punchRoundTime*4/3) // so that the two ends do not fall into step
	pl.out.add(Action{Op: OpPunch, Conn: c})
}
