package loop

import "time"

// stock tries to let c, which is about to be leased through p, go back to p's shelf.
// To decide that at the release would be too late for a caller's next checkout.
func (r *reactor) stock(c *connection, p *Peer) {
	// A task, such as a Reconfigure, counts on the pool's view from one tick to the next.
	if c.shared || c.watched || r.events != nil || len(r.tasks) > 0 || c.stock.Load() != notStocked || !r.pool.Stock(c.pooled) {
		return
	}
	r.stocking, c.shelf, c.slab = true, p.shelf, &slab{size: maxSlab}
	c.stock.Store(offShelf)
}

// recall ends c's stocking. A caller that has it keeps it as an ordinary lease.
func (r *reactor) recall(c *connection) {
	word := c.stock.Swap(notStocked)
	var idleSince time.Duration
	if word&stockState == onShelf {
		idleSince = c.shelvedAt
		r.endLease(c)
	}
	// Stale entries would keep closed connections from being collected. A live one that
	// goes with them is recalled by the next checkout, which finds the shelf empty.
	for range len(c.shelf) {
		select {
		case <-c.shelf:
		default:
		}
	}
	r.pool.Recalled(c.pooled, int(word/stockLease), idleSince)
}

// recallAll makes the pool's view exact.
func (r *reactor) recallAll() {
	r.pool.RecallAll()
	r.settle()
}
