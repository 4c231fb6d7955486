package loop

import "time"

// stock tries to leave c, whose lease has ended well, with the Peer that it came through.
func (r *reactor) stock(c *connection) bool {
	// A task, such as a Reconfigure, counts on the pool's view from one tick to the next.
	if len(c.shelf) == shelfSize || c.shared || c.watched || r.events != nil || len(r.tasks) > 0 ||
		c.stock.Load() != notStocked || c.socket.Closed() || c.socket.Broken() || !r.pool.Stock(c.pooled) {
		return false
	}
	r.stocking = true
	c.slab = &slab{size: maxSlab}
	c.stock.Store(offShelf)
	if !c.putBack() { // the socket has just failed
		c.shelvedAt = max(r.now, 1)
		c.stock.Store(onShelf)
	}
	return true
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
