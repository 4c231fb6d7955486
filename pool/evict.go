package pool

import "time"

// A claim says who wants a slot in a full pool, and so what may be closed for it. The victim's
// Reason tells who that was:
//
//   - evicted: a dial (gate_admit.go), an adoption, an arrival, or a try's further socket (slots*.go);
//   - yielded: one of those, at the end of a busy peer's turn (slots_turns.go);
//   - over_limit: a limit that has been lowered (shrinkOne, below);
//   - shed: a process that is out of descriptors (exhaust, in dial_retry.go).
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

// victim returns the connection that closes for cl, or nil if cl has to wait. Besides a
// claim that is queued, slots_turns.go makes one when a busy peer has had its turn. Two cases
// do not come here: a stalled dial that gives up its permit gives up its slot too (admit), and
// a shared connection that is never idle is drained (slots_draining.go).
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
		return pl.inbound.lastResort(&pl.victims, idle.OldestPunched(), cl.inboundOnly)
	}
	var within *class
	if cl.ownOnly {
		within = cl.class
	}
	if w := pl.classes.stalledVictim(cl.class, cl.contender); w != nil && (within == nil || w.peer.class == within) {
		return w.conn
	}
	if cl.kind == claimShrink || !pl.victims.holdsPunched(within) || pl.victims.graceIsOver(pl.admission.stuckSince(cl.since)) {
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

// shed closes the victim of a claim that wants no slot for itself, and reports whether there was one.
func (pl *Pool) shed(cl claim, reason Reason) bool {
	c := pl.victim(cl)
	if c != nil {
		pl.evict(c, reason)
	}
	return c != nil
}

// shrinkOne evicts one connection from a pool whose limits have been lowered.
func (pl *Pool) shrinkOne() bool {
	if pl.slots.overCap() {
		return pl.shed(claim{kind: claimShrink}, ReasonOverLimit)
	}
	return pl.inbound.over(pl.inbound.limit()) && pl.shed(claim{kind: claimExtra, inboundOnly: true}, ReasonOverLimit)
}

// shrinkClass is shrinkOne for a class that is over its max.
func (pl *Pool) shrinkClass(k *class) bool {
	return k.overMax() && pl.shed(claim{kind: claimShrink, class: k, ownOnly: true}, ReasonOverLimit)
}

// replaceVictim runs when a victim has proved to be in use. It finds another for whoever was promised its slot.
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
