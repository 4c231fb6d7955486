package loop

import (
	"context"
	"errors"
	"fmt"
)

// These serve a protocol that keeps its own table of connections and chooses among them itself,
// as libp2p does. It gets each connection's first lease from ConnectNew or Link.FirstLease, and
// leases that same connection again whenever it has work for it.

// ConnectNew is [Loop.Connect], except that it always makes a new connection, to c and for this
// caller. There is one try, which ends with the call, and the contact is not kept. Once it is
// established, the connection is one of peer's like any other. If peer is at its limit, the
// error is [ErrOverloaded]. c may not have Follows, Groups or Max.
func (l *Loop) ConnectNew(ctx context.Context, peer string, c Contact) (*Conn, error) {
	if c.hasTerms() {
		return nil, refusal(peer, errors.New("ConnectNew takes no contact with Follows, Groups or Max"))
	}
	plan, err := newPlan(c, planSupplied)
	if err != nil {
		return nil, refusal(peer, err)
	}
	plan.Joins = true
	return l.checkOutDedicated(ctx, peer, plan)
}

// Again returns another lease on the same shared connection, and works after this lease has
// ended too. It never waits, so the limits of the peer's class do not hold it back. It reports
// false if the connection is not shared, has all its leases, or is closed or being retired.
func (c *Conn) Again() (lease *Conn, ok bool) {
	ck := newCheckout()
	c.conn.tell(func(r *reactor, conn *connection) { r.leaseAgain(conn, ck) })
	if !c.conn.loop.await(ck.answered) {
		return nil, false
	}
	return ck.conn, ck.conn != nil
}

// SetKind changes the connection's [Kind], for instance on learning that an accepted one was
// the other end's punch. It works after this lease has ended too.
func (c *Conn) SetKind(k Kind) error {
	if k != Direct && k != HolePunched {
		return fmt.Errorf("berth: SetKind(%d): use Direct or HolePunched", k)
	}
	c.conn.punched.Store(k == HolePunched)
	c.conn.loop.tell(func(r *reactor) { r.pool.SetPunched(c.conn.pooled, c.conn.punched.Load()) })
	return nil
}

// SetFavored gives the connection a protection that is softer than a pin, or takes it away. A
// favored connection is evicted after the other idle direct ones, but before any punched one,
// and no checkout waits to spare it. [Config.IdleTimeout] does not close it. SetFavored works
// after this lease has ended too.
func (c *Conn) SetFavored(favored bool) {
	c.conn.loop.tell(func(r *reactor) { r.pool.SetFavored(c.conn.pooled, favored) })
}
