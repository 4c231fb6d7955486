package pool

import "time"

// SetMaxLeases changes how many leases may share c, to at least one. Leases
// beyond a lowered number run on.
func (pl *Pool) SetMaxLeases(c *Conn, n int) {
	if c.maxLeases = max(n, 1); c.state != stateLeased {
		return
	}
	if c.closeReason == ReasonNone {
		pl.serve(c, nil)
	}
	pl.place(c)
}

// SetIdleTimeout replaces c's [Link.IdleTimeout].
func (pl *Pool) SetIdleTimeout(c *Conn, d time.Duration) {
	if c.idleTimeout = max(d, 0); c.state.established() {
		pl.armAge(c)
	}
}
