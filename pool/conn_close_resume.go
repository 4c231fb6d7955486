package pool

// Two kinds of close rest on the other end's silence, which the pool may have misjudged:
//
//   - A handshake that is given up, for whatever reason. One end always finishes before the
//     other, and may write at once.
//   - A goodbye whose quiet time is over. On a busy machine, the timer can overtake the data.
//
// Their OpClose has Unread set, and the driver looks at the socket before it closes it.

// ResumeGoodbye answers an [OpClose] that has Unread set, if c is watched and either has data
// or has finished its handshake after all. If it reports true, c is in a goodbye, which will
// end with another OpClose. Otherwise close c.
func (pl *Pool) ResumeGoodbye(c *Conn, readable bool) bool {
	e := &c.ending
	if c.state != stateClosing || !e.resumable {
		return false
	}
	pl.conns.endLingering(c)
	e.resumable, e.cut, e.inGoodbye, c.readable = false, false, true, readable
	if !e.saysGoodbye {
		e.saysGoodbye, c.watched, c.maxLeases = true, true, 1
		pl.out.add(Action{Op: OpGoodbye, Conn: c})
		pl.Flushing(c)
	}
	pl.delivery.continueGoodbye(c)
	return true
}
