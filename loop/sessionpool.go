package loop

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// SessionPoolConfig describes a [SessionPool]. A zero limit leaves it to the loop's settings.
type SessionPoolConfig struct {
	// Contact must have a Dial, whose Link has a Session of the pool's type. The pool
	// uses Link.Value itself.
	Contact Contact
	// Min connections are kept open, as for [PeerConfig.Min].
	Min int
	// MaxConnecting limits the calls of Dial that run at once.
	MaxConnecting int
	// Timeout limits how long a checkout waits, if its context allows longer.
	Timeout time.Duration
}

// A SessionPool is the connections of one client, such as a database handle, in a loop.
// It is the common part of adapters for libraries that make their own connections.
// Its methods may be called from any goroutine.
//
// Two pools never share a connection, since their logins may differ. A pool that has a
// Min or a Contact.Max, or that finds its name in use, adds a random tag to the name. It
// still follows the settings of the plain name, but refuses addresses in them.
type SessionPool[S Session] struct {
	loop    *Loop
	contact Contact
	timeout time.Duration
	// The pool goes by plain until it is renamed, and then by tagged. plain is tagged if it began there.
	plain, tagged string
	renamed       atomic.Bool

	ref   *poolRef[S]
	dial  func(context.Context) (Link, error)
	turns chan struct{}

	open       context.Context
	markClosed context.CancelFunc
	// holds counts dials and sessions, plus one until Close. emptied closes at zero.
	holds   atomic.Int64
	emptied chan struct{}
}

// NewSessionPool returns a pool whose connections belong to the peer of that name.
// It does not block, and works before [Loop.Run].
func NewSessionPool[S Session](l *Loop, name string, cfg SessionPoolConfig) *SessionPool[S] {
	p := &SessionPool[S]{loop: l, contact: cfg.Contact, timeout: cfg.Timeout, emptied: make(chan struct{})}
	p.ref, p.dial = new(poolRef[S]), cfg.Contact.Dial
	p.ref.Store(p)
	p.contact.Dial, p.contact.Follows = p.ref.dial, append([]string{name}, cfg.Contact.Follows...)
	p.open, p.markClosed = context.WithCancel(context.Background())
	p.holds.Store(1)
	if cfg.MaxConnecting > 0 {
		p.turns = make(chan struct{}, cfg.MaxConnecting)
	}
	p.plain, p.tagged = name, name+" #"+rand.Text()[:10]
	if cfg.Min > 0 || cfg.Contact.Max != 0 {
		p.plain = p.tagged
	}
	if cfg.Min > 0 {
		go p.keepOpen(cfg.Min)
	}
	return p
}

// Name returns the name of the pool's peer, with its tag if it has one.
func (p *SessionPool[S]) Name() string {
	if p.renamed.Load() {
		return p.tagged
	}
	return p.plain
}

// Checkout leases a connection and returns its session. A failed Dial is not retried, and
// its error is returned as it is. Any other error is a [*CheckoutError], which matches
// [ErrClosed] if the pool is closed.
func (p *SessionPool[S]) Checkout(ctx context.Context) (S, *Conn, error) {
	var none S
	for !p.closed() {
		peer := p.Name()
		lease, err := p.lease(ctx, peer)
		if err == nil {
			s, _ := lease.Value().(*pooledSession[S])
			if s != nil && s.pool == p {
				return s.session, lease, nil
			}
			if s != nil && s.pool.Name() != peer {
				lease.Close() // its pool has moved away from this name
				continue
			}
			lease.Release()
			err = fmt.Errorf("berth: a connection of peer %.200q was not made by its client", peer)
		} else if failure, ok := errors.AsType[*CheckoutError](err); ok {
			dialled, _ := failure.cause.(*sessionDialError[S])
			switch {
			case p.closed():
				continue
			case dialled != nil && dialled.pool == p.ref:
				return none, nil, dialled.error
			case dialled == nil:
				return none, nil, err
			}
		}
		// The connection or the error was another client's.
		if peer == p.tagged {
			return none, nil, err
		}
		p.renamed.Store(true)
	}
	return none, nil, refusal(p.Name(), ErrClosed)
}

// lease makes a context of its own only if it may have to wait.
func (p *SessionPool[S]) lease(ctx context.Context, peer string) (*Conn, error) {
	if lease := p.loop.take(ctx, peer, &p.contact, 0); lease != nil {
		return lease, nil
	}
	var wait context.Context
	var cancel context.CancelFunc
	if p.timeout > 0 {
		wait, cancel = context.WithTimeout(ctx, p.timeout)
	} else {
		wait, cancel = context.WithCancel(ctx)
	}
	defer cancel()
	defer context.AfterFunc(p.open, cancel)()
	lease, err := p.loop.Connect(wait, peer, p.contact)
	if err == nil && lease.ctx != nil {
		lease.ctx = ctx // wait ends here, which would make every Close a cut
	}
	return lease, err
}

// keepOpen sets the minimum. The loop learns the contact for it from a first checkout.
func (p *SessionPool[S]) keepOpen(n int) {
	if p.loop.SetPeer(p.open, p.tagged, PeerConfig{Min: n}) != nil {
		return
	}
	if _, lease, err := p.Checkout(context.Background()); err == nil {
		lease.Release()
	}
	if p.closed() { // Close may have run before SetPeer
		_ = p.loop.RemovePeer(context.Background(), p.tagged)
	}
}

// Close fails the pool's checkouts, and closes its idle connections now and its leased ones
// on release. It waits until every session is closed, or returns ctx's error while that goes on.
func (p *SessionPool[S]) Close(ctx context.Context) error {
	if p.ref.Swap(nil) != nil {
		p.markClosed()
		p.retire()
		p.dropHold()
	}
	select {
	case <-p.emptied:
		return nil
	case <-ctx.Done():
		return contextError(ctx)
	}
}

func (p *SessionPool[S]) closed() bool { return p.ref.Load() == nil }

// retire ignores errors: a loop that has stopped has closed everything already.
func (p *SessionPool[S]) retire() {
	if !isClosed(p.loop.started) {
		return
	}
	ctx := context.Background()
	_ = p.loop.RemovePeer(ctx, p.tagged)
	if p.plain != p.tagged {
		// The plain name's settings are the user's, and stay. CloseIdle ends the upkeep of their minimum.
		_ = p.loop.CloseIdle(ctx, p.plain)
		_ = p.loop.Clear(ctx, p.plain, ClearOptions{Forget: true})
	}
}

// takeHold reports false if the pool has been closed and emptied.
func (p *SessionPool[S]) takeHold() bool {
	for n := p.holds.Load(); n > 0; n = p.holds.Load() {
		if p.holds.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (p *SessionPool[S]) dropHold() {
	if p.holds.Add(-1) == 0 {
		close(p.emptied)
	}
}

// A poolRef is all that the loop keeps of a pool. Close empties it, so that a cached
// contact keeps no client alive.
type poolRef[S Session] struct{ atomic.Pointer[SessionPool[S]] }

// dial is the Dial that the loop sees.
func (r *poolRef[S]) dial(try context.Context) (Link, error) {
	link, err := Link{}, error(ErrClosed)
	if p := r.Load(); p != nil {
		link, err = p.dialInTurn(try)
	}
	if err != nil && try.Err() == nil {
		// The client library decides about retries, and a repeated login can lock an account.
		err = Permanent(&sessionDialError[S]{err, r})
	}
	return link, err
}

func (p *SessionPool[S]) dialInTurn(try context.Context) (Link, error) {
	if _, ok := ConfiguredContact(try); ok {
		return Link{}, fmt.Errorf("berth: peer %.200q has addrs in its settings, but its client's options say where to connect", p.Name())
	}
	if !p.takeHold() {
		return Link{}, ErrClosed
	}
	defer p.dropHold()
	ctx, cancel := context.WithCancel(try)
	defer cancel()
	defer context.AfterFunc(p.open, cancel)()
	if p.turns != nil {
		select {
		case p.turns <- struct{}{}:
			defer func() { <-p.turns }()
		case <-ctx.Done():
			return Link{}, ctx.Err()
		}
	}
	link, err := p.dial(ctx)
	if err != nil {
		return Link{}, err
	}
	session, ok := link.Session.(S)
	if !ok {
		link.discard(ctx)
		return Link{}, fmt.Errorf("berth: the Link's Session is a %T, and the SessionPool's is a %T", link.Session, session)
	}
	s := &pooledSession[S]{p, session}
	p.holds.Add(1)
	link.Session, link.Value = s, s
	return link, nil
}

// A pooledSession says which pool a session belongs to.
type pooledSession[S Session] struct {
	pool    *SessionPool[S]
	session S
}

func (s *pooledSession[S]) Close(ctx context.Context) error {
	defer s.pool.dropHold()
	return s.session.Close(ctx)
}

// A sessionDialError says which pool's Dial failed.
type sessionDialError[S Session] struct {
	error
	pool *poolRef[S]
}

func (e *sessionDialError[S]) Unwrap() error { return e.error }
