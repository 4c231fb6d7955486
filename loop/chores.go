package loop

import (
	"time"

	"github.com/berth/berth/pool"
)

// choreTime is how long a tick may go on opening and closing sockets. A checkout
// has no deadline until it has left the inbox, so it must not sit there behind
// the system calls of a whole batch.
const choreTime = 500 * time.Microsecond

// A chore is an action that takes system calls, and that can wait for a later
// tick if it keeps its place in line.
type chore struct {
	op   pool.Op
	addr int
	conn *connection
	// answer, if set, is all there is to do: a command waited for those before it.
	answer chan<- struct{}
}

type chores struct {
	backlog     []chore
	choresUntil time.Duration
}

func (r *reactor) addChore(c chore) {
	if len(r.backlog) == 0 && r.now < r.choresUntil {
		r.doChore(c)
	} else {
		r.backlog = append(r.backlog, c)
	}
}

// catchUp expires what is due, and then does the chores that earlier ticks left,
// until the given time.
func (r *reactor) catchUp(until time.Duration) {
	r.choresUntil = until
	r.settle()
	for len(r.backlog) > 0 && r.now < until {
		c := r.backlog[0]
		r.backlog[0], r.backlog = chore{}, r.backlog[1:]
		r.doChore(c)
		r.settle()
	}
}

func (r *reactor) doChore(c chore) {
	if c.answer != nil {
		c.answer <- struct{}{}
		return
	}
	switch c.op {
	case pool.OpConnect:
		r.connect(c.conn, c.addr)
	case pool.OpDisconnect:
		r.disconnect(c.conn, c.addr)
	case pool.OpPunch:
		r.pulse(c.conn)
	case pool.OpKeepAlive:
		r.refreshMapping(c.conn)
	case pool.OpClose:
		r.close(c.conn)
	}
	r.readClock()
}
