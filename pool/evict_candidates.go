package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/clock"
	"github.com/berth/berth/pool/internal/victims"
)

// evictable holds the connections that may be evicted now, and knows when a punched one may be.
type evictable struct {
	// inbound holds the accepted ones again.
	all, inbound victims.Index[Conn]
	// direct counts the connections, in any state, that could be evicted before a punched one.
	// Of those, directInbound were accepted, and directDials are unfinished dials.
	direct, directInbound, directDials int
	// lastSacrifice is when punched_grace last gave up a connection.
	lastSacrifice time.Duration

	cfg   *Config
	clock *clock.Clock[expirer]
	slots *slotLedger
}

// victimEntries is a connection's part in that.
type victimEntries struct {
	inAll              victims.Entry[Conn]
	inInbound, inClass *victims.Entry[Conn]
}

// countedDirect says which of the counts of direct connections include one.
type countedDirect struct{ all, inbound, dial bool }

// add makes c, which nobody is using, the most recently used candidate, if it may be one.
func (v *evictable) add(c *Conn) {
	if c.peer.settings.Pinned || c.protectedUntil != 0 {
		return
	}
	e := &c.victim
	if v.all.Add(&e.inAll, c, c.tier()); v.cfg.Balanced {
		v.rank(c)
	}
	if c.accepted() {
		if e.inInbound == nil {
			e.inInbound = new(victims.Entry[Conn])
		}
		v.inbound.Add(e.inInbound, c, c.tier())
	}
	if c.peer.class.own.Max > 0 {
		v.reindex(c)
	}
}

// reindex makes c the most recently used in the index of its class, if it belongs there.
func (v *evictable) reindex(c *Conn) {
	e, k := &c.victim, c.peer.class
	if e.inClass != nil {
		e.inClass.Remove()
	}
	if k.own.Max == 0 || !e.inAll.Listed() {
		return
	}
	if e.inClass == nil {
		e.inClass = new(victims.Entry[Conn])
	}
	if k.idle.Add(e.inClass, c, c.tier()); v.cfg.Balanced {
		k.idle.Rank(e.inClass, c, victims.Worth(c.uses, c.cost, c.favored))
	}
	if k.parked() || k.overMax() {
		k.wake()
	}
}

func (v *evictable) reindexAll() {
	for c := range v.all.All() {
		v.reindex(c)
	}
}

func (v *evictable) remove(c *Conn) {
	e := &c.victim
	if e.inAll.Remove(); e.inInbound != nil {
		e.inInbound.Remove()
	}
	if e.inClass != nil {
		e.inClass.Remove()
	}
}

// backdate moves c, which has just been added, to the place of its true idleSince.
func (v *evictable) backdate(c *Conn) {
	usedLater := func(other *Conn) bool { return other.idleSince > c.idleSince }
	if c.victim.inAll.Backdate(usedLater); c.victim.inClass != nil {
		c.victim.inClass.Backdate(usedLater)
	}
}

func (v *evictable) rank(c *Conn) {
	v.all.Rank(&c.victim.inAll, c, victims.Worth(c.uses, c.cost, c.favored))
}

// rerank follows a change of policy.
func (v *evictable) rerank() {
	for c := range v.all.All() {
		if c.victim.inAll.Unrank(); v.cfg.Balanced {
			v.rank(c)
		}
	}
}

// noteVictim runs before a dial or an adoption evicts c. It starts a new punched_grace if c had been held back.
func (v *evictable) noteVictim(c *Conn) {
	if c != nil && c.punched && c.try == nil && v.holdsPunched(nil) {
		v.lastSacrifice = v.clock.Now
	}
}

// countDirect keeps c's part of the counts of direct connections true.
func (v *evictable) countDirect(c *Conn) {
	direct := c.state != stateClosed && c.pause == nil && !c.punched && !c.peer.settings.Pinned && (!c.dedicated() || c.parked > 0)
	recount(&v.direct, &c.direct.all, direct)
	recount(&v.directInbound, &c.direct.inbound, direct && c.accepted())
	recount(&v.directDials, &c.direct.dial, direct && c.dialled() && c.try != nil)
}

// recount makes total include one thing or not. counted says whether it does.
func recount(total *int, counted *bool, counts bool) {
	if counts && !*counted {
		*total++
	} else if !counts && *counted {
		*total--
	}
	*counted = counts
}

// refreshVictim makes c the most recently used candidate, or none if it is in use.
func (pl *Pool) refreshVictim(c *Conn) {
	if pl.victims.remove(c); c.vacant() {
		pl.victims.add(c)
		pl.unsettled = true
	}
}

// holdsPunched reports whether waiting may yet spare a punched connection: a
// direct one is busy, or a slot is about to come free. within, if not nil, is all that counts.
func (v *evictable) holdsPunched(within *class) bool {
	if within != nil {
		return within.usage.direct > within.idle.Direct()
	}
	return v.direct > v.all.Direct() || v.slots.aboutToFree()
}

// lack returns the stage of one who finds no victim.
func (v *evictable) lack() Stage {
	if !v.cfg.Balanced && v.all.Punched() > 0 && v.holdsPunched(nil) {
		return StagePunchedHold
	}
	return StageSlot
}

// graceIsOver reports whether punched_grace offers a connection to a claim that has been stuck since then.
func (v *evictable) graceIsOver(since time.Duration) bool {
	return v.cfg.PunchedGrace > 0 && v.clock.Now-max(since, v.lastSacrifice) >= v.cfg.PunchedGrace
}

// graceEnds returns when it next does, or 0.
func (v *evictable) graceEnds(since time.Duration) time.Duration {
	grace, now := v.cfg.PunchedGrace, v.clock.Now
	if grace == 0 || v.all.Punched() == 0 {
		return 0
	}
	return now + grace - (now-max(since, v.lastSacrifice))%grace
}
