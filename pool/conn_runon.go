package pool

import "time"

// A runOn is work that a server goes on with after its client has hung up, as MySQL does with
// a query. It still loads the server, but to keep a slot for each would let a few timeouts stop
// the pool. So up to half a limit's worth are only counted, and the rest keep their slots.
type runOn struct {
	peer  *peer
	class *class
	timer timer
}

// RunsOn says that if the present lease costs c its connection, the server may work on for d.
func (c *Conn) RunsOn(d time.Duration) { c.ending.runOnFor(d) }

// holdForRunOn runs when c has closed, and reports whether its slot has to wait.
func (cs *connections) holdForRunOn(c *Conn) bool {
	d := c.ending.runsOn
	if d == 0 {
		return false
	}
	p, k, until := c.peer, c.peer.class, cs.clock.Now+d
	c.ending.runOnFor(0)
	p.history.noteHangUp(until)
	if limit := p.limit(); k.runOns >= max(k.limit()/2, 1) || limit > 0 && p.runOns >= max(limit/2, 1) {
		c.ending.holdSlot()
		cs.clock.Arm(&c.timer, until)
		return true
	}
	r := &runOn{peer: p, class: k}
	r.timer.Value = r
	cs.clock.Arm(&r.timer, until)
	cs.peers.mark(p)
	p.runOns++
	k.runOns++
	return false
}

func (r *runOn) expire(pl *Pool) {
	pl.peers.mark(r.peer)
	r.peer.runOns--
	r.class.runOns--
}
