package loop

// startSessionClose closes c's Session on another goroutine. The socket comes next.
func (r *reactor) startSessionClose(c *connection) {
	session, s, limit := c.session, c.socket, sessionGrace
	if c.leases > 0 || c.cutOff {
		// The holder may be blocked in a read, which only closing the socket ends.
		limit = wrapperGrace
	}
	rest := Link{Conn: s}
	if c.wrapped {
		rest.Conn = c.wire
	}
	c.session = nil
	r.pool.Flushing(c.pooled) // a protocol's goodbye takes round trips too
	r.helpers++
	cutOff := func() { runHook("Close", s.Close, func(error) {}) }
	go func() {
		s.ProtectUnsent()
		closeSession(r.sessionContext, limit, session, cutOff, func() {
			if !r.deliver(sessionClosed{c}) {
				discardLink(r.hookContext, rest, cutOff)
			}
		})
	}()
}

type sessionClosed struct{ conn *connection }

func (m sessionClosed) handle(r *reactor) {
	r.helpers--
	m.conn.holds--
	r.closeSocket(m.conn)
}
