package loop

import (
	"slices"
	"time"

	"github.com/berth/berth/netpoll"
)

// recentTraffic is how lately an adopted connection must have received data to count
// as in use. The kernel is asked only at an eviction, too late to keep an exact order.
const recentTraffic = 2 * time.Second

// unseenUse is what the reactor keeps of a connection's use outside its leases.
// The first bytes after a silence cost a message; after that the pool looks by itself.
type unseenUse struct {
	parked []*Conn
	// looking says that an OpLook is due, so that traffic needs no message.
	looking bool
	// unreadSeen says that unread input has put off an eviction already, which it may do once.
	unreadSeen bool
	quietSince time.Duration
}

// vacant reports whether traffic on c would be a use that no lease shows.
func (c *connection) vacant() bool {
	return int(c.leases) == len(c.parked) && (c.shared || c.leases > 0)
}

// awaitTraffic runs when a lease on c may have been the last one in use.
func (r *reactor) awaitTraffic(c *connection) {
	if !c.vacant() {
		return
	}
	if c.quietSince = r.now; c.shared {
		c.socket.TakeTraffic() // forget what the lease itself sent and received
	}
	c.socket.ReportTraffic(!c.looking)
}

// look tells the pool of any traffic on c, or else waits for some.
func (r *reactor) look(c *connection) {
	if c.pooled.Deadline() != 0 {
		r.lookAtHandshake(c)
		return
	}
	c.looking = c.vacant() && c.socket.TakeTraffic()
	if c.looking {
		r.pool.Traffic(c.pooled)
	}
	c.socket.ReportTraffic(c.vacant() && !c.looking)
}

// lookAtHandshake is look for a dial that is not yet established. Only received bytes count.
func (r *reactor) lookAtHandshake(c *connection) {
	s := c.socket
	if s == nil {
		return
	}
	s.ReportTraffic(true) // first, or bytes that come during the look would be missed
	if s.TakeReceived() || c.hasUnread() || s.Adopted() && s.ReceivedWithin(min(r.now-c.quietSince, recentTraffic)) {
		c.quietSince = r.now
		s.ReportTraffic(false)
		r.pool.Traffic(c.pooled)
	}
}

// traffic runs when bytes have passed on a connection that was silent.
func (r *reactor) traffic(c *connection) {
	if !c.looking {
		r.look(c)
	}
}

type parking Conn

func (m *parking) handle(r *reactor) {
	lease, c := (*Conn)(m), r.connectionOf(m.conn.pooled)
	if lease.state.Load()&leaseEnded != 0 || slices.Contains(c.parked, lease) {
		return
	}
	c.parked, c.unreadSeen = append(c.parked, lease), false
	r.pool.Park(c.pooled, lease.tracked)
	if r.awaitTraffic(c); !c.looking {
		r.look(c)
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

// reclaim checks the socket of a victim for use that the pool cannot see, and says
// whether it may close.
func (r *reactor) reclaim(c *connection) {
	var unused bool
	switch s := c.socket; {
	case c.pooled.Deadline() != 0: // in its handshake
		unused = s.AwaitsSilentPeer() && !c.hasUnread()
	case s.Adopted() && s.ReceivedWithin(min(r.now-c.quietSince, recentTraffic)):
	case len(c.parked) > 0 && !c.unreadSeen && c.hasUnread():
		c.unreadSeen = true
	default:
		unused = s.Reclaim(c.stillParked)
	}
	if !unused {
		c.quietSince = r.now
		c.socket.TakeTraffic()
	}
	r.pool.Reclaimed(c.pooled, unused)
}

func (c *connection) stillParked() bool {
	return !slices.ContainsFunc(c.parked, func(lease *Conn) bool {
		return lease.state.Load()&(leaseParked|leaseEnded) != leaseParked
	})
}

func (c *connection) hasUnread() (unread bool) {
	c.socket.Control(func(fd int) {
		n, _ := netpoll.Peek(fd) // the poller reports a failure as a hang-up
		unread = n > 0
	})
	return unread
}
