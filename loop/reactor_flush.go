package loop

// sayGoodbye half-closes c on another goroutine. The pool goes on delivering its data.
func (r *reactor) sayGoodbye(c *connection) {
	c.socket.BeginGoodbye()
	r.helpers++
	go func() { r.post(halfClosed{c, c.halfClose()}) }()
}

type halfClosed struct {
	conn    *connection
	arrived bool
}

func (m halfClosed) handle(r *reactor) {
	r.helpers--
	r.pool.Flushed(m.conn.pooled, m.arrived)
}

// flush waits on another goroutine for c's data to arrive, and then closes c.
func (r *reactor) flush(c *connection) {
	// A shared connection or a Session may still have a reader, whose input must be kept.
	discard := !c.shared && !c.hasSession
	r.helpers++
	go func() {
		c.socket.Flush(r.stopping, discard)
		r.post(flushed{c})
	}()
}

type flushed struct{ conn *connection }

func (m flushed) handle(r *reactor) {
	r.helpers--
	r.closeFlushed(m.conn)
}

// flushing says that a closing connection has had to start waiting for its data.
type flushing leaseView

func (m *flushing) handle(r *reactor) { r.pool.Flushing(m.pooled) }
