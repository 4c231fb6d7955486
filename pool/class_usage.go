package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/share"
)

// classUsage is what a class holds. The rules that it is held to are in package share.
type classUsage struct {
	slots, permits share.Account
	crowd          share.Crowd
	// conns is what its max limits. Of those, leaving are closing or condemned, and
	// direct could be evicted before a punched one.
	conns, leaving, direct int
}

// counted is what one connection adds to its class's usage.
type counted struct {
	busy                        int8
	conn, leaving, direct, long bool
}

// busySlots returns how many of c's slots are neither free, nor idle and evictable.
// A parked lease counts, since its holder may use it again without asking.
func (c *Conn) busySlots() int {
	switch {
	case c.state == stateClosing:
		if c.slotFor != nil && c.pause == nil {
			return 0 // its heir is counted instead
		}
		return c.Slots()
	case c.state == stateClosed:
		return 0
	case c.try != nil:
		return max(c.Slots(), 1)
	case c.leases > 0 || c.state == stateReadable || c.peer.settings.Pinned:
		return 1
	case c.state == stateLeased && c.uses == 0: // it has just been established
		return 1
	}
	return 0
}

// count brings the usage of c's class up to date with c.
func (c *Conn) count() {
	c.countPresence(c.state != stateClosed && (c.state != stateReserving || c.try == nil || !c.try.replaces))
	c.countUse()
}

func (c *Conn) uncount() {
	c.countPresence(false)
	c.countBusy(0, false)
}

func (c *Conn) countPresence(present bool) {
	was, k := &c.counted, c.peer.class
	left := was.conn && !present
	recount(&k.usage.conns, &was.conn, present)
	recount(&k.usage.leaving, &was.leaving, present && (c.state == stateClosing || c.closeReason != ReasonNone))
	recount(&k.usage.direct, &was.direct, present && !c.punched && !c.peer.settings.Pinned && !c.dedicated())
	if present {
		k.open()
	} else if left && k.parked() {
		k.wake()
	}
}

// countUse is all of count that the start or the end of a lease needs.
func (c *Conn) countUse() { c.countBusy(c.busySlots(), c.inLeases.In(&c.peer.class.leases.long)) }

func (c *Conn) countBusy(slots int, isLong bool) {
	was, k := &c.counted, c.peer.class
	busy, long := slots-int(was.busy), 0
	if recount(&long, &was.long, isLong); busy == 0 && long == 0 {
		return
	}
	was.busy = int8(slots)
	k.open()
	if c.peer.addToShare(busy, long); (busy < 0 || long < 0) && k.parked() {
		k.wake()
	}
}

// noteAsked runs for each checkout of p that has to wait.
func (k *class) noteAsked(p *peer) {
	k.open()
	k.usage.crowd.Asked(p.name)
	p.recountShare()
}

// noteTake runs when p dials, or leases an idle connection.
// A peer that is always warm never waits, yet the others must leave it room.
func (p *peer) noteTake() {
	if p.holder.Took(); !p.dedicated {
		p.class.usage.crowd.Asked(p.name)
	}
}

// noteReturn runs when a lease of p's has ended with its connection intact.
func (p *peer) noteReturn(long bool) {
	wasStuck := p.holder.Stuck()
	p.holder.Returned(long)
	if p.recountShare(); wasStuck && p.class.dials.queued() > 0 {
		p.class.wake()
		p.class.dials.peers.mark(p)
	}
}

func (p *peer) recountShare() { p.addToShare(0, 0) }

// addToShare changes how many busy slots and long leases p has, in its class's crowd and in the ledger.
func (p *peer) addToShare(busy, long int) {
	k, jam := p.class, share.Jam{}
	if p.holder != nil {
		k.usage.crowd.Add(p.holder, busy, long)
	}
	if k != k.all.inbound { // a client that stays connected is not stuck
		jam = k.usage.crowd.Jam()
	}
	k.all.slots.Add(&k.usage.slots, busy, jam)
}

// limit returns how many busy slots k may have now.
func (k *class) limit() int {
	limit := k.all.slots.Limit(&k.usage.slots)
	if k.own.Max > 0 {
		return min(limit, k.own.Max)
	}
	return limit
}

// room returns how many more slots k's own limits allow to turn busy.
func (k *class) room() int {
	if k.own.Max == 0 && !k.all.slots.Shared() {
		return k.cfg.MaxConnections
	}
	return max(k.limit()-k.usage.slots.Busy(), 0)
}

// full reports whether k must leave the other slots to the other classes.
func (k *class) full() bool { return k.all.slots.Full(&k.usage.slots) }

// atMax reports whether a new connection would have to replace one of k's own.
func (k *class) atMax() bool { return k.own.Max > 0 && k.usage.conns >= k.own.Max }

// boundByMax reports whether k's limit is its own max, so that other classes cannot raise it.
func (k *class) boundByMax() bool { return k.own.Max > 0 && k.limit() == k.own.Max }

// mustShrink reports whether k would be over its max even so.
func (k *class) mustShrink() bool { return k.own.Max > 0 && k.usage.conns > k.own.Max }

// overMax reports whether one must close. That follows a lowered max, or an adoption or
// an accept, whose socket exists before its class is known.
func (k *class) overMax() bool { return k.own.Max > 0 && k.usage.conns-k.usage.leaving > k.own.Max }

// binding reports whether a rule now holds back the peers of k that it covers.
func (k *class) binding(r share.Rule) bool {
	u := &k.usage
	return r != share.None && u.crowd.Binding(r, u.slots.Busy(), k.limit()) || r == share.Stuck && k.all.slots.Jammed(&u.slots)
}

// covered reports whether a rule would hold p back if it were binding. A peer with a limit
// of its own is exempt: whoever set that has said how much the peer may hold.
func (p *peer) covered(r share.Rule) bool {
	return p.class.usage.crowd.Covers(r, p.holder) && p.settings.Max == 0
}

// heldBy returns the rule that keeps p from another slot for the sake of its class's other peers.
func (p *peer) heldBy() share.Rule {
	if k := p.class; !k.usage.crowd.Several() && !k.all.slots.Shared() {
		return share.None
	}
	for _, r := range [...]share.Rule{share.Stuck, share.Big} {
		if p.covered(r) && p.class.binding(r) {
			return r
		}
	}
	return share.None
}

// mayTake reports whether p may have another busy slot.
func (p *peer) mayTake() bool { return !p.class.full() && p.heldBy() == share.None }

// nextLease returns when min_interval lets p's next lease begin, or 0 if it does now.
func (p *peer) nextLease(now time.Duration) time.Duration {
	if gap := p.class.own.MinInterval; gap > 0 && p.history.lastLeased != 0 && now < p.history.lastLeased+gap {
		return p.history.lastLeased + gap
	}
	return 0
}

// mayLease reports whether c, which has room for a lease, may have one now.
func (c *Conn) mayLease(now time.Duration) bool {
	p := c.peer
	if p.nextLease(now) != 0 {
		return false
	}
	p.class.leases.findLong(now)
	return c.counted.busy > 0 || p.mayTake()
}
