package loop

import "github.com/berth/berth/pool"

// settle carries out the pool's actions until it has none left.
func (r *reactor) settle() {
	for a := r.pool.Next(); a != nil; a = r.pool.Next() {
		switch a.Op {
		case pool.OpGrant:
			r.answer(a.Waiter.Data.(*checkout), newLease(a), nil)
		case pool.OpFail:
			r.answer(a.Waiter.Data.(*checkout), nil, failureError(a.Failure))
		case pool.OpDeliver:
			r.incoming <- newLease(a) // Deliver was told how much room there is
		case pool.OpReport:
			r.publish(a.Event)
		case pool.OpResolve:
			r.resolve(a.Job)
		case pool.OpLookup:
			r.lookUp(a.Job)
		case pool.OpCancel:
			cancelJob(a.Job)
		case pool.OpAdopt:
			r.adopt(connectionOf(a.Conn), a.Waiter.Data.(*checkout))
			r.readClock()
		case pool.OpAccept:
			r.accept(connectionOf(a.Conn))
			r.readClock()
		default:
			r.addChore(chore{op: a.Op, addr: a.Addr, conn: connectionOf(a.Conn)})
		}
	}
}
