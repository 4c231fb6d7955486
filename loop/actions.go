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
		default:
			r.performSlow(*a)
			// These take system calls, and a run of them must not make a waiter late.
			r.readClock()
		}
	}
}

func (r *reactor) performSlow(a pool.Action) {
	switch a.Op {
	case pool.OpAdopt:
		r.adopt(connectionOf(a.Conn), a.Waiter.Data.(*checkout))
	case pool.OpResolve:
		r.resolve(a.Job)
	case pool.OpLookup:
		r.lookUp(a.Job)
	case pool.OpCancel:
		cancelJob(a.Job)
	case pool.OpConnect:
		r.connect(connectionOf(a.Conn), a.Addr)
	case pool.OpDisconnect:
		r.disconnect(connectionOf(a.Conn), a.Addr)
	case pool.OpPunch:
		r.pulse(connectionOf(a.Conn))
	case pool.OpAccept:
		r.accept(connectionOf(a.Conn))
	case pool.OpKeepAlive:
		r.refreshMapping(connectionOf(a.Conn))
	case pool.OpClose:
		r.close(connectionOf(a.Conn))
	}
}
