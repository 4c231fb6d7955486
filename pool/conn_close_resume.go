package pool

// Two kinds of close rest on the other end's silence, which the pool may have misjudged:
//
//   - A handshake that is given up, for whatever reason. One end always finishes before the
//     other, and may write at once.
//   - A goodbye whose quiet time is over. On a busy machine, the timer can overtake the data.
//
// Their OpClose has Unread set, and the driver looks at the socket before it closes it.

// ResumeGoodbye answers an [OpClose] that has Unread set, with the link as the driver finds it
// now. It reports true if c is in a goodbye after all, which will end with another OpClose:
// because data has come, or because its handshake has finished. Otherwise close c.
func (pl *Pool) ResumeGoodbye(c *Conn, link Link) bool {
	e := &c.ending
	finishedLate := !e.saysGoodbye && link.saysGoodbye()
	if c.state != stateClosing || !e.resumable || !finishedLate && !(e.saysGoodbye && link.Readable) {
		return false
	}
	pl.conns.endLingering(c)
	e.resumable, e.cut, e.inGoodbye, c.readable = false, false, true, link.Readable
	if finishedLate {
		e.saysGoodbye, c.watched, c.maxLeases = true, true, 1
		pl.out.add(Action{Op: OpGoodbye, Conn: c})
		pl.Flushing(c)
	}
	pl.delivery.continueGoodbye(c)
	return true
}
