package loop

import (
	"context"
	"time"
)

// Peer is a handle for a peer in constant use. While nobody waits, the reactor
// leaves that peer's idle connections with the handle, and callers take and return
// them without a message. Share one handle among the goroutines that use the peer.
// It needs no closing.
//
// With [WithEvents] or [Config.LeakAfter], and for shared and watched connections,
// it is no quicker than the loop's own methods.
type Peer struct {
	loop *Loop
	name string
	// shelf names the stocked connections. Each one's stock word says if it is still there.
	shelf chan *leaseView
}

// shelfSize keeps a handle to about a kilobyte. Further connections go the ordinary way.
const shelfSize = 128

// Peer returns a new handle for the peer with that name.
func (l *Loop) Peer(name string) *Peer {
	return &Peer{loop: l, name: name, shelf: make(chan *leaseView, shelfSize)}
}

// Checkout is [Loop.Checkout] for p's peer, except that it may take any of the
// connections that have been in use in the last moments.
func (p *Peer) Checkout(ctx context.Context) (*Conn, error) {
	if conn := p.take(ctx); conn != nil {
		return conn, nil
	}
	return p.loop.checkOut(ctx, p.name, nil, p, false)
}

// Connect is [Loop.Connect] for p's peer. It uses c only if p has no connection at hand
// that was made with the functions which c has.
func (p *Peer) Connect(ctx context.Context, c Contact) (*Conn, error) {
	if conn := p.take(ctx); conn != nil {
		if c.hooks()&^conn.conn.hooks == 0 {
			return conn, nil
		}
		conn.Release()
	}
	return p.loop.checkOut(ctx, p.name, &c, p, false)
}

// TryCheckout is Checkout if the peer has a connection ready. Otherwise it reports
// false at once, dials nothing, and counts no failure.
func (p *Peer) TryCheckout(ctx context.Context) (conn *Conn, ok bool) {
	if conn = p.take(ctx); conn == nil && isClosed(p.loop.started) {
		conn, _ = p.loop.checkOut(ctx, p.name, nil, p, true)
	}
	return conn, conn != nil
}

// A connection's stock word holds one of these states, and above it the number of
// leases that have been taken from the shelf. Only the reactor sets or ends stocking.
const (
	notStocked uint64 = iota
	onShelf
	offShelf
	stockLease uint64 = 4
	stockState        = stockLease - 1
)

// take returns nil if the reactor has to answer.
func (p *Peer) take(ctx context.Context) *Conn {
	// A signal may be news of a hang-up, or of the end of Run.
	for ctx.Err() == nil && p.loop.signals.Load() == 0 {
		select {
		case c := <-p.shelf:
			if c.spoilt() || c.socket.ClosedUnseen() {
				return nil
			}
			if word := c.stock.Load(); word&stockState == onShelf && c.stock.CompareAndSwap(word, word-onShelf+offShelf+stockLease) {
				lease := c.slab.newLease(c)
				if lease.reused = true; !lease.dropIfStray() {
					return lease
				}
			}
		default:
			return nil
		}
	}
	return nil
}

// putBack reports false if the end of the lease has to go to the reactor.
func (c *leaseView) putBack() bool {
	word := c.stock.Load()
	if word&stockState != offShelf || c.spoilt() {
		return false
	}
	shelf := c.shelf
	if !c.checksStray || !c.socket.Used() { // or else beginRest has read the clock
		c.restingSince = max(time.Since(c.loop.origin), 1)
	}
	if !c.stock.CompareAndSwap(word, word-offShelf+onShelf) {
		return false
	}
	// If the shelf is full, the connection rests until the reactor recalls it.
	select {
	case shelf <- c:
	default:
	}
	return true
}
