package pool

import (
	"math/rand/v2"
	"time"

	"github.com/berth/berth/pool/internal/clock"
	"github.com/berth/berth/pool/internal/list"
	"github.com/berth/berth/pool/internal/sample"
)

// inbound counts arrivals and accepted connections.
type inbound struct {
	// arrivals counts the sockets that listeners have to accept, and acceptors the
	// connections that wait for a victim's slot to accept one in.
	arrivals, acceptors int
	// conns includes the acceptors and those that are closing. replacing counts acceptors
	// whose victim is inbound too: both are in conns, so subtract it.
	conns, closing, replacing int

	// Of the handshakes, tolerated have stalled but are left to run until their deadline.
	handshakes, tolerated int
	handshakeTimes        sample.Window

	clients clients
	// atOwnLimit counts the checkouts that wait at a limit of their peer's or their class's own.
	atOwnLimit int

	// shutOutSince is when arrivals last began to find no room, or 0. standoffEnds is
	// set with it, and timer is for when waiting alone will let one in.
	shutOutSince, standoffEnds time.Duration
	timer                      timer
	// A standoff is two full nodes whose last slots hold dials to each other.
	// unansweredDials holds the dials that may be in one, oldest first. standoffs counts
	// those that have given way since one last succeeded.
	unansweredDials list.List[Conn]
	standoffs       int

	cfg     *Config
	clock   *clock.Clock[expirer]
	rng     *rand.Rand
	classes *classes
}

// waiting counts the arrivals that have no claim on a slot yet.
func (in *inbound) waiting() int { return max(in.arrivals-in.acceptors, 0) }

// staying counts the connections that there will be once the acceptors have their slots.
func (in *inbound) staying() int { return in.conns - in.replacing }

// over reports whether a lowered limit needs another connection to close.
func (in *inbound) over(limit int) bool { return in.conns-in.acceptors-in.closing > limit }

func (in *inbound) beginHandshake() { in.handshakes++ }
func (in *inbound) endStandoffs()   { in.standoffs = 0 }

func (in *inbound) learnHandshake(took time.Duration) {
	if took > 0 { // or else there was none
		in.handshakeTimes.Add(took)
	}
}

// tolerate reports whether t, a stalled handshake, may run on although its slot is wanted. Up to
// a quarter of the given number may. If all were evicted, a pool whose peers are all slow would
// never see a handshake finish, and so never learn how long they take.
func (in *inbound) tolerate(t *try, of int) bool {
	if t.tolerated = in.tolerated < (of+2)/4; t.tolerated {
		in.tolerated++
	}
	return t.tolerated
}

func (in *inbound) suspectStandoff(c *Conn) {
	if !c.punched && !c.peer.settings.Pinned && !c.try.inHandshakes.Listed() {
		in.unansweredDials.Push(&c.try.inHandshakes, c)
	}
}

// lastResort is for an arrival that finds no idle direct connection. It returns punched, which may be nil,
// or a dial in a standoff, if the arrival has waited long enough. Otherwise it sets the timer for when it will have.
func (in *inbound) lastResort(v *evictable, punched *Conn, inboundOnly bool) *Conn {
	if now := in.clock.Now; in.shutOutSince == 0 {
		// The jitter makes one node of a standoff give way first, so that the other's dial succeeds.
		in.shutOutSince, in.standoffEnds = max(now, 1), now+jitter(in.rng, standoff<<in.standoffs)
	}
	var punchedAt time.Duration
	switch {
	case punched == nil || v.slots.aboutToFree():
	case v.directInbound > 0: // wait for one of those, so that a flood costs only one punched connection
	case inboundOnly, in.cfg.Balanced, v.direct == 0:
		punchedAt = in.shutOutSince
	case v.direct == v.directDials:
		punchedAt = in.shutOutSince + waitForDial
	case in.cfg.PunchedGrace > 0:
		punchedAt = in.shutOutSince + in.cfg.PunchedGrace
	}
	if in.clock.Reached(punchedAt) {
		return punched
	}
	dial, dialAt := in.standoff()
	if inboundOnly {
		dialAt = 0
	} else if in.clock.Reached(dialAt) {
		return dial
	}
	in.clock.Arm(&in.timer, punchedAt, dialAt)
	return nil
}

// standoff returns the dial that an arrival may take the slot of, and from when.
func (in *inbound) standoff() (*Conn, time.Duration) {
	dial := in.unansweredDials.First()
	if dial == nil || in.acceptors+in.handshakes > 0 {
		return nil, 0
	}
	return dial, in.standoffEnds + max(dial.try.connected-in.shutOutSince, 0)
}

func (in *inbound) endShutOut() {
	in.shutOutSince = 0
	in.clock.Stop(&in.timer)
}

func (in *inbound) countAcceptor(t *try, change int) {
	if in.acceptors += change; t.replaces {
		in.replacing += change
	}
}

func (in *inbound) endTry(c *Conn) {
	c.try.inHandshakes.Unlink()
	switch {
	case !c.accepted():
	case c.state == stateReserving:
		in.countAcceptor(c.try, -1)
	case c.state == stateHandshaking:
		if in.handshakes--; c.try.tolerated {
			in.tolerated--
		}
	}
}

func (in *inbound) beginClose(c *Conn) {
	if c.accepted() {
		in.closing++
	}
}

func (in *inbound) free(c *Conn) {
	if c.accepted() {
		in.conns--
		in.closing--
		in.endShutOut()
	}
}

// countWaiters runs when p, whose waiters are in that stage, has been advanced.
func (in *inbound) countWaiters(p *peer, stage Stage) {
	n := 0
	if stage == StagePeerLimit || stage == stageQueued && p.class.atMax() || stage == StagePeerShare && p.class.boundByMax() {
		n = p.waiters.Len()
	}
	in.atOwnLimit += n - p.atOwnLimit
	p.atOwnLimit = n
}

// limit returns the max_inbound in force. For a server, the default grows by one for each checkout
// that waits at its peer's or its class's own limit. Each such checkout probably keeps one client
// waiting, and the clients of one slow tenant must not shut out all the others.
func (in *inbound) limit() int {
	if in.cfg.DerivedInbound && in.classes.inbound != nil {
		return in.cfg.MaxInbound + in.atOwnLimit
	}
	return in.cfg.MaxInbound
}

// full reports whether an arrival can only take the place of an accepted connection.
func (in *inbound) full() bool {
	k := in.classes.inbound
	return in.staying() >= in.limit() || k != nil && (k.full() || k.atMax())
}

// SetArrivals says how many sockets the listeners have to accept. Each [OpAccept] takes one.
// The victims for that many close side by side, as a goodbye takes a round trip.
func (pl *Pool) SetArrivals(n int) { pl.inbound.arrivals, pl.unsettled = n, true }

// accept finds a slot for an arrival, and reports whether there was one.
func (pl *Pool) accept() bool {
	in := &pl.inbound
	if in.waiting() == 0 || pl.exhaustion.active() || pl.slots.free() < 0 || in.staying() > pl.inbound.limit() {
		in.endShutOut()
		return false
	}
	var victim *Conn
	atLimit := pl.inbound.full()
	if atLimit || pl.slots.free() == 0 {
		if victim = pl.victim(claim{kind: claimArrival, inboundOnly: atLimit}); victim == nil {
			return false
		}
	}
	in.endShutOut()
	c := pl.conns.add(&pl.peers.unidentified, originAccepted, false)
	c.try.replaces = atLimit
	in.conns++
	in.countAcceptor(c.try, 1)
	if victim != nil && victim.inDialHandshake() {
		in.standoffs = min(in.standoffs+1, maxStandoffs)
	}
	pl.reserve(c, victim, ReasonEvicted)
	return true
}

func (pl *Pool) beginAccept(c *Conn) {
	pl.inbound.countAcceptor(c.try, -1)
	pl.inbound.arrivals = max(pl.inbound.arrivals-1, 0)
	pl.setState(c, stateConnecting)
	c.try.deadline = pl.clock.Now + inboundHandshakeTimeout
	pl.out.add(Action{Op: OpAccept, Conn: c})
}
