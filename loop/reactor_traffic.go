package loop

import (
	"slices"
	"time"

	"github.com/berth/berth/pool"
)

// A connection may be used outside its leases. The first bytes after a silence cost a
// message; after that the pool looks by itself.

// vacant reports whether traffic on c would be a use that no lease shows.
func (c *connection) vacant() bool {
	return int(c.leases) == len(c.parked) && (c.shared || c.leases > 0)
}

// awaitTraffic runs when a lease on c may have been the last one in use.
func (r *reactor) awaitTraffic(c *connection) {
	if !c.vacant() {
		return
	}
	if c.shared {
		// Forget the lease's own traffic, or it would protect the idle connection.
		if _, received := c.socket.TakeTraffic(); received {
			r.pool.Heard(c.pooled)
		}
	}
	c.socket.ReportTraffic(!c.looking)
}

// look tells the pool of any traffic on c, or else waits for some.
func (r *reactor) look(c *connection, within time.Duration) {
	if c.pooled.Deadline() != 0 {
		r.lookAtHandshake(c, within)
		return
	}
	var sent, received bool
	if c.vacant() {
		sent, received = c.socket.TakeTraffic()
	}
	if received {
		r.pool.Heard(c.pooled)
	}
	if c.looking = sent || received; c.looking {
		r.noteServed(c)
		r.pool.Traffic(c.pooled)
	}
	c.socket.ReportTraffic(c.vacant() && !c.looking)
}

func (r *reactor) noteServed(c *connection) {
	if c.shared && c.socket.Answered() {
		r.pool.Served(c.pooled)
	}
}

// lookAtHandshake is look for a dial that is not yet established. Only received bytes count.
func (r *reactor) lookAtHandshake(c *connection, within time.Duration) {
	s := c.socket
	if s == nil {
		return
	}
	s.ReportTraffic(true) // first, or bytes that come during the look would be missed
	if _, received := s.TakeTraffic(); received || c.socket.HasUnread() || s.Adopted() && s.ReceivedWithin(within) {
		s.ReportTraffic(false)
		r.pool.Traffic(c.pooled)
	}
}

// traffic runs when bytes have passed on a connection that was silent.
func (r *reactor) traffic(c *connection) {
	if !c.looking {
		r.look(c, 0)
	}
}

type parking Conn

func (m *parking) handle(r *reactor) {
	lease, c := (*Conn)(m), r.connectionOf(m.conn.pooled)
	if lease.state.Load()&leaseEnded != 0 || slices.Contains(c.parked, lease) {
		return
	}
	c.parked = append(c.parked, lease)
	r.pool.Park(c.pooled, lease.tracked)
	if r.awaitTraffic(c); !c.looking {
		r.look(c, 0)
	}
}

type unparking Conn

func (m *unparking) handle(r *reactor) { r.unpark(r.connectionOf(m.conn.pooled), (*Conn)(m)) }

func (r *reactor) unpark(c *connection, lease *Conn) {
	if i := slices.Index(c.parked, lease); i >= 0 {
		c.parked = slices.Delete(c.parked, i, i+1)
		c.socket.ReportTraffic(false)
		r.pool.Unpark(c.pooled, lease.tracked)
	}
}

// reclaim tells the pool of any use of a victim's socket that it cannot see.
func (r *reactor) reclaim(c *connection, a *pool.Action) {
	use := pool.InUse
	switch s := c.socket; {
	case c.pooled.Deadline() != 0: // in its handshake
		if s.AwaitsSilentPeer() && !c.socket.HasUnread() {
			use = pool.Unused
		}
	case (s.Adopted() || !c.vacant()) && s.TrafficWithin(a.Within):
		use = pool.KernelTraffic
	case !c.vacant(): // it has a Session, and the socket does not tell that one's traffic from a lease's
		use = pool.Unused
	case a.Unread && c.socket.HasUnread():
		use = pool.UnreadInput
	case s.Reclaim(c.stillParked):
		if use = pool.Unused; c.farewell != nil {
			c.session = c.farewell
		}
	}
	if use != pool.Unused {
		c.socket.TakeTraffic()
	}
	r.pool.Reclaimed(c.pooled, use)
}

func (c *connection) stillParked() bool {
	return !slices.ContainsFunc(c.parked, func(lease *Conn) bool {
		return lease.state.Load()&(leaseParked|leaseEnded) != leaseParked
	})
}
