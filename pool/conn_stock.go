package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/clock"
)

// While nobody waits, the pool may leave a hot peer's connections with the driver,
// which lends them without asking. Such a connection is "stocked": the pool counts
// it as leased, and recalls it before any decision that depends on the truth.
type stock struct {
	// log holds each connection that has been stocked since the given time.
	log   []*Conn
	since time.Duration
	timer timer

	clock *clock.Clock[expirer]
	out   *outbox
	slots *slotLedger
}

type stocking uint8

const (
	notStocked stocking = iota
	stocked
	// recalling lasts until the driver has answered the OpRecall.
	recalling
)

// heat is a peer's part in this.
type heat struct{ stocked, quickLeases int32 }

// noteLease takes the time since the peer's last lease began.
func (h *heat) noteLease(gap time.Duration, othersWait bool) {
	if h.quickLeases = min(h.quickLeases+1, hotLeases); othersWait || gap > stockTime {
		h.quickLeases = 1
	}
}

// Stock reports whether the driver may keep c when its present lease ends, in place
// of calling Release, and lend it by itself until an [OpRecall].
func (pl *Pool) Stock(c *Conn) bool {
	h, s, now := &c.peer.heat, &pl.stock, pl.clock.Now
	if h.quickLeases < hotLeases || c.peer.waiters.Len() > 0 || !c.suitsStock() || pl.wantsVictim() || c.peer.class.delays() {
		return false
	}
	// Events and leak checks must see every lease. Walks and tasks must see the true state of each connection.
	if pl.report.perCheckout() || pl.cfg.LeakAfter > 0 || pl.report.walks > 0 || pl.tasks.Len() > 0 {
		return false
	}
	c.stocking = stocked
	h.stocked++
	if len(s.log) == 0 {
		s.since = now
		pl.clock.Arm(&s.timer, now+stockTime)
	}
	s.log = append(s.log, c)
	return true
}

// Unstock takes back what [Pool.Stock] has just agreed to, for a driver that has no room for c.
// Its peer then has to turn hot again.
func (pl *Pool) Unstock(c *Conn) {
	c.stocking, c.peer.heat.quickLeases = notStocked, 0
	c.peer.heat.stocked--
}

// PeersConns returns how many connections c's peer has.
func (c *Conn) PeersConns() int { return c.peer.conns.Len() }

// suitsStock reports whether c is a plain connection that could be lent again at once.
func (c *Conn) suitsStock() bool {
	plain := !c.shared && c.maxLeases == 1 && !c.watched && !c.readable && !c.accepted() && c.oldestTracked() == nil
	lendable := c.closeReason == ReasonNone && !c.isDuplicate() && !c.peer.isPaused() && !c.overPeerLimit()
	return c.stocking == notStocked && c.state == stateLeased && c.leases == 1 && plain && lendable && c.outlastsStock()
}

// outlastsStock reports whether c's idle timeout is too long to pass unnoticed while it is stocked.
func (c *Conn) outlastsStock() bool {
	return clock.Earliest(c.peer.class.cfg.IdleTimeout, c.idleTimeout) > stockTime
}

func (pl *Pool) wantsVictim() bool {
	return pl.slots.free() <= 0 && (pl.admission.queued() > 0 || pl.inbound.waiting() > 0) || pl.slots.overCap() || pl.exhaustion.active()
}

// Recall asks for the stocked connections that stand between a peer and a lease.
// Call it, and carry out the actions, before a [Pool.Checkout].
func (pl *Pool) Recall(peer string) {
	if len(pl.stock.log) == 0 {
		return
	}
	switch p, now := pl.peers.byName[peer], pl.clock.Now; {
	case p == nil || p.ready(now) != nil:
	case p.available() != nil && p.waiters.Len() == 0 && p.nextLease(now) == 0:
		pl.RecallAll() // the sharing rules keep it from an idle connection, and they count all stock as busy
	default:
		pl.stock.recallPeer(p)
	}
}

// RecallAll asks for every stocked connection. Call it, and carry out the actions,
// before reading statistics or changing settings.
func (pl *Pool) RecallAll() { pl.stock.recallAll() }

func (s *stock) recallAll() {
	for _, c := range s.log {
		s.recall(c)
	}
	clear(s.log)
	s.log = s.log[:0]
	s.clock.Stop(&s.timer)
}

func (s *stock) recallPeer(p *peer) {
	if p.heat.stocked > 0 {
		for c := range p.conns.All() {
			s.recall(c)
		}
	}
}

func (s *stock) recall(c *Conn) {
	if c.stocking == stocked {
		c.stocking = recalling
		c.peer.heat.stocked--
		s.out.add(Action{Op: OpRecall, Conn: c})
	}
}

// recallForEviction reports whether it has had to recall the stock, because the
// next victim could be among it.
func (pl *Pool) recallForEviction() bool {
	if len(pl.stock.log) == 0 || !pl.wantsVictim() {
		return false
	}
	if c := pl.victims.all.OldestDirect(); c != nil && c.idleSince < pl.stock.since && !pl.cfg.Balanced {
		return false
	}
	pl.RecallAll()
	return true
}

// recallForTry reports whether t, which may evict for a further socket, has had to
// recall the stock. It then takes its step again once that has been done.
func (s *stock) recallForTry(t *try) bool {
	if len(s.log) == 0 || s.slots.free() > 0 {
		return false
	}
	s.recallAll()
	t.nextStep = max(s.clock.Now, 1)
	return true
}

// Recalled answers [OpRecall] with how many leases the driver has given. idleSince
// is when the last one ended, or 0 if it has not: then it ends with [Pool.Release].
func (pl *Pool) Recalled(c *Conn, leases int, idleSince time.Duration) {
	p, now := c.peer, pl.clock.Now
	pl.report.stockedGrants(leases)
	p.class.report.noteGrants(leases)
	c.stocking, c.uses = notStocked, c.uses+leases
	if leases > 0 {
		p.history.noteLease(now)
	}
	if c.state == stateLeased && (leases > 0 || idleSince != 0) {
		p.class.leases.begin(c, now, false)
	}
	if idleSince == 0 {
		return
	}
	if pl.Release(c, nil); c.state == stateIdle && idleSince < now {
		c.idleSince = idleSince
		pl.victims.backdate(c)
		c.armAge(pl.clock)
	}
}
