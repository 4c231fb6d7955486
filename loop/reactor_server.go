package loop

import "slices"

// An acceptQueue matches the connections of a ListenContext with calls of Accept.
// It is the reactor's. At most one of its slices is not empty.
type acceptQueue struct {
	leases []*Conn
	calls  []*acceptCall
	closed bool
}

// An acceptCall is answered with no lease once its listener is closed.
type acceptCall struct {
	queue    *acceptQueue
	lease    *Conn
	answered chan struct{}
}

func (call *acceptCall) handle(*reactor) {
	q := call.queue
	q.calls = append(q.calls, call)
	q.match()
}

func (q *acceptQueue) add(lease *Conn) {
	q.leases = append(q.leases, lease)
	q.match()
}

func (q *acceptQueue) match() {
	for len(q.calls) > 0 && (len(q.leases) > 0 || q.closed) {
		call := q.calls[0]
		q.calls = slices.Delete(q.calls, 0, 1)
		if !q.closed {
			call.lease, q.leases[0], q.leases = q.leases[0], nil, q.leases[1:]
		}
		call.answered <- struct{}{}
	}
}

// closeQueue fails the calls of Accept, and closes the connections that none has taken.
func (r *reactor) closeQueue(q *acceptQueue) {
	q.closed = true
	q.match()
	for _, lease := range q.leases {
		lease.state.Or(leaseEnded | leaseDiscarded)
		lease.handle(r)
	}
	q.leases = nil
	r.acceptQueues = slices.DeleteFunc(r.acceptQueues, func(other *acceptQueue) bool { return other == q })
}

// deliverLease gives the application a lease that it did not ask for.
func (r *reactor) deliverLease(c *connection, lease *Conn) {
	if c.server != nil {
		c.server.add(lease)
	} else {
		r.incoming <- lease // Deliver was told how much room there is
	}
}
