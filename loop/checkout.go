package loop

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/berth/berth/pool"
)

// A checkout is a pool.Waiter, and how to answer whoever asked: a blocked caller
// of Checkout, Connect, Adopt or DialContext, or else a Request's Reply channel.
type checkout struct {
	pool.Waiter
	// contact points at given, or at a Request's own contact, or is nil.
	contact *Contact
	// newHooks says that the pool already holds an equal contact, which is to get
	// this one's Handshake and Dial if the checkout is accepted.
	newHooks bool

	// A blocked caller may read conn and err once it has received from answered.
	answered chan struct{}
	conn     *Conn
	err      error
	given    Contact
	// queued says that it had to wait. With wantsReceipt, the reactor then sends on
	// answered at once, and again with the answer.
	queued, wantsReceipt bool
	// due is the caller's copy of Deadline, which the reactor may change.
	due time.Duration
	// cancelled is why the caller stopped waiting.
	cancelled error

	// via is the Peer that was asked, or nil.
	via *Peer
	// ifReady asks for no more than a connection that is at hand.
	ifReady bool
	// raw is set for a Request, and adoption for Adopt.
	raw      *rawRequest
	adoption *adoption
}

func newCheckout() *checkout {
	ck := &checkout{answered: make(chan struct{}, 2), queued: true}
	ck.Data = ck
	return ck
}

var freeCheckouts = sync.Pool{New: func() any { return newCheckout() }}

// Checkout leases a connection to peer: its most recently used idle one, or else
// the first that is released or newly made. It fails at ctx's deadline, or after
// [Config.CheckoutTimeout] if ctx has none. Its error is a [*CheckoutError].
func (l *Loop) Checkout(ctx context.Context, peer string) (*Conn, error) {
	return l.checkOut(ctx, peer, freeCheckouts.Get().(*checkout))
}

// Connect is Checkout for a caller who knows how to reach peer. The pool keeps
// the contact for later dials, and still prefers a connection that it has.
func (l *Loop) Connect(ctx context.Context, peer string, c Contact) (*Conn, error) {
	ck := freeCheckouts.Get().(*checkout)
	ck.given, ck.contact = c, &ck.given
	return l.checkOut(ctx, peer, ck)
}

func (l *Loop) checkOut(ctx context.Context, peer string, ck *checkout) (*Conn, error) {
	ck.Peer, ck.Site = peer, 0
	ck.Nested = l.resolver != nil && ctx.Value(resolving{l}) != nil
	if !isClosed(l.started) || len(l.tracingLeaks) > 0 {
		ck.Site = callSite()
	}
	reusable := l.exchange(ctx, ck)
	conn, err := ck.conn, ck.err
	if reusable {
		if ck.contact != nil {
			ck.given, ck.contact, ck.Contact = Contact{}, nil, nil
		}
		ck.conn, ck.err, ck.via, ck.ifReady = nil, nil, nil, false
		freeCheckouts.Put(ck)
	}
	return conn, err
}

// callSite returns where Checkout or Connect was called.
func callSite() uintptr {
	var site [1]uintptr
	runtime.Callers(4, site[:])
	return site[0]
}

// exchange sends ck to the reactor, and returns when ck holds the answer. reusable
// is false if a message about ck may still be in the inbox.
func (l *Loop) exchange(ctx context.Context, ck *checkout) (reusable bool) {
	ck.due = 0
	if deadline, timed := ctx.Deadline(); timed {
		ck.due = l.instant(deadline)
	}
	ck.Deadline = ck.due
	// A select on ctx costs a third of a warm checkout. So if ck's last use did not wait,
	// this one asks for a receipt, and selects only if that says that it is queued.
	done := ctx.Done()
	ck.wantsReceipt, ck.queued = done != nil && !ck.queued, false
	running := isClosed(l.started)
	// An overdue checkout still goes to the pool, to be counted and explained.
	if err := ctx.Err(); !running || err != nil && err != context.DeadlineExceeded || !l.trySend(ck) {
		if err := l.send(ctx, ck); err != nil {
			ck.err = refusal(ck.Peer, err)
			return true
		}
	}
	if ck.wantsReceipt {
		if !l.await(ck.answered) {
			ck.err = refusal(ck.Peer, ErrClosed)
			return false
		}
		if !ck.queued {
			if ck.conn != nil && ctx.Err() == context.Canceled {
				ck.giveUp(contextError(ctx))
			}
			return true
		}
	}
	if done != nil && !isClosed(l.stopping) {
		select {
		case <-ck.answered:
			return true
		case <-done:
		}
		// Past the deadline the reactor fails ck by itself, with a fuller error.
		if !l.overdue(ck) {
			l.withdraw(ck, contextError(ctx))
			return false
		}
	}
	if !l.await(ck.answered) {
		ck.err = refusal(ck.Peer, ErrClosed)
		return false
	}
	return true
}

func (l *Loop) overdue(ck *checkout) bool {
	return ck.due != 0 && ck.due <= time.Since(l.origin)
}

// withdraw cancels ck. A grant that was already on its way goes back.
func (l *Loop) withdraw(ck *checkout, cause error) {
	ck.cancelled = cause
	l.post((*withdrawal)(ck))
	<-ck.answered
	if ck.conn != nil {
		ck.giveUp(cause)
	}
}

func (ck *checkout) giveUp(cause error) {
	ck.conn.Release()
	ck.conn, ck.err = nil, refusal(ck.Peer, cause)
}

// A withdrawal asks the reactor to cancel a checkout.
type withdrawal checkout
