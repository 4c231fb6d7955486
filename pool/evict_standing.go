package pool

import "github.com/berth/berth/pool/internal/victims"

// A connection's standing is how late it is evicted. Its holder may learn more of that than the
// handshake knew. A change counts as a use.

// SetPunched changes the kind of an established connection.
func (pl *Pool) SetPunched(c *Conn, punched bool) {
	if c.state.established() && c.punched != punched {
		c.punched = punched
		pl.standingChanged(c)
	}
}

// SetFavored says whether c, if it is direct, outlasts the idle direct connections that are not favored.
func (pl *Pool) SetFavored(c *Conn, favored bool) {
	if c.state.established() && c.favored != favored {
		c.favored = favored
		pl.standingChanged(c)
	}
}

func (pl *Pool) standingChanged(c *Conn) {
	pl.peers.mark(c.peer)
	pl.victims.countDirect(c)
	c.count()
	pl.refreshVictim(c)
	c.armAge(pl.clock)
}

func (c *Conn) tier() victims.Tier {
	switch {
	case c.punched:
		return victims.Punched
	case c.favored:
		return victims.Favored
	}
	return victims.Plain
}
