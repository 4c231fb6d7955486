package pool

import "time"

// The other end may finish a handshake first and write at once, so to cut one short
// can lose a message. A dial's handshake is therefore not stalled while its first
// answer is still due, or while bytes keep coming.

const (
	// answeredGrace is how long bytes keep a handshake from stalling. It covers a round
	// trip through a relay, or a lost segment.
	answeredGrace = 2 * time.Second
	// longestAnswered ends that for a peer that only trickles bytes.
	longestAnswered = 10 * time.Second
)

func (c *Conn) inDialHandshake() bool { return c.state == stateHandshaking && c.dialled() }

// awaitAnswer runs when c, a dial, has connected. That took one round trip, and the
// answer gets two.
func (pl *Pool) awaitAnswer(c *Conn) {
	t := c.try
	t.movingUntil = pl.now + min(2*(pl.now-t.started), firstChance)
	if t.stalled {
		pl.watchForStall(&t.permit)
	}
	// A standoff may end before the try stalls.
	t.nextStep = pl.now + firstChance
	pl.armTry(c)
	pl.suspectStandoff(c)
}

// suspectStandoff lists a dial that the other end may have had no slot to accept.
func (pl *Pool) suspectStandoff(c *Conn) {
	if !c.punched && !c.peer.settings.Pinned && c.try.inHandshakes.list == nil {
		pl.dialHandshakes.push(&c.try.inHandshakes, c)
	}
}

// askIfAnswered has the driver look at a dial's handshake. A quick one is never looked at.
func (pl *Pool) askIfAnswered(c *Conn) {
	if pl.cfg.ReportsTraffic {
		pl.do(Action{Op: OpLook, Conn: c})
	}
}

// noteAnswer runs when a dial's handshake has received bytes.
func (pl *Pool) noteAnswer(c *Conn) {
	t := c.try
	t.movingUntil = min(pl.now+answeredGrace, t.connected+longestAnswered)
	if !pl.reached(t.movingUntil) {
		t.inHandshakes.unlink()
		pl.watchForStall(&t.permit)
	}
}
