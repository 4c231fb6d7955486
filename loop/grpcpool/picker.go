package grpcpool

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
)

const (
	// headStart is how long one address has before the next is tried too, as in pick_first.
	headStart = 250 * time.Millisecond
	// A call that waits for its server to be ready picks again when a backoff ends,
	// but pauses for at least minPause and at most maxPause.
	minPause, maxPause = 20 * time.Millisecond, 250 * time.Millisecond
)

// A picker leases connections to one list of back ends.
type picker struct {
	balancer *loopBalancer
	policy   policy
	backends []*backend
	byPeer   map[string]*backend
	// endpoints has the index of each server's first back end. A server may have several addresses.
	endpoints []int
	// turn counts round_robin's picks. For pick_first it is the index of the back end in use.
	turn atomic.Uint64
	// replaced ends when the list does.
	replaced context.Context
	replace  context.CancelFunc
}

// add appends b, or the equal back end of old, whose connections then stay in use.
func (p *picker) add(b *backend, old *picker) {
	if p.byPeer[b.peer] != nil {
		return
	}
	if old != nil {
		if known := old.byPeer[b.peer]; known != nil && known.addr.Attributes.Equal(b.addr.Attributes) {
			b = known
		}
	}
	p.backends, p.byPeer[b.peer] = append(p.backends, b), b
}

// Pick waits for a lease. grpc-go asks pickers not to block, but calls them on the
// RPC's goroutine just where it would wait itself. Waiting here gives the call its place
// in the loop's queue, with the deadline that the service config has set.
func (p *picker) Pick(info balancer.PickInfo) (balancer.PickResult, error) {
	c, ok := info.Ctx.Value(callKey{}).(*call)
	if !ok {
		c = new(call)
	}
	l, err := p.lease(info.Ctx)
	if err == nil {
		l.conn.SetCaller("github.com/berth/berth/loop/grpcpool", "google.golang.org/grpc")
		return l.carry(info.Ctx, c.stream), nil
	}
	// A status ends the call. Any other error leaves it to WaitForReady and the retry policy.
	if code := checkoutCode(info.Ctx, err); code != codes.Unavailable {
		return balancer.PickResult{}, &statusError{code, err}
	}
	if p.replaced.Err() != nil || errors.Is(err, errAtStreamLimit) {
		p.balancer.wakeAfter(minPause)
		return balancer.PickResult{}, balancer.ErrNoSubConnAvailable
	}
	pause := maxPause
	for _, b := range p.backends {
		pause = min(pause, max(minPause, b.setback().left()))
	}
	p.balancer.wakeAfter(pause)
	c.refusal.Store(&err)
	return balancer.PickResult{}, errors.New(err.Error()) // hides any status that a dialer's error wraps
}

func (p *picker) lease(ctx context.Context) (lease, error) {
	first := p.first()
	if l, ok := p.backends[first].ready(ctx); ok {
		return l, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.replaced, cancel)()
	if len(p.backends) == 1 {
		return p.backends[0].lease(ctx)
	}
	// Those that have had a setback go last.
	order := slices.Concat(p.backends[first:], p.backends[:first])
	sound := slices.DeleteFunc(slices.Clone(order), (*backend).shunned)
	l, err := race(ctx, append(sound, slices.DeleteFunc(order, func(b *backend) bool { return slices.Contains(sound, b) })...))
	if err == nil && !p.policy.RoundRobin {
		p.turn.Store(uint64(max(0, slices.Index(p.backends, l.session.backend))))
	}
	return l, err
}

// first returns the index of the back end whose turn it is.
func (p *picker) first() (index int) {
	if !p.policy.RoundRobin {
		return int(p.turn.Load())
	}
	for range p.endpoints {
		turn := int((p.turn.Add(1) - 1) % uint64(len(p.endpoints)))
		end := len(p.backends)
		if turn+1 < len(p.endpoints) {
			end = p.endpoints[turn+1]
		}
		for index = p.endpoints[turn]; index < end; index++ {
			if !p.backends[index].shunned() {
				return index
			}
		}
	}
	return 0
}

// race returns the first lease that any of backends gives. Each is asked when the one
// before has failed, or has had its head start. The caller must end ctx afterwards.
func race(ctx context.Context, backends []*backend) (lease, error) {
	type result struct {
		lease
		err error
	}
	results, over := make(chan result), make(chan struct{})
	defer close(over)
	var failure error
	tried := 0 // how many were asked while the caller still waited
	for asked, failed := 0, 0; failed < len(backends); {
		var next <-chan time.Time
		if asked < len(backends) {
			go func(b *backend) {
				l, err := b.lease(ctx)
				select {
				case results <- result{l, err}:
				case <-over:
					if err == nil {
						l.end()
					}
				}
			}(backends[asked])
			if asked, next = asked+1, time.After(headStartFor(ctx)); ctx.Err() == nil {
				tried = asked
			}
		}
		select {
		case <-next:
		case r := <-results:
			if r.err == nil {
				markSlow(backends[:max(0, slices.Index(backends, r.session.backend))])
				return r.lease, nil
			}
			if failed++; errors.Is(r.err, errAtStreamLimit) || errors.Is(r.err, loop.ErrOverloaded) {
				failure = r.err // the target is busy, and not down
			}
			failure = cmp.Or(failure, r.err)
		}
	}
	// Otherwise callers that leave within a head start would all begin with the same hung address.
	if ctx.Err() != nil {
		markSlow(backends[:tried])
	}
	return lease{}, failure
}

// headStartFor leaves at least half of a call's time to the addresses that come later.
func headStartFor(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(headStart, time.Until(deadline)/2)
	}
	return headStart
}

func markSlow(backends []*backend) {
	for _, b := range backends {
		b.backOff(nil)
	}
}
