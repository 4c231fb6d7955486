package grpcpool

import (
	"context"
	"errors"
	"hash/maphash"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/resolver"
)

// maxNewConnections is how many new connections may end before a call is sent
// on them. After that the server counts as unavailable.
const maxNewConnections = 3

var (
	errTakesNoCalls = errors.New("grpcpool: the server ends each new connection before a call can use it")
	errDialTimedOut = errors.New("grpcpool: the dial has taken longer than MinConnectTimeout")
	// errAtStreamLimit makes a call wait, as it would in grpc-go, which never asks for more.
	errAtStreamLimit = errors.New("grpcpool: the server is at its stream limit, and takes no further connection")
)

// A backend is one address of a target, and one of the loop's peers.
type backend struct {
	channel  *channel
	balancer *loopBalancer
	addr     resolver.Address
	peer     string
	contact  loop.Contact
	// sessions counts the connections that take calls.
	sessions atomic.Int64
	// dropped says that the resolver no longer lists addr.
	dropped atomic.Bool
}

func (ch *channel) newBackend(lb *loopBalancer, addr resolver.Address) *backend {
	p := ch.pool
	b := &backend{channel: ch, balancer: lb, addr: addr, contact: ch.settings.contactFor(p.loop, addr.Addr)}
	// A connection belongs to one channel, so two targets with one address are two peers.
	tag := maphash.Comparable(p.seed, [2]string{ch.target, addr.ServerName})
	b.peer = b.contact.Follows[0] + " grpc=" + strconv.FormatUint(tag, 36)
	// The loop keeps a contact after the channel has closed, so this must not refer to b.
	b.contact.Handshake = handshakeFor(conn{p, ch.target}, b.peer)
	return b
}

// ready returns a lease if one can be had without waiting.
func (b *backend) ready(ctx context.Context) (lease, bool) {
	for b.sessions.Load() > 0 {
		conn, ok := b.channel.pool.loop.Peer(b.peer).TryCheckout(ctx)
		if !ok {
			break
		}
		if l, err := admit(conn); err == nil {
			return l, true
		}
	}
	return lease{}, false
}

// lease waits for a connection that takes calls. During a backoff it dials none.
func (b *backend) lease(ctx context.Context) (lease, error) {
	s := b.setback()
	if s.left() <= 0 || s.cause == nil {
		l, err := b.connect(ctx)
		if err == nil || !isPeersFault(ctx, err) {
			return l, err
		}
		b.backOff(err)
		s = &setback{cause: err}
	}
	if l, ok := b.ready(ctx); ok {
		return l, nil
	} else if b.sessions.Load() > 0 {
		return lease{}, errAtStreamLimit
	}
	return lease{}, s.cause
}

func (b *backend) connect(ctx context.Context) (lease, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go b.watchDial(ctx, cancel)
	for ended := 0; ended < maxNewConnections; {
		conn, err := b.channel.pool.loop.Connect(ctx, b.peer, b.contact)
		if err != nil && context.Cause(ctx) == errDialTimedOut {
			return lease{}, errDialTimedOut
		} else if err != nil {
			return lease{}, err
		}
		switch l, err := admit(conn); {
		case err == nil:
			return l, nil
		case err == errTakesNoCalls && !conn.Reused():
			ended++
		}
	}
	return lease{}, errTakesNoCalls
}

// watchDial ends a checkout whose dial takes longer than grpc-go would allow. A plain timeout
// would count the wait for a slot too, so it asks the loop, which must say twice in a row that
// it is dialling. grpc-go times the handshake itself.
func (b *backend) watchDial(ctx context.Context, cancel context.CancelCauseFunc) {
	failures := 0
	if s := b.setback(); s != nil {
		failures = s.count + 1
	}
	half := max(b.channel.settings.connectTimeout(failures)/2, minPause)
	for wasDialling := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(half):
		}
		stats, _ := b.channel.pool.loop.PeerStats(ctx, b.peer) // an error ends the checkout too
		dialling := b.sessions.Load() == 0 && (stats.Stage == loop.StageLookup || stats.Stage == loop.StageConnect)
		if dialling && wasDialling {
			cancel(errDialTimedOut)
		}
		wasDialling = dialling
	}
}

// isPeersFault reports whether a checkout failed because its dials did.
func isPeersFault(ctx context.Context, err error) bool {
	checkout, ok := errors.AsType[*loop.CheckoutError](err)
	if !ok {
		return true
	}
	switch checkout.Stage {
	case loop.StageBackoff:
		// A dial has failed. Callers with short deadlines never see the end of its retries.
		if checkout.Timeout() {
			return true
		}
	case loop.StageLookup, loop.StageConnect, loop.StageHandshake:
	default:
		// A timeout in any other stage comes of the loop's limits.
		if checkout.Timeout() {
			return false
		}
	}
	return checkoutCode(ctx, err) == codes.Unavailable && !errors.Is(err, loop.ErrPaused) && !errors.Is(err, loop.ErrUnavailable)
}

// A setback keeps calls away from a back end for a while.
type setback struct {
	until time.Time
	// count is how many have come in a row.
	count int
	// cause is nil if the back end was only slower than another. Calls then still
	// ask it when no other answers.
	cause error
}

func (b *backend) setback() *setback { return b.channel.pool.setbacks.get(b.peer) }

// left returns how much longer s holds. s may be nil.
func (s *setback) left() time.Duration {
	if s == nil {
		return 0
	}
	return time.Until(s.until)
}

// shunned reports whether calls should prefer another back end.
func (b *backend) shunned() bool { return b.sessions.Load() == 0 && b.setback().left() > 0 }

// backOff starts the next and longer setback. The failures that come during one count as one.
func (b *backend) backOff(cause error) {
	next := &setback{cause: cause}
	switch last := b.setback(); {
	case last.left() > 0:
		// The loop's report of a failed handshake comes second, and says more.
		if _, better := cause.(*loop.CheckoutError); better || cause != nil && last.cause == nil {
			next.until, next.count = last.until, last.count
			b.channel.pool.setbacks.remember(b.peer, next)
		}
		return
	case last != nil:
		next.count = last.count + 1
	}
	next.until = time.Now().Add(b.channel.settings.backoff.Backoff(next.count))
	b.channel.pool.setbacks.remember(b.peer, next)
	b.balancer.client.ResolveNow(resolver.ResolveNowOptions{})
}

func (b *backend) endBackoff() {
	if last := b.setback(); last != nil {
		b.channel.pool.setbacks.swap(b.peer, last, nil)
	}
}
