package pool

import "time"

// A request that is on its way when this end starts a goodbye cannot be answered. That
// is likeliest just after an exchange, when the other end hands the connection to its
// next waiter. So a full pool protects a watched connection from eviction until such a
// follow-up request would have arrived.

const (
	// minRoundTrip leaves near peers unprotected, so that their order of eviction
	// stays exact.
	minRoundTrip = 20 * time.Millisecond
	// maxFollowUps bounds how often in a row a connection is protected, so that peers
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

// awaitFollowUp runs when c is about to be idle. spokeLast says that this end sent the
// last message, so a follow-up takes a round trip. Otherwise it would come almost at once.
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
	c.protectedUntil = pl.now + c.roundTrip/8
	if spokeLast {
		c.protectedUntil += c.roundTrip
	}
	pl.armAge(c)
}
