package pool

import "time"

// A request that crosses a goodbye cannot be answered, and the likeliest moment for
// one is just after an exchange: the other end hands the connection to its next
// waiter. So a full pool spares a watched connection until that would have arrived.

const (
	// minRoundTrip is the least that is worth it. Nearer than that, the order of
	// eviction stays exact.
	minRoundTrip = 20 * time.Millisecond
	// maxFollowUps bounds how often in a row a connection is spared, so that peers
	// which never pause cannot shut others out.
	maxFollowUps = 8
)

type followUps struct {
	// roundTrip is measured by the connect, or by an inbound handshake.
	roundTrip time.Duration
	followed  int
}

// measureRoundTrip runs when c, whose try was t, has been established.
func (pl *Pool) measureRoundTrip(c *Conn, t *try) {
	switch {
	case !c.watched:
	case c.accepted():
		c.roundTrip = min(pl.now-t.connected, firstChance)
	case c.dialled() && !c.punched:
		c.roundTrip = min(t.connected-t.started, firstChance)
		pl.awaitFollowUp(c, true)
	}
}

// awaitFollowUp runs when c is about to be idle. spokeLast says that the other end has
// yet to get this end's last word. Otherwise its next request is right behind its own.
func (pl *Pool) awaitFollowUp(c *Conn, spokeLast bool) {
	if c.roundTrip < minRoundTrip || pl.open < pl.cfg.MaxConnections && pl.inboundConns < pl.cfg.MaxInbound {
		return
	}
	if c.leasedAt-c.idleSince > 2*c.roundTrip {
		c.followed = 0
	}
	if c.followed++; c.followed > maxFollowUps {
		return
	}
	c.sparedUntil = pl.now + c.roundTrip/8
	if spokeLast {
		c.sparedUntil += c.roundTrip
	}
	pl.armAge(c)
}
