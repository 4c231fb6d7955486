package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/list"
)

// slotLedger keeps the account of the cap. A connection that evicts another is owed that one's
// slot, and gets it only when the victim has closed.
type slotLedger struct {
	cfg   *Config
	peers *peers
	// open counts slots. Of those, closing belong to connections on their way
	// out, and owed of these are promised to others.
	open, closing, owed int
	peak                int
	// flushing holds the victims that are slow to close and whose slots are promised, oldest first.
	flushing list.List[flush]
	// paused holds the closing connections whose readers have stopped, oldest first.
	paused list.List[pause]
}

type flush struct {
	victim *Conn
	since  time.Duration
	node   list.Node[flush]
}

// free is negative while the pool is above a cap that was lowered.
func (s *slotLedger) free() int { return s.cfg.MaxConnections - s.open }

// overCap reports whether the pool will still be above its cap when all that are closing have closed.
func (s *slotLedger) overCap() bool { return s.open-s.closing+s.owed > s.cfg.MaxConnections }

// aboutToFree reports whether a slot is closing that nobody has been promised.
func (s *slotLedger) aboutToFree() bool { return s.closing-s.paused.Len() > s.owed }

func (s *slotLedger) beginClose(c *Conn) { s.closing += c.Slots() }

// promise gives c the slot of victim, once that has closed.
func (s *slotLedger) promise(victim, c *Conn) {
	victim.slotFor = c
	c.try.owed++
	s.owed++
}

func (s *slotLedger) cancelDebts(t *try, n int) {
	t.owed -= n
	s.owed -= n
}

// release takes back the slots of c, which has closed. It returns who is to have one, or nil.
func (s *slotLedger) release(c *Conn) (heir *Conn) {
	freed := c.Slots()
	s.closing, s.open = s.closing-freed, s.open-freed
	heir, c.slotFor, c.slots = c.slotFor, nil, 0
	if c.flush != nil {
		c.flush.node.Unlink()
	}
	s.endPause(c)
	if heir == nil || heir.state > stateConnecting {
		if heir = nil; freed > 0 {
			heir = s.takeOverPromise()
		}
	}
	if heir != nil {
		s.cancelDebts(heir.try, 1)
	}
	return heir
}

// takeOverPromise returns the first connection that still waits for a flushing victim,
// which then owes it nothing.
func (s *slotLedger) takeOverPromise() *Conn {
	if s.owed == 0 || s.free() <= 0 {
		return nil
	}
	for f := range s.flushing.All() {
		if heir := f.victim.slotFor; heir.state == stateReserving && !heir.try.replaces {
			f.victim.slotFor = nil
			f.victim.count()
			f.node.Unlink()
			return heir
		}
	}
	return nil
}

// Flushing says that c, which is closing, waits for its data to arrive. Whoever
// is to get its slot then waits longer before it evicts another connection.
func (pl *Pool) Flushing(c *Conn) {
	heir, now := c.slotFor, pl.clock.Now
	if c.state != stateClosing || c.flush != nil || heir == nil || heir.state != stateReserving {
		return
	}
	c.flush = &flush{victim: c, since: now}
	pl.slots.flushing.Push(&c.flush.node, c.flush)
	// Wait as long as the oldest flush has taken, so that slow flushes cause fewer and fewer extra evictions.
	wait := now - pl.slots.flushing.First().since
	pl.clock.Arm(&heir.timer, now+min(max(wait, flushWait), longestFlushWait))
}

// give hands c n free slots, or takes some back if n is negative.
func (s *slotLedger) give(c *Conn, n int) {
	s.peers.mark(c.peer)
	c.slots += int32(n)
	c.count()
	s.open += n
	s.peak = max(s.peak, s.open)
}

// reserve gets c, a new connection, a slot: a free one, or else victim's. A victim closes either way.
func (pl *Pool) reserve(c, victim *Conn, reason Reason) {
	if !c.accepted() {
		pl.victims.noteVictim(victim)
		pl.admission.noteProgress()
	}
	pl.victims.countDirect(c)
	c.count()
	if pl.slots.free() > 0 && !c.try.replaces {
		pl.slots.give(c, 1)
	} else {
		pl.slots.promise(victim, c)
	}
	if victim != nil {
		pl.evict(victim, reason)
	}
	if c.try.owed == 0 {
		pl.begin(c)
	} else if !c.timer.Queued() { // a victim that is flushing has set a longer limit
		pl.clock.Arm(&c.timer, pl.clock.Now+victimWait) // it may prove impossible to close
	}
}

// unreserve gives up c's claim on slots. Whoever wanted them queues again.
func (pl *Pool) unreserve(c *Conn) {
	if w := c.try.adoption; w != nil {
		w.adoption.dropConn()
		pl.admission.noteDemand()
		pl.admission.adoptions.PushFront(&w.inList, w)
	}
	pl.close(c, ReasonAbandoned, nil)
}

// widen gets a running try one more slot: a free one at once, or a victim's when that has
// closed. It leaves enough for all who are queued, and reports whether there was one.
func (pl *Pool) widen(c *Conn) bool {
	switch free := pl.slots.free(); {
	case free < 0 || pl.exhaustion.active() || free+pl.victims.all.Direct() <= pl.admission.queued() || !c.peer.mayTake():
		return false
	case free > 0:
		pl.slots.give(c, 1)
	default:
		victim := pl.victim(claim{kind: claimExtra})
		pl.slots.promise(victim, c)
		pl.evict(victim, ReasonEvicted)
	}
	return true
}
