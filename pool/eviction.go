package pool

import (
	"time"

	"github.com/berth/berth/timerheap"
)

// victims indexes what may be evicted, so that choosing never scans.
type victims struct {
	// These hold unpinned idle connections, least recently used first.
	idleDirect, idlePunched list[Conn]
	// direct counts the connections, in any state, that punched ones outlast.
	direct int
	// lastSacrifice is when punched_grace last gave up a connection.
	lastSacrifice time.Duration

	// ranked holds the same idle connections by score, under the balanced policy.
	ranked *timerheap.Queue[*Conn]
	floor  time.Duration

	// These hold stalled tries by age: those that nobody waits for, and the rest.
	orphans, displaceable *timerheap.Queue[*Conn]

	evictingFor Reason
}

const (
	// maxScoredUses bounds how long a once popular connection outranks the rest.
	maxScoredUses = 1 << 10
	// maxScoredCost and maxFloor keep scores far from overflow.
	maxScoredCost = time.Minute
	maxFloor      = never / 2
)

// score is GreedyDual-Size-Frequency. The floor rises with each eviction, which
// ages the connections that are not used again.
func (pl *Pool) score(c *Conn) time.Duration {
	return pl.floor + time.Duration(min(max(c.uses, 1), maxScoredUses))*min(c.cost, maxScoredCost)
}

func (pl *Pool) addVictim(c *Conn) {
	if c.peer.settings.Pinned {
		return
	}
	if c.punched {
		pl.idlePunched.push(&c.inTier, c)
	} else {
		pl.idleDirect.push(&c.inTier, c)
	}
	if c.inbound && !c.punched {
		pl.idleInbound.push(&c.inInbound, c)
	}
	if pl.cfg.Balanced {
		c.rankIn(pl.ranked, pl.score(c))
	}
}

func (c *Conn) removeVictim() {
	c.inTier.unlink()
	c.inInbound.unlink()
	if c.rankedIn != nil {
		c.rankedIn.Remove(&c.rank)
		c.rankedIn = nil
	}
}

func (c *Conn) rankIn(q *timerheap.Queue[*Conn], key time.Duration) {
	c.rank.Value, c.rankedIn = c, q
	q.Set(&c.rank, key)
}

func firstRanked(q *timerheap.Queue[*Conn]) *Conn {
	if e := q.First(); e != nil {
		return e.Value
	}
	return nil
}

// fileStalled sorts p's stalled tries by who may take their place.
func (pl *Pool) fileStalled(p *peer) {
	for c := range p.dials.all() {
		var q *timerheap.Queue[*Conn]
		switch {
		case !c.try.stalled || p.settings.Pinned:
		case p.waiters.len == 0:
			q = pl.orphans
		case !c.punched:
			q = pl.displaceable
		}
		if q != c.rankedIn {
			c.removeVictim()
			if q != nil {
				c.rankIn(q, c.try.started)
			}
			pl.unsettled = true
		}
	}
}

// countDirect keeps c's share of the count of direct connections true.
func (pl *Pool) countDirect(c *Conn) {
	counts := c.state != stateClosed && !c.punched && !c.peer.settings.Pinned && !c.peer.dedicated
	if counts != c.countsAsDirect {
		if c.countsAsDirect = counts; counts {
			pl.direct++
		} else {
			pl.direct--
		}
	}
}

// hasRoom reports whether n slots are free or can be made so, for a peer that
// has been queued since the given time.
func (pl *Pool) hasRoom(n int, fresh bool, since time.Duration) bool {
	free := pl.cfg.MaxConnections - pl.open
	if free < 0 {
		return false
	}
	room := free + pl.idleDirect.len + pl.orphans.Len()
	if fresh {
		room += pl.displaceable.Len()
	}
	return room >= n || room+pl.sparePunched(since) >= n
}

// sparePunched returns how many idle punched connections may be evicted now.
func (pl *Pool) sparePunched(since time.Duration) int {
	if pl.cfg.Balanced || !pl.holdsPunched() {
		return pl.idlePunched.len
	}
	if grace := pl.cfg.PunchedGrace; grace > 0 {
		return int(min((pl.now-pl.graceStart(since))/grace, time.Duration(pl.idlePunched.len)))
	}
	return 0
}

// holdsPunched reports whether waiting may yet spare a punched connection: a
// direct one is busy, or a slot is about to come free.
func (pl *Pool) holdsPunched() bool {
	return pl.direct > pl.idleDirect.len || pl.closing > pl.owed
}

func (pl *Pool) graceStart(since time.Duration) time.Duration {
	return max(min(since, pl.blockedSince), pl.lastSacrifice)
}

// graceEnds returns when punched_grace next offers a connection, or 0.
func (pl *Pool) graceEnds(since time.Duration) time.Duration {
	grace := pl.cfg.PunchedGrace
	if grace == 0 || pl.idlePunched.len == 0 {
		return 0
	}
	return pl.now + grace - (pl.now-pl.graceStart(since))%grace
}

func (pl *Pool) stalledVictim(fresh bool) *Conn {
	if c := firstRanked(pl.orphans); c != nil || !fresh {
		return c
	}
	return firstRanked(pl.displaceable)
}

// victim returns what is cheapest to get back. hasRoom says if it may be taken.
func (pl *Pool) victim(fresh bool) *Conn {
	c := pl.idleDirect.first()
	if pl.cfg.Balanced {
		c = firstRanked(pl.ranked)
	}
	if c == nil {
		c = pl.stalledVictim(fresh)
	}
	if c == nil {
		c = pl.idlePunched.first()
	}
	return c
}

// reserve gets c its n slots, evicting as it must. doomed, if not nil, is
// closed whether or not a slot is free.
func (pl *Pool) reserve(c *Conn, n int, fresh bool, doomed *Conn) {
	held := pl.holdsPunched()
	pl.countDirect(c)
	pl.blockedSince = pl.now
	pl.takeSlots(c, min(n, pl.cfg.MaxConnections-pl.open))
	for v := doomed; v != nil || c.slots+c.try.owed < n; v = nil {
		if v == nil {
			v = pl.victim(fresh)
		}
		if c.slots+c.try.owed < n {
			pl.bequeath(v, c)
		}
		if v.punched && v.state == stateIdle && held {
			pl.lastSacrifice = pl.now
		}
		pl.evict(v, pl.evictingFor)
	}
	if c.try.owed == 0 {
		pl.begin(c)
	} else {
		pl.awaitSlots(c)
	}
}

func (pl *Pool) bequeath(victim, heir *Conn) {
	victim.heir = heir
	heir.try.owed++
	pl.owed++
}

// awaitSlots limits c's wait, since a victim may prove impossible to close.
func (pl *Pool) awaitSlots(c *Conn) { pl.arm(&c.timer, pl.now+firstStall) }

func (pl *Pool) takeSlots(c *Conn, n int) {
	c.slots += n
	pl.open += n
	pl.totals.PeakOpen = max(pl.totals.PeakOpen, pl.open)
}

// evict closes an idle connection or a stalled try.
func (pl *Pool) evict(c *Conn, reason Reason) {
	p := c.peer
	switch c.rankedIn {
	case pl.orphans:
		reason = ReasonAbandoned
	case pl.displaceable:
		reason = ReasonDisplaced
		pl.noteDisplaced(p, c.try.began)
	case pl.ranked:
		if c == firstRanked(pl.ranked) {
			score, _ := c.rank.Deadline()
			pl.floor = min(max(pl.floor, score), maxFloor)
		}
	}
	pl.close(c, reason, nil)
	pl.advance(p)
}

func (pl *Pool) overCap() bool { return pl.open-pl.closing+pl.owed > pl.cfg.MaxConnections }

// shrinkOne evicts one connection from a pool whose cap has been lowered.
func (pl *Pool) shrinkOne() bool {
	if !pl.overCap() {
		return false
	}
	c := pl.victim(false)
	if c != nil {
		pl.evict(c, ReasonOverLimit)
	}
	return c != nil
}

// overLimit reports whether p has more connections than a lowered limit allows.
func (pl *Pool) overLimit(p *peer) bool {
	limit := pl.limit(p)
	return limit > 0 && p.established > limit
}
