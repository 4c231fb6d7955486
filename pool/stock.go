package pool

import "time"

// While nobody waits, the pool may leave a hot peer's connections with the driver,
// which lends them without asking. Such a connection is "stocked": the pool counts
// it as leased, and recalls it before any decision that depends on the truth.

const (
	// stockTime is the longest that a connection stays stocked. Recalling this often
	// costs a hot peer nothing measurable.
	stockTime = 20 * time.Millisecond
	// A peer is hot after this many leases, each within stockTime of the last.
	hotLeases = 16
	// maxBackdating bounds the walk to a recalled connection's place among the idle.
	maxBackdating = 64
)

type stock struct {
	// stockLog holds each connection that has been stocked since stockedSince.
	stockLog     []*Conn
	stockedSince time.Duration
	stockTimer   timer
}

// heat is a peer's part in this.
type heat struct {
	stocked, quickLeases int32
	lastQuickLease       time.Duration
}

// Stock reports whether the driver may keep c when its present lease ends, in place
// of calling Release, and lend it by itself until an [OpRecall].
func (pl *Pool) Stock(c *Conn) bool {
	p := c.peer
	if p.waiters.len > 0 || pl.now-p.lastQuickLease > stockTime {
		p.quickLeases = 0
	}
	p.quickLeases, p.lastQuickLease = min(p.quickLeases+1, hotLeases), pl.now
	if p.quickLeases < hotLeases || !pl.mayStock(c) {
		return false
	}
	c.stocked = true
	p.stocked++
	if len(pl.stockLog) == 0 {
		pl.stockedSince = pl.now
		pl.arm(&pl.stockTimer, pl.now+stockTime)
	}
	pl.stockLog = append(pl.stockLog, c)
	return true
}

func (pl *Pool) mayStock(c *Conn) bool {
	plain := c.maxLeases == 1 && c.leases == 1 && !c.watched && !c.readable && !c.accepted()
	lendable := c.state == stateLeased && c.closeReason == ReasonNone && !c.isSpare() && !pl.isPaused(c.peer) && !pl.overLimit(c)
	observed := pl.cfg.LeakAfter > 0 || c.tracked.len > 0 || len(pl.walks) > 0
	return !c.stocked && plain && lendable && !observed && !pl.wantsVictim() && earliest(pl.cfg.IdleTimeout, c.idleTimeout) > stockTime
}

func (pl *Pool) wantsVictim() bool {
	return pl.open >= pl.cfg.MaxConnections && (pl.queued() > 0 || pl.arrivals > pl.acceptors) || pl.overCap() || pl.exhausted()
}

// Recall asks for the stocked connections of a peer, if it has no other to lend.
// Call it, and carry out the actions, before a [Pool.Checkout].
func (pl *Pool) Recall(peer string) {
	if len(pl.stockLog) == 0 {
		return
	}
	if p := pl.peers[peer]; p != nil && p.available() == nil {
		pl.recallPeer(p)
	}
}

func (pl *Pool) recallPeer(p *peer) {
	if p.stocked > 0 {
		for c := range p.conns.all() {
			pl.recall(c)
		}
	}
}

// RecallAll asks for every stocked connection. Call it, and carry out the actions,
// before reading statistics or changing settings.
func (pl *Pool) RecallAll() {
	for _, c := range pl.stockLog {
		pl.recall(c)
	}
	clear(pl.stockLog)
	pl.stockLog = pl.stockLog[:0]
	pl.timers.Remove(&pl.stockTimer)
}

func (pl *Pool) recall(c *Conn) {
	if c.stocked {
		c.stocked = false
		c.peer.stocked--
		pl.do(Action{Op: OpRecall, Conn: c})
	}
}

// recallForEviction reports whether it has had to recall the stock, because the
// next victim could be among it.
func (pl *Pool) recallForEviction() bool {
	if len(pl.stockLog) == 0 || !pl.wantsVictim() {
		return false
	}
	if c := pl.idleDirect.first(); pl.idleDirect.len > pl.awaited.len && c.idleSince < pl.stockedSince && !pl.cfg.Balanced {
		return false
	}
	pl.RecallAll()
	return true
}

// recallForTry reports whether t, which may evict for a further socket, has had to
// recall the stock. It then takes its step again once that has been done.
func (pl *Pool) recallForTry(t *try) bool {
	if len(pl.stockLog) == 0 || pl.open < pl.cfg.MaxConnections {
		return false
	}
	pl.RecallAll()
	t.nextStep = max(pl.now, 1)
	return true
}

// Recalled answers [OpRecall] with how many leases the driver has given. idleSince
// is when the last one ended, or 0 if it has not: then it ends with [Pool.Release].
func (pl *Pool) Recalled(c *Conn, leases int, idleSince time.Duration) {
	pl.totals.Checkouts += uint64(leases)
	pl.totals.waits[0] += uint64(leases)
	c.uses += leases
	if p := c.peer; leases > 0 {
		p.lastLeased, p.lastQuickLease = pl.now, pl.now
	}
	if c.state == stateLeased && (leases > 0 || idleSince != 0) {
		pl.noteLease(c, false)
	}
	if idleSince == 0 {
		return
	}
	if pl.Release(c, nil); c.state == stateIdle && idleSince < pl.now {
		pl.backdate(c, idleSince)
	}
}

// backdate moves c, which has just become the most recently used, to its true place.
func (pl *Pool) backdate(c *Conn, idleSince time.Duration) {
	c.idleSince = idleSince
	ahead := &c.inTier
	for range maxBackdating {
		if ahead.prev == nil || ahead.prev.owner.idleSince <= idleSince {
			break
		}
		ahead = ahead.prev
	}
	c.inTier.moveBefore(ahead)
	pl.armAge(c)
}
