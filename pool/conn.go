package pool

import (
	"math/rand/v2"
	"time"

	"github.com/berth/berth/pool/internal/clock"
	"github.com/berth/berth/pool/internal/list"
)

type state uint8

const (
	// stateReserving has no socket yet: it waits for its victims to close.
	stateReserving state = iota
	stateConnecting
	stateHandshaking
	stateIdle
	stateLeased
	// stateReadable is watched, has data, and waits to be delivered.
	stateReadable
	stateClosing
	stateClosed
	numStates
)

func (s state) established() bool { return s >= stateIdle && s <= stateReadable }

// An origin says where a connection came from.
type origin uint8

const (
	originDialled origin = iota
	// originDedicated is dialled for one checkout, and is never reused.
	originDedicated
	originAccepted
	originAdopted
)

// Conn is one connection, from the moment it has a claim on a slot. Its small fields come
// together, which keeps it within 512 bytes.
type Conn struct {
	// Data is the driver's.
	Data any

	peer   *peer
	state  state
	origin origin
	// closeReason is why the connection will close once its leases have ended.
	closeReason Reason
	// These come from its Link. shared stays set even if maxLeases falls to one.
	punched, preferred, watched, shared bool
	// chosen is the Link's Preferred. The pool may set that aside; see weighPreference.
	chosen bool
	// readable says that data has come which has yet to be delivered.
	readable bool
	// timed says that the present lease is a sample of how long leases take.
	timed bool
	// delivered says that the present lease came through OpDeliver.
	delivered bool
	// outcome is that of the lease which is ending.
	outcome  leaseOutcome
	stocking stocking
	hooks    Hooks
	// favored comes from SetFavored.
	favored bool
	// jitter is how much of lifetimeJitter it loses, in 256ths.
	jitter  uint8
	counted counted
	direct  countedDirect

	// Of the leases, parked are those that their holders are not using.
	leases, maxLeases, parked, slots int32
	uses                             int
	// idleSince is when it was last known to be in use.
	idleSince, leasedAt, idleTimeout time.Duration
	// waited is how long the checkout of its latest lease did.
	waited         time.Duration
	protectedUntil time.Duration

	// inList is in the peer's dials, idle, shared or duplicates, or waits for delivery.
	inList, inLeases list.Node[Conn]
	victim           victimEntries
	leak             *leakWatch

	id      uint64
	contact *Contact
	try     *try
	// slotFor gets one slot when the connection has closed.
	slotFor  *Conn
	flush    *flush
	drain    *drain
	pause    *pause
	closeErr error
	ending   ending
	unseen   unseenUse
	followUp followUp

	readyAt, cost, lastKeepAlive time.Duration
	timer                        timer
	inPeer, inAll                list.Node[Conn]
}

// ID returns the connection's number, from 1.
func (c *Conn) ID() uint64 { return c.id }

// Peer returns the peer's name, which is empty for an inbound connection until
// it is established.
func (c *Conn) Peer() string { return c.peer.name }

// Contact returns what was dialled, or nil if the connection was not.
func (c *Conn) Contact() *Contact { return c.contact }

// Slots returns how many sockets c may hold now. For a punch it is at least one,
// and does not fall until [Pool.Connected].
func (c *Conn) Slots() int { return int(c.slots) }

// Deadline returns when the try ends, or 0 if it has.
func (c *Conn) Deadline() time.Duration {
	if c.try == nil {
		return 0
	}
	return c.try.deadline
}

func (c *Conn) dialled() bool   { return c.origin <= originDedicated }
func (c *Conn) dedicated() bool { return c.origin == originDedicated }
func (c *Conn) accepted() bool  { return c.origin == originAccepted }

// vacant reports whether c is established and nobody is using a lease on it.
func (c *Conn) vacant() bool {
	return c.state == stateIdle || c.state == stateLeased && c.parked > 0 && c.parked == c.leases
}

// moveTo gives c, whose try has just ended, to another peer. Count it again afterwards.
func (c *Conn) moveTo(p *peer) {
	c.uncount()
	c.peer.conns.Remove(&c.inPeer)
	c.peer = p
	p.conns.Push(&c.inPeer, c)
}

// takeLink runs when c, whose try was t, has been established.
func (c *Conn) takeLink(link Link, t *try, now time.Duration, rng *rand.Rand) {
	c.punched, c.preferred, c.watched, c.readable = link.Punched, link.Preferred, link.Watched, link.Readable
	c.shared, c.maxLeases, c.idleTimeout = link.MaxLeases > 1, leaseLimit(link.MaxLeases), max(link.IdleTimeout, 0)
	c.ending.prepare(link)
	c.unseen.prepare(link)
	c.weighPreference(t, now)
	c.readyAt, c.lastKeepAlive, c.jitter = now, now, uint8(rng.Uint32())
	switch {
	case c.dialled():
		c.cost = max(now-t.began, time.Microsecond)
	case c.punched:
		c.cost = adoptedPunchedCost
	default:
		c.cost = adoptedDirectCost
	}
}

func (c *Conn) expire(pl *Pool) {
	switch {
	case c.try != nil:
		pl.tryExpired(c)
	case c.ending.inGoodbye:
		pl.delivery.endGoodbye(c)
	case c.ending.lingers:
		pl.conns.endLingering(c)
	case c.ending.holdsSlot:
		pl.free(c)
	default:
		pl.age(c)
	}
}

// connections lists and counts all of a pool's connections, and what lingers of those that have ended.
type connections struct {
	all     list.List[Conn]
	inState [numStates]int
	// reusable counts the established ones that have no closeReason.
	reusable int

	clock *clock.Clock[expirer]
	peers *peers
}

// connCounts counts one peer's established connections.
type connCounts struct {
	established, reusable int
	// These count among the reusable ones.
	inbound, preferred int32
}

// add returns a new connection of p, which has yet to get a slot.
func (cs *connections) add(p *peer, origin origin, punched bool) *Conn {
	now := cs.clock.Now
	c := &Conn{peer: p, origin: origin, punched: punched, try: &try{began: now, admitted: now}}
	c.timer.Value = c
	p.conns.Push(&c.inPeer, c)
	cs.all.Push(&c.inAll, c)
	cs.inState[stateReserving]++
	cs.peers.mark(p)
	return c
}

func (pl *Pool) setState(c *Conn, s state) {
	pl.conns.inState[c.state]--
	pl.conns.inState[s]++
	c.state = s
	// When a stalled try gives way depends on how many slots can change hands.
	pl.unsettled = pl.unsettled || c.peer.class.dials.permits.Stalled() > 0
}

func (cs *connections) countEstablished(c *Conn, change int) {
	c.peer.count.established += change
	cs.countReusable(c, change)
}

func (cs *connections) countReusable(c *Conn, change int) {
	if c.closeReason != ReasonNone {
		return
	}
	n := &c.peer.count
	hadPreferred := n.preferred > 0
	cs.reusable += change
	n.reusable += change
	if c.accepted() {
		n.inbound += int32(change)
	}
	if c.preferred {
		n.preferred += int32(change)
	}
	c.peer.reshelve = c.peer.reshelve || hadPreferred || n.preferred > 0
}

// overPeerLimit reports whether c's peer has more reusable connections like c than its
// limit allows. Accepted ones count apart from the rest, since both ends may have
// dialled at once, and each within the limit.
func (c *Conn) overPeerLimit() bool {
	limit, n := c.peer.limit(), c.peer.count
	if c.accepted() {
		return limit > 0 && int(n.inbound) > limit
	}
	return limit > 0 && n.reusable-int(n.inbound) > limit
}
