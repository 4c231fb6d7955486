package pool

import (
	"time"

	"github.com/berth/berth/timerheap"
)

// victims indexes what may be evicted, so that choosing never scans.
type victims struct {
	// These hold unpinned idle connections, least recently used first.
	idleDirect, idlePunched list[Conn]
	// slowVictims holds the flushing connections whose slots were promised, oldest first.
	slowVictims list[Conn]
	// direct counts the connections, in any state, that could be evicted before a punched one.
	// Of those, directInbound were accepted, and directDials are unfinished dials.
	direct, directInbound, directDials int
	// lastSacrifice is when punched_grace last gave up a connection.
	lastSacrifice time.Duration

	// ranked holds the same idle connections by score, under the balanced policy.
	ranked *timerheap.Queue[*Conn]
	floor  time.Duration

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
	if c.peer.settings.Pinned || c.protectedUntil != 0 {
		return
	}
	if c.punched {
		pl.idlePunched.push(&c.inTier, c)
	} else {
		pl.idleDirect.push(&c.inTier, c)
	}
	if c.accepted() && c.punched {
		pl.idlePunchedInbound.push(c.inInbound, c)
	} else if c.accepted() {
		pl.idleInbound.push(c.inInbound, c)
	}
	if pl.cfg.Balanced {
		pl.rank(c)
	}
}

// A ranking is a connection's place in the pool's ranked.
type ranking struct {
	entry timerheap.Entry[*Conn]
	queue *timerheap.Queue[*Conn]
}

func (pl *Pool) rank(c *Conn) {
	if c.ranking == nil {
		c.ranking = &ranking{timerheap.Entry[*Conn]{Value: c}, pl.ranked}
	}
	pl.ranked.Set(&c.ranking.entry, pl.score(c))
}

func (c *Conn) unrank() {
	if r := c.ranking; r != nil {
		r.queue.Remove(&r.entry)
	}
}

func (c *Conn) removeVictim() {
	c.inTier.unlink()
	c.inAwaited.unlink()
	if c.inInbound != nil {
		c.inInbound.unlink()
	}
	c.unrank()
}

// victim returns what is cheapest to get back. hasRoom says if it may be taken.
func (pl *Pool) victim(contender bool) *Conn {
	c := pl.idleDirect.first()
	if pl.cfg.Balanced {
		c = firstOf(pl.ranked)
	}
	if c == nil {
		if pm := pl.stalledVictim(&pl.dialling, contender); pm != nil {
			return pm.conn
		}
		c = pl.idlePunched.first()
	}
	return c
}

// evict closes an idle connection or a stalled try.
func (pl *Pool) evict(c *Conn, reason Reason) {
	if c.try != nil && c.dialled() {
		pl.displace(&c.try.permit)
		return
	}
	if c == firstOf(pl.ranked) {
		score, _ := c.ranking.entry.Deadline()
		pl.floor = min(max(pl.floor, score), maxFloor)
	}
	c.peer.evictedAt = c.idleSince
	if c.accepted() && c.try != nil {
		reason = ReasonDisplaced
	}
	pl.closeIfUnused(c, reason)
}

// shrinkOne evicts one connection from a pool whose limits have been lowered.
func (pl *Pool) shrinkOne() bool {
	if !pl.overCap() {
		return pl.shrinkInbound()
	}
	c := pl.victim(false)
	if c != nil {
		pl.evict(c, ReasonOverLimit)
	}
	return c != nil
}
