package loop

import (
	"time"

	"github.com/berth/berth/pool"
)

// settle carries out the pool's actions until it has none left.
func (r *reactor) settle() {
	for a := r.pool.Next(); a != nil; a = r.pool.Next() {
		switch a.Op {
		case pool.OpGrant:
			a.Waiter.Data.(asker).granted(r, r.newLease(a))
		case pool.OpFail:
			a.Waiter.Data.(asker).failed(r, a.Failure)
			r.pool.Recycle(a.Failure)
		case pool.OpForecast:
			a.Waiter.Data.(*checkout).offerForecast(a.Failure)
			r.pool.Recycle(a.Failure)
		case pool.OpDeliver:
			r.deliverLease(r.connectionOf(a.Conn), r.newLease(a))
		case pool.OpReclaim:
			r.reclaim(r.connectionOf(a.Conn), a)
		case pool.OpLook:
			r.look(r.connectionOf(a.Conn), a.Within)
		case pool.OpRecall:
			r.recall(r.connectionOf(a.Conn))
		case pool.OpReport:
			r.publish(a.Event)
		case pool.OpResolve:
			r.resolve(a.Job)
		case pool.OpLookup:
			r.lookUp(a.Job)
		case pool.OpCancel:
			cancelJob(a.Job)
		case pool.OpAdopt:
			r.adopt(r.connectionOf(a.Conn), a.Waiter.Data.(*checkout))
			r.readClock()
		case pool.OpAccept:
			r.accept(r.connectionOf(a.Conn))
			r.readClock()
		case pool.OpAbandonFlush:
			r.reports.flushesAbandoned++
			r.connectionOf(a.Conn).socket.AbandonFlush()
		case pool.OpGoodbye:
			r.sayGoodbye(r.connectionOf(a.Conn))
		default:
			r.runOrDefer(socketOp{op: a.Op, gentle: a.Gentle, unread: a.Unread, addr: a.Addr, target: a.Conn.Target(), conn: r.connectionOf(a.Conn)})
		}
	}
}

// socketOpTime is how long a tick may go on opening and closing sockets. A checkout
// has no deadline until it has left the inbox, so it must not sit there behind
// the system calls of a whole batch.
const socketOpTime = 500 * time.Microsecond

// A socketOp is an action that takes system calls, and that can wait for a later
// tick if it keeps its place in line.
type socketOp struct {
	op     pool.Op
	gentle bool
	unread bool
	addr   int
	target *pool.Contact
	conn   *connection
	// answer, if set, marks a command's reply, sent after the earlier socket work.
	answer chan<- struct{}
}

type socketOps struct {
	deferred []socketOp
	until    time.Duration
}

func (r *reactor) runOrDefer(s socketOp) {
	if len(r.ops.deferred) == 0 && r.now < r.ops.until {
		r.runOp(s)
	} else {
		r.ops.deferred = append(r.ops.deferred, s)
	}
}

// runDeferredOps expires what is due, and then does the operations that earlier ticks left,
// until the given time.
func (r *reactor) runDeferredOps(until time.Duration) {
	r.ops.until = until
	r.settle()
	for len(r.ops.deferred) > 0 && r.now < until {
		s := r.ops.deferred[0]
		r.ops.deferred[0], r.ops.deferred = socketOp{}, r.ops.deferred[1:]
		r.runOp(s)
		r.settle()
	}
}

func (r *reactor) runOp(s socketOp) {
	if s.answer != nil {
		s.answer <- struct{}{}
		return
	}
	switch s.op {
	case pool.OpConnect:
		r.connect(s.conn, s.target, s.addr)
	case pool.OpDisconnect:
		r.disconnect(s.conn, s.addr)
	case pool.OpPunch:
		r.punchRound(s.conn)
	case pool.OpKeepAlive:
		r.refreshMapping(s.conn)
	case pool.OpClose:
		if s.unread {
			r.closeUnlessHeard(s.conn, s.gentle)
		} else {
			r.close(s.conn, s.gentle)
		}
	}
	r.readClock()
}
