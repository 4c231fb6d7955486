package loop

// leaseAgain answers ck with a lease on c, or with none.
func (r *reactor) leaseAgain(c *connection, ck *checkout) {
	if !r.pool.LeaseAgain(c.pooled, &ck.Waiter) {
		r.answer(ck, nil, nil)
	}
}

// sendFirstLease runs as soon as c is established, before anything can evict it.
func (r *reactor) sendFirstLease(c *connection, to chan<- *Conn) {
	ck := newCheckout()
	ck.sendTo = to
	r.pool.LeaseAgain(c.pooled, &ck.Waiter)
}

// sendLease takes lease back if the channel has been filled or closed since it was checked.
func (r *reactor) sendLease(lease *Conn, to chan<- *Conn) {
	if !offer(to, lease) {
		lease.state.Or(leaseEnded)
		lease.handle(r)
	}
}
