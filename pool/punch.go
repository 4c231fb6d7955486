package pool

import "time"

// punchRoundTime is the mean time between the rounds of a punch.
const punchRoundTime = 100 * time.Millisecond

// Slots returns how many sockets c may hold now. For a punch it is at least one,
// and does not fall until [Pool.Connected].
func (c *Conn) Slots() int { return c.slots }

// punchRound is jittered so that the two ends of a punch do not fall into step.
// Each round takes what further slots are to be had.
func (pl *Pool) punchRound(c *Conn) {
	short := func() bool { return c.slots+c.try.owed < c.contact.punchSockets() }
	if short() && pl.recallForTry(c.try) {
		return
	}
	for short() && pl.widen(c) {
	}
	c.try.nextStep = pl.now + pl.jitter(punchRoundTime*4/3)
	pl.do(Action{Op: OpPunch, Conn: c})
}

// punchSockets returns how many sockets a punch can use. Over streams, that is one
// for each address, a listener, and one that the listener accepts.
func (c *Contact) punchSockets() int {
	if c.Datagram {
		return 1
	}
	return c.Addrs + 2
}
