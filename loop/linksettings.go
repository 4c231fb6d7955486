package loop

import (
	"errors"
	"fmt"
	"time"
)

// SetMaxLeases changes the connection's [Link.MaxLeases] to n, which may be 1.
// Leases beyond a lowered number run on. It concerns the connection, so it works
// after this lease has ended too. It fails unless MaxLeases began above 1.
func (c *Conn) SetMaxLeases(n int) error {
	switch {
	case n < 1:
		return fmt.Errorf("berth: SetMaxLeases(%d): use 1 or more", n)
	case !c.conn.shared:
		return errors.New("berth: SetMaxLeases needs a shared connection, but its Link.MaxLeases was not above 1")
	}
	c.conn.loop.post(maxLeasesChange{c.conn.pooled, n})
	return nil
}

// SetIdleTimeout changes the connection's [Link.IdleTimeout], for instance to
// what its server has announced. It does nothing once the lease has ended.
func (c *Conn) SetIdleTimeout(d time.Duration) {
	if c.state.Load()&leaseEnded == 0 {
		c.conn.loop.post(idleTimeoutChange{c.conn.pooled, d})
	}
}
