package loop

import (
	"math"
	"time"
)

// WasCut reports whether the lease counts as cut.
func (c *Conn) WasCut() bool { return c.state.Load()&leaseCut != 0 }

// Shelves returns how many peers have a shelf.
func (l *Loop) Shelves() (n int) {
	for i := range l.shelves.rows {
		if row := l.shelves.rows[i].Load(); row != nil {
			for _, s := range row {
				if s != nil {
					n++
				}
			}
		}
	}
	return n
}

// SharesShelfRow reports whether two peers compete for one row of the table.
func (l *Loop) SharesShelfRow(a, b string) bool { return l.shelves.rowOf(a) == l.shelves.rowOf(b) }

// ConnectAsTheTryEnds starts req's dial and drains the pool, in a tick that has no time left for
// the close. A control hook must delay the connect, which then overtakes that close.
func (l *Loop) ConnectAsTheTryEnds(req Request) {
	l.postAndWait(func(r *reactor) {
		r.ops.until = math.MaxInt64
		r.handle(&req)
		r.ops.until = 0
		r.pool.Drain()
		r.settle()
		for r.helpers > 0 {
			next := <-l.inbox
			r.handle(&next)
		}
	})
}

// TakeSample adds to the history now.
func (l *Loop) TakeSample() { l.postAndWait((*reactor).sample) }

// ReleaseJustBefore ends c in a tick that began just before deadline, and that lasts until wait returns.
func (l *Loop) ReleaseJustBefore(c *Conn, deadline time.Time, wait func()) {
	l.postAndWait(func(r *reactor) {
		r.pool.SetTime(l.instant(deadline) - 1)
		r.settle()
		r.slowNotices.send(l.instant(deadline))
		wait()
		c.handle(r)
	})
}

// FromShelf reports whether the lease was taken from a shelf, and has not been recalled since.
func (c *Conn) FromShelf() bool { return c.conn.stock.Load() >= stockLease }
