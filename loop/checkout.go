package loop

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A checkout is the waiter of a caller that is blocked in Checkout, Connect, Adopt or DialContext.
//
// What both goroutines use in every checkout comes first, to share a cache line or two.
type checkout struct {
	// The caller may read conn and err once it has its answer from answered.
	answered chan struct{}
	conn     *Conn
	err      error
	manner   manner
	// quick says that the last answer came within quickWait. If this one does not, the
	// reactor then sets gotSlowNotice and sends on answered, ahead of the answer.
	quick, gotSlowNotice bool
	// onOffer says that err holds a forecast: the error that the reactor expects at the deadline.
	// Whoever clears it owns err: the caller to leave with it, or the reactor to answer after all.
	onOffer atomic.Bool

	waiter
	// noticeNumber is its place in the reactor's slowNotices, or 0.
	noticeNumber int

	// halfFree says that the caller has left with the forecast, and that only one of the two still uses ck.
	halfFree atomic.Bool

	// given is room for the caller's contact.
	given *Contact
	// adoption is set for Adopt.
	adoption *adoption
}

// A manner says which call a checkout is for. It is 0 for those that never look at a shelf.
type manner uint8

const (
	// plain is for Checkout and Connect.
	plain manner = iota + 1
	// anyContact is for Peer.Connect, which takes from a shelf whatever its contact is.
	anyContact
	// ifReady asks for no more than a connection that is at hand.
	ifReady
)

func newCheckout() *checkout {
	ck := &checkout{answered: make(chan struct{}, 2)}
	ck.Data = ck
	return ck
}

var freeCheckouts = sync.Pool{New: func() any { return newCheckout() }}

// Checkout leases a connection to peer: its most recently used idle one, or else
// the first that is released or newly made. It fails at ctx's deadline, or after
// [Config.CheckoutTimeout] if ctx has none. Its error is a [*CheckoutError].
//
// For a peer in constant use it takes any connection that was in use in the last
// moments, and does not wait for the reactor.
func (l *Loop) Checkout(ctx context.Context, peer string) (*Conn, error) {
	if conn := l.take(ctx, peer, nil, 0); conn != nil {
		return conn, nil
	}
	return l.checkOut(ctx, peer, nil, plain)
}

// Connect is Checkout for a caller who knows how to reach peer. The pool keeps
// the contact for later dials, and still prefers a connection that it has.
//
// A contact that differs from the last one goes to the reactor. Each new closure is a
// difference, so make a hot peer's Handshake and Dial once.
func (l *Loop) Connect(ctx context.Context, peer string, c Contact) (*Conn, error) {
	if conn := l.take(ctx, peer, &c, 0); conn != nil {
		return conn, nil
	}
	return l.checkOut(ctx, peer, &c, plain)
}

// checkOut asks the reactor, and waits for its answer.
func (l *Loop) checkOut(ctx context.Context, peer string, contact *Contact, how manner) (*Conn, error) {
	ck := freeCheckouts.Get().(*checkout)
	ck.Peer, ck.Site, ck.manner = peer, 0, how
	if contact != nil {
		if ck.given == nil {
			ck.given = new(Contact)
		}
		*ck.given, ck.contact = *contact, ck.given
	}
	ck.Nested = l.resolver != nil && ctx.Value(resolving{l}) != nil
	running := isClosed(l.started)
	if !running || l.tracingLeaks.Load() {
		ck.Site = callSite()
	}
	ck.Deadline = 0
	next := l.submit(ctx, ck, running)
	for ck.conn != nil && ck.conn.dropIfStray() {
		ck.conn = nil
		next = l.submit(ctx, ck, true)
	}
	conn, err := ck.conn, ck.err
	if conn != nil && conn.waited > 0 {
		conn.ctx = ctx
	}
	switch next {
	case reuse:
		ck.recycle()
	case share:
		ck.letGo()
	}
	return conn, err
}

// An afterlife says what may become of a checkout once its caller has the answer.
type afterlife uint8

const (
	reuse afterlife = iota
	// share is for one that the pool has yet to answer.
	share
	// abandon is for one about which a message may still be in the inbox.
	abandon
)

// letGo is for both the caller and the reactor, once the caller has left with a forecast.
func (ck *checkout) letGo() {
	if ck.halfFree.Swap(true) {
		ck.halfFree.Store(false)
		ck.quick = false
		ck.recycle()
	}
}

func (ck *checkout) recycle() {
	if ck.contact != nil {
		*ck.given, ck.contact, ck.Contact = Contact{}, nil, nil
	}
	ck.conn, ck.err = nil, nil
	freeCheckouts.Put(ck)
}

// callSite returns where Checkout or Connect was called.
func callSite() uintptr {
	var site [1]uintptr
	runtime.Callers(4, site[:])
	return site[0]
}

// submit sends ck to the reactor, and returns when ck holds the answer. running says
// that Run is known to have started.
func (l *Loop) submit(ctx context.Context, ck *checkout, running bool) afterlife {
	if l.waitHook != nil {
		defer l.reportWait(ctx, ck)
	}
	var due time.Duration // the reactor may change ck.Deadline
	if deadline, timed := ctx.Deadline(); timed {
		due = l.instant(deadline)
		ck.Deadline = due
	}
	ck.WantsForecast = due != 0 && ck.manner != 0
	// A select on ctx costs a third of a warm checkout. So a caller whose last answer was
	// quick waits on answered alone, until the reactor's notice that this one is slow.
	wantsNotice := ck.quick
	ck.gotSlowNotice = false
	// An overdue checkout still goes to the pool, to be counted and explained.
	if err := ctx.Err(); !running || err != nil && err != context.DeadlineExceeded || !l.trySend(ck) {
		if err := l.send(ctx, ck); err != nil {
			ck.err = refusal(ck.Peer, err)
			return reuse
		}
	}
	if wantsNotice {
		if !l.await(ck.answered) {
			ck.err = refusal(ck.Peer, ErrClosed)
			return abandon
		}
		if !ck.gotSlowNotice {
			if ck.conn != nil && ctx.Err() == context.Canceled {
				ck.giveUp(contextError(ctx))
			}
			return reuse
		}
	}
	if done := ctx.Done(); done != nil && !isClosed(l.stopping) {
		select {
		case <-ck.answered:
			return reuse
		case <-done:
		}
		if due == 0 || due > time.Since(l.origin) {
			l.withdraw(ck, contextError(ctx))
			return abandon
		}
		// Past the deadline the reactor fails ck by itself, with a fuller error.
		if ck.onOffer.Swap(false) {
			return share
		}
	}
	if !l.await(ck.answered) {
		ck.err = refusal(ck.Peer, ErrClosed)
		return abandon
	}
	return reuse
}

// withdraw cancels ck. A grant that was already on its way goes back.
func (l *Loop) withdraw(ck *checkout, cause error) {
	l.tell(func(r *reactor) { r.pool.Cancel(&ck.Waiter, cause) })
	<-ck.answered
	if ck.conn != nil {
		ck.giveUp(cause)
	}
}

func (ck *checkout) giveUp(cause error) {
	failure := refusal(ck.Peer, cause)
	failure.Waited, failure.Stage = ck.conn.waited, ck.conn.stage
	ck.conn.Release()
	ck.conn, ck.err = nil, failure
}
