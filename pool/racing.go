package pool

import (
	"math/bits"
	"time"
)

// raceDelay is the head start that each address has over the next.
const raceDelay = 250 * time.Millisecond

func (pl *Pool) connectNext(c *Conn) {
	t := c.try
	pl.do(Action{Op: OpConnect, Conn: c, Addr: t.nextAddr})
	t.pending |= 1 << t.nextAddr
	t.nextAddr++
	t.nextStep = 0
	if left := c.contact.Addrs - t.nextAddr; left > 0 {
		t.turnEnds = pl.now + max((t.deadline-pl.now)/time.Duration(left+1), 1)
		t.nextStep = min(pl.now+raceDelay, t.turnEnds)
	}
}

// race starts the next address in a free slot, or else in the slot of an
// address whose turn is over.
func (pl *Pool) race(c *Conn) {
	t := c.try
	switch {
	case pl.hasFreeSlot():
		pl.takeSlots(c, 1)
	case pl.reached(t.turnEnds):
		oldest := bits.TrailingZeros64(t.pending)
		t.pending &^= 1 << oldest
		pl.do(Action{Op: OpDisconnect, Conn: c, Addr: oldest})
	default:
		t.nextStep = min(pl.now+raceDelay, t.turnEnds)
		return
	}
	pl.connectNext(c)
}

// ConnectFailed says that the socket for one address failed and is closed.
func (pl *Pool) ConnectFailed(c *Conn, addr int, err error, fault Fault) {
	if c.state != stateConnecting || c.try.pending&(1<<addr) == 0 {
		return
	}
	t := c.try
	t.pending &^= 1 << addr
	if t.prefersError(addr, fault) {
		t.err, t.fault, t.errAddr = err, fault, addr
	}
	switch {
	case t.nextAddr < c.contact.Addrs && fault != FaultDescriptors:
		pl.connectNext(c)
		pl.armTry(c)
	case t.pending != 0:
		pl.takeSlots(c, -1)
	default:
		pl.TryFailed(c, t.err, t.fault)
	}
}

// prefersError chooses the preferred address's error, unless it says nothing of
// the peer. A lack of descriptors comes before all, since the pool must act on it.
func (t *try) prefersError(addr int, fault Fault) bool {
	if t.err == nil || t.fault == FaultPorts || fault == FaultDescriptors {
		return true
	}
	return addr < t.errAddr && fault != FaultPorts && t.fault != FaultDescriptors
}
