package pool

import "time"

// A claim says who wants a slot in a full pool, and so what may be closed for it.
type claim struct {
	kind claimKind
	// contender says that it may displace a stalled try that somebody waits for.
	contender bool
	// since is when it began to wait, for punched_grace.
	since time.Duration
	// class is the claimant's, or nil.
	class *class
	// These say that max_inbound is what is full, or the class's own max.
	inboundOnly, ownOnly bool
}

type claimKind uint8

const (
	// claimDial is a dial or an adoption.
	claimDial claimKind = iota
	// claimShrink is a cap that has been lowered.
	claimShrink
	claimArrival
	// claimExtra can do without: a try's further socket, or a process that is out of descriptors.
	claimExtra
)

// victim returns the connection that closes for cl, or nil if cl has to wait. Every
// eviction is chosen here. Besides a claim that is queued, slots_turns.go starts one when
// a busy peer has had its turn.
//
// The candidates are the connections that nobody is using, unless they are pinned or
// protected (evict_protect.go). At max_inbound or a class's max, only those count that the limit
// covers. In order:
//
//  1. under the balanced policy, the one with the lowest score;
//  2. the least recently used direct one;
//  3. a stalled dial;
//  4. the least recently used punched one, once waiting could not spare it;
//  5. for an arrival, a dial that is caught in a standoff.
func (pl *Pool) victim(cl claim) *Conn {
	idle := &pl.victims.all
	if cl.inboundOnly {
		idle = &pl.victims.inbound
	} else if cl.ownOnly {
		idle = &cl.class.idle
	}
	if c := idle.Cheapest(); c != nil && cl.kind <= claimShrink {
		return c
	}
	if c := idle.OldestDirect(); c != nil || cl.kind == claimExtra {
		return c
	}
	if cl.kind == claimArrival {
		return pl.lastResortOfArrival(idle.OldestPunched(), cl.inboundOnly)
	}
	var within *class
	if cl.ownOnly {
		within = cl.class
	}
	if w := pl.classes.stalledVictim(cl.class, cl.contender); w != nil && (within == nil || w.peer.class == within) {
		return w.conn
	}
	grace := pl.cfg.PunchedGrace
	if cl.kind == claimShrink || !pl.holdsPunched(within) || grace > 0 && pl.clock.Now-pl.graceStart(cl.since) >= grace {
		return idle.OldestPunched()
	}
	return nil
}

// room reports whether cl can have a slot, and returns the victim if that takes one.
func (pl *Pool) room(cl claim) (victim *Conn, ok bool) {
	switch free := pl.slots.free(); {
	case free < 0, cl.ownOnly && cl.class.mustShrink():
		return nil, false
	case free > 0 && !cl.ownOnly:
		return nil, true
	}
	victim = pl.victim(cl)
	return victim, victim != nil
}

func (pl *Pool) hasRoom(cl claim) bool {
	_, ok := pl.room(cl)
	return ok
}

// holdsPunched reports whether waiting may yet spare a punched connection: a
// direct one is busy, or a slot is about to come free. within, if not nil, is all that counts.
func (pl *Pool) holdsPunched(within *class) bool {
	if within != nil {
		return within.usage.direct > within.idle.Direct()
	}
	return pl.victims.direct > pl.victims.all.Direct() || pl.slots.aboutToFree()
}

func (pl *Pool) graceStart(since time.Duration) time.Duration {
	return max(min(since, pl.admission.blockedSince), pl.victims.lastSacrifice)
}

// graceEnds returns when punched_grace next offers a connection, or 0.
func (pl *Pool) graceEnds(since time.Duration) time.Duration {
	grace, now := pl.cfg.PunchedGrace, pl.clock.Now
	if grace == 0 || pl.victims.all.Punched() == 0 {
		return 0
	}
	return now + grace - (now-pl.graceStart(since))%grace
}

// lastResortOfArrival returns punched, which may be nil, or a dial in a standoff, if the arrival
// has waited long enough. Otherwise it sets the timer for when it will have.
func (pl *Pool) lastResortOfArrival(punched *Conn, inboundOnly bool) *Conn {
	in, v := &pl.inbound, &pl.victims
	in.shutOut(pl.clock.Now, pl.rng)
	var punchedAt time.Duration
	switch {
	case punched == nil || pl.slots.aboutToFree():
	case v.directInbound > 0: // so a flood of arrivals costs only one punched connection
	case inboundOnly, pl.cfg.Balanced, v.direct == 0:
		punchedAt = in.shutOutSince
	case v.direct == v.directDials:
		punchedAt = in.shutOutSince + waitForDial
	case pl.cfg.PunchedGrace > 0:
		punchedAt = in.shutOutSince + pl.cfg.PunchedGrace
	}
	if pl.clock.Reached(punchedAt) {
		return punched
	}
	dial, dialAt := in.standoff()
	if inboundOnly {
		dialAt = 0
	} else if pl.clock.Reached(dialAt) {
		return dial
	}
	pl.clock.Arm(&in.timer, punchedAt, dialAt)
	return nil
}

// evict closes a victim.
func (pl *Pool) evict(c *Conn, reason Reason) {
	switch {
	case c.try != nil && c.dialled():
		pl.displace(&c.try.work)
		return
	case c.try != nil:
		reason = ReasonDisplaced
	}
	pl.victims.all.Evicting(c)
	c.peer.class.idle.Evicting(c)
	c.peer.history.noteEviction(c.idleSince)
	pl.closeIfUnused(c, reason)
}

// shrinkOne evicts one connection from a pool whose limits have been lowered.
func (pl *Pool) shrinkOne() bool {
	var c *Conn
	if pl.slots.overCap() {
		c = pl.victim(claim{kind: claimShrink})
	} else if pl.inbound.over(pl.maxInbound()) {
		c = pl.victim(claim{kind: claimExtra, inboundOnly: true})
	}
	if c != nil {
		pl.evict(c, ReasonOverLimit)
	}
	return c != nil
}

// shrinkClass is shrinkOne for a class that is over its max.
func (pl *Pool) shrinkClass(k *class) bool {
	if !k.overMax() {
		return false
	}
	c := pl.victim(claim{kind: claimShrink, class: k, ownOnly: true})
	if c != nil {
		pl.evict(c, ReasonOverLimit)
	}
	return c != nil
}

// replaceVictim finds another slot for whoever was promised that of spared.
func (pl *Pool) replaceVictim(spared *Conn) {
	heir := spared.slotFor
	if spared.slotFor = nil; heir == nil || heir.state > stateConnecting {
		return
	}
	cl := claim{kind: claimExtra}
	if heir.state == stateReserving && !heir.accepted() {
		cl = claim{kind: claimDial, class: heir.peer.class, since: pl.clock.Now}
	}
	if other := pl.victim(cl); other != nil && !heir.try.replaces {
		other.slotFor = heir
		pl.evict(other, ReasonEvicted)
	} else if heir.state == stateReserving {
		pl.unreserve(heir)
	} else {
		pl.slots.cancelDebts(heir.try, 1)
	}
}
