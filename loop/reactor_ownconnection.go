package loop

import "github.com/berth/berth/pool"

// leaseAgain answers ck with a lease on c, or with none.
func (r *reactor) leaseAgain(c *connection, ck *checkout) {
	if !r.pool.LeaseAgain(c.pooled, &ck.Waiter) {
		ck.answer(r, nil, nil)
	}
}

// A firstLease is the asker for a Link.FirstLease.
type firstLease chan<- *Conn

// sendFirstLease runs as soon as c is established, before anything can evict it.
func (r *reactor) sendFirstLease(c *connection, to firstLease) {
	r.pool.LeaseAgain(c.pooled, &pool.Waiter{Data: to})
}

// granted takes lease back if the channel has been filled or closed since it was checked.
func (to firstLease) granted(r *reactor, lease *Conn) {
	if !offer(to, lease) {
		lease.state.Or(leaseEnded)
		lease.handle(r)
	}
}

func (firstLease) failed(*reactor, *pool.Failure) {}
