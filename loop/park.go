package loop

// Park says that the holder is not using the lease, as a server is not while it waits
// for a client's next request. A full pool may then evict the connection like an
// idle one, which ends a blocked Read. Bytes that pass postpone that by two seconds.
// A shared connection is evicted only while all its leases are parked.
//
// The lease must still be ended, evicted or not. Parking twice is parking once.
func (c *Conn) Park() { c.park(!c.conn.shared) }

// ParkEarly is Park for a server that may still hold a request or a response in its own
// buffers, as one for HTTP/2 does. The connection is spared for two seconds.
func (c *servedConn) ParkEarly() { c.lease.park(false) }

// park forgets the traffic so far if quiet is set.
func (c *Conn) park(quiet bool) {
	if c.state.Load()&(leaseEnded|leaseParked) != 0 {
		return
	}
	if quiet {
		c.conn.socket.TakeTraffic()
	}
	c.state.Or(leaseParked | leaseWasParked)
	c.conn.loop.post((*parking)(c))
}

// finishParking turns leaseParksSoon into leaseParked, unless Unpark comes first.
func (c *Conn) finishParking() {
	for was := c.state.Load(); was&(leaseParksSoon|leaseEnded) == leaseParksSoon; was = c.state.Load() {
		if c.state.CompareAndSwap(was, was&^leaseParksSoon|leaseParked) {
			c.conn.loop.post((*parking)(c))
		}
	}
}

// Unpark takes the lease back into use, after which the connection is not evicted.
// It reports false if that comes too late, or if the lease has ended. It does not
// wait for the loop.
func (c *Conn) Unpark() bool {
	was := c.state.And(^(leaseParked | leaseParksSoon))
	if was&leaseEnded != 0 {
		return false
	}
	kept := c.conn.socket.Resume()
	if was&leaseParked != 0 {
		c.conn.loop.post((*unparking)(c))
	}
	return kept
}
