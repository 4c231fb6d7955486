package loop

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/berth/berth/pool"
)

// A checkout is a waiter and the way back to whoever asked.
type checkout struct {
	pool.Waiter
	// contact points at given, or at a Request's own contact, or is nil.
	contact *Contact

	// A wrapper finds conn and err once answered has a value.
	answered chan struct{}
	conn     *Conn
	err      error
	given    Contact
	// cancelled is why a wrapper gave up.
	cancelled error

	raw      *rawRequest
	adoption *adoption
}

func newCheckout() *checkout {
	ck := &checkout{answered: make(chan struct{}, 1)}
	ck.Data = ck
	return ck
}

var spareCheckouts = sync.Pool{New: func() any { return newCheckout() }}

// Checkout leases a connection to peer: its most recently used idle one, or else
// the first that is released or newly made. It fails at ctx's deadline, or after
// [Config.CheckoutTimeout] if ctx has none. Its error is a [*CheckoutError].
func (l *Loop) Checkout(ctx context.Context, peer string) (*Conn, error) {
	return l.checkOut(ctx, peer, spareCheckouts.Get().(*checkout))
}

// Connect is Checkout for a caller who knows how to reach peer. The pool keeps
// the contact for later dials, and still prefers a connection that it has.
func (l *Loop) Connect(ctx context.Context, peer string, c Contact) (*Conn, error) {
	ck := spareCheckouts.Get().(*checkout)
	ck.given, ck.contact = c, &ck.given
	return l.checkOut(ctx, peer, ck)
}

func (l *Loop) checkOut(ctx context.Context, peer string, ck *checkout) (*Conn, error) {
	ck.Peer, ck.Site = peer, 0
	ck.Nested = l.resolver != nil && ctx.Value(resolving{l}) != nil
	if !isClosed(l.started) || len(l.tracingLeaks) > 0 {
		ck.Site = callSite()
	}
	conn, reusable, err := l.exchange(ctx, ck)
	if reusable {
		if ck.contact != nil {
			ck.given, ck.contact, ck.Contact = Contact{}, nil, nil
		}
		ck.conn, ck.err = nil, nil
		spareCheckouts.Put(ck)
	}
	return conn, err
}

// callSite returns where Checkout or Connect was called.
func callSite() uintptr {
	var site [1]uintptr
	runtime.Callers(4, site[:])
	return site[0]
}

// exchange sends ck and waits for its one answer. reusable says that the inbox
// holds no more mention of ck.
func (l *Loop) exchange(ctx context.Context, ck *checkout) (conn *Conn, reusable bool, err error) {
	ck.Deadline = 0
	deadline, timed := ctx.Deadline()
	if timed {
		ck.Deadline = l.instant(deadline)
	}
	// An overdue checkout still goes to the pool, to be counted and explained.
	if ctx.Err() != context.DeadlineExceeded || !timed || !l.sendNow(ck) {
		if err := l.send(ctx, ck); err != nil {
			return nil, true, refusal(ck.Peer, err)
		}
	}
	if done := ctx.Done(); done != nil && !isClosed(l.stopping) {
		select {
		case <-ck.answered:
			return ck.conn, true, ck.err
		case <-done:
		}
		// At the deadline the reactor answers unasked.
		if !timed || time.Until(deadline) > 0 {
			return nil, false, l.withdraw(ck, contextError(ctx))
		}
	}
	if !l.await(ck.answered) {
		return nil, false, refusal(ck.Peer, ErrClosed)
	}
	return ck.conn, true, ck.err
}

func (l *Loop) sendNow(m message) bool { return isClosed(l.started) && offer(l.inbox, Request{msg: m}) }

// withdraw cancels ck. A grant that was already on its way goes back.
func (l *Loop) withdraw(ck *checkout, cause error) error {
	ck.cancelled = cause
	l.post((*withdrawal)(ck))
	<-ck.answered
	if ck.conn == nil {
		return ck.err
	}
	ck.conn.Release()
	return refusal(ck.Peer, cause)
}

type withdrawal checkout

func (w *withdrawal) handle(r *reactor) { r.pool.Cancel(&w.Waiter, w.cancelled) }

func (ck *checkout) handle(r *reactor) {
	err := checkPeerName(ck.Peer)
	if err == nil && ck.contact != nil {
		ck.Contact, err = r.routeFor(ck.Peer, ck.contact)
	}
	if err != nil {
		r.answer(ck, nil, refusal(ck.Peer, err))
		return
	}
	r.pool.Checkout(&ck.Waiter)
}

func (r *reactor) answer(ck *checkout, conn *Conn, err error) {
	if ck.raw != nil {
		r.reply(ck.raw, conn, err)
		return
	}
	ck.conn, ck.err = conn, err
	ck.answered <- struct{}{}
}
