package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/list"
)

// A pause is a flush whose other end is alive, but is not reading. It keeps its slot however
// long that lasts, so that nothing written is lost, while pauses hold at most a quarter of the cap.
type pause struct {
	conn  *Conn
	since time.Duration
	node  list.Node[pause]
}

func (s *slotLedger) tooManyPaused() bool { return s.paused.Len() > s.cfg.MaxConnections/pausedPart }

func (s *slotLedger) endPause(c *Conn) {
	if c.pause != nil {
		c.pause.node.Unlink()
		c.pause = nil
	}
}

// FlushPaused says whether the flush of c, which is closing, has stopped making progress.
// The driver repeats it about once a second while that lasts.
func (pl *Pool) FlushPaused(c *Conn, paused bool) {
	s, now := &pl.slots, pl.clock.Now
	switch {
	case c.state != stateClosing:
		return
	case !paused:
		s.endPause(c)
	case c.pause == nil:
		c.pause = &pause{conn: c, since: now}
		s.paused.Push(&c.pause.node, c.pause)
		pl.redirectHeir(c)
	}
	pl.victims.countDirect(c)
	c.count()
	pl.unsettled = true
	for s.tooManyPaused() && now-s.paused.First().since >= pauseGrace {
		oldest := s.paused.First()
		oldest.node.Unlink() // it keeps its pause, so that a late report cannot list it again
		e := oldest.conn.event(EventFlushAbandoned)
		e.Duration = now - oldest.since
		pl.report.lifecycle(e)
		pl.out.add(Action{Op: OpAbandonFlush, Conn: oldest.conn})
	}
}

// redirectHeir deals with whoever was promised the slot of c, whose flush has just paused.
func (pl *Pool) redirectHeir(c *Conn) {
	heir := c.slotFor
	waits := heir != nil && heir.state == stateReserving
	if waits && pl.slots.tooManyPaused() {
		pl.clock.Arm(&heir.timer, pl.clock.Now+flushWait) // the oldest pause will give its slot up by then
		return
	}
	if c.flush != nil {
		c.flush.node.Unlink()
	}
	if waits {
		pl.unreserve(heir) // c may keep its slot for good
	}
}
