package pool

import (
	"math/bits"
	"slices"
	"time"
)

const (
	// raceDelay is the head start that each address has over the next.
	raceDelay = 250 * time.Millisecond
	// crowdedRace is how many sockets a try may gather in a full pool, so that one
	// long list of dead addresses does not evict every idle connection.
	crowdedRace = 4
)

// A race is one try's way through its contact's addresses.
type race struct {
	// order holds the addresses' numbers, best first. The first tried of them have
	// been started.
	order []uint8
	tried int
	// pending has a bit for each address that is connecting, or for the one that
	// has connected.
	pending uint64
	// lastStart is when the newest address was started.
	lastStart time.Duration
	// turnEnds is when the oldest address gives up its slot to the next.
	turnEnds time.Duration

	// err is what the try reports if every address fails. It is errAddr's.
	err     error
	fault   Fault
	errAddr int
}

func (r *race) left() int { return len(r.order) - r.tried }

func (r *race) isPending(addr int) bool { return r.pending&(1<<addr) != 0 }

func (pl *Pool) startRace(c *Conn) {
	c.try.order = pl.orderAddresses(c)
	pl.connectNext(c)
}

func (pl *Pool) connectNext(c *Conn) {
	t := c.try
	addr := int(t.order[t.tried])
	pl.do(Action{Op: OpConnect, Conn: c, Addr: addr})
	pl.noteTurn(c.contact, addr)
	t.pending |= 1 << addr
	t.tried++
	t.lastStart, t.nextStep = pl.now, 0
	if left := t.left(); left > 0 {
		t.turnEnds = pl.now + max((t.deadline-pl.now)/time.Duration(left+1), 1)
		t.nextStep = min(pl.now+raceDelay, t.turnEnds)
	}
}

// race starts the next address in a further slot, or else in the slot of the
// oldest one.
func (pl *Pool) race(c *Conn) {
	t, full := c.try, pl.open >= pl.cfg.MaxConnections
	crowded := full && c.slots >= crowdedRace
	// Only a checkout is worth an eviction.
	mayWiden := t.owed == 0 && !crowded && (!full || c.peer.waiters.len > 0)
	if mayWiden && pl.recallForTry(t) {
		return
	}
	widened := mayWiden && pl.widen(c)
	switch {
	case c.slots > bits.OnesCount64(t.pending):
	case widened: // the slot comes when its connection has closed
		t.nextStep = pl.now + raceDelay
		return
	case crowded, pl.reached(t.turnEnds):
		oldest := int(t.order[slices.IndexFunc(t.order, func(a uint8) bool { return t.isPending(int(a)) })])
		t.pending &^= 1 << oldest
		pl.blame(c, oldest)
		pl.do(Action{Op: OpDisconnect, Conn: c, Addr: oldest})
	default:
		t.nextStep = min(pl.now+raceDelay, t.turnEnds)
		return
	}
	pl.connectNext(c)
}

// raceInSpareSlot uses a slot that c holds no socket in, or gives it back.
func (pl *Pool) raceInSpareSlot(c *Conn) {
	if c.try.left() == 0 {
		pl.takeSlots(c, -1)
		return
	}
	pl.connectNext(c)
	pl.armTry(c)
}

// ConnectedTo is [Pool.Connected] for the answer to an [OpConnect]. Knowing which
// address won, the pool puts those that it overtook last in later tries.
func (pl *Pool) ConnectedTo(c *Conn, addr int) {
	if c.state == stateConnecting && c.try.isPending(addr) {
		t := c.try
		for _, earlier := range t.order[:slices.Index(t.order, uint8(addr))] {
			if t.isPending(int(earlier)) {
				pl.blame(c, int(earlier))
			}
		}
		t.pending = 1 << addr
	}
	pl.Connected(c)
}

// ConnectFailed says that the socket for one address failed and is closed.
// [FaultPermanent] rules out that address for the peer's remaining tries, and ends
// them only if no other address is left.
func (pl *Pool) ConnectFailed(c *Conn, addr int, err error, fault Fault) {
	if c.state != stateConnecting || !c.try.isPending(addr) {
		return
	}
	t := c.try
	t.pending &^= 1 << addr
	if fault == FaultPeer || fault == FaultPermanent {
		pl.blame(c, addr)
	}
	if fault == FaultPermanent {
		c.peer.ruledOut = append(c.peer.ruledOut, c.contact.addrAt(addr))
	}
	if t.prefersError(addr, fault) {
		t.err, t.fault, t.errAddr = err, fault, addr
	}
	if fault == FaultDescriptors {
		t.order, t.nextStep = t.order[:t.tried], 0
	}
	if t.pending == 0 && t.left() == 0 {
		pl.TryFailed(c, t.err, t.fault)
	} else {
		pl.raceInSpareSlot(c)
	}
}

// faultWeights says which of its addresses' faults is a try's. The pool must act on
// a lack of descriptors, and a try is hopeless only if each address is.
var faultWeights = [...]int{FaultPermanent: 0, FaultPorts: 1, FaultPeer: 2, FaultDescriptors: 3}

// prefersError chooses the weightiest fault, and then the contact's first address.
func (r *race) prefersError(addr int, fault Fault) bool {
	return r.err == nil || faultWeights[fault] > faultWeights[r.fault] || fault == r.fault && addr < r.errAddr
}
