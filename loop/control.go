package loop

import (
	"context"
	"fmt"

	"github.com/berth/berth/loop/internal/redact"
)

// ClearOptions makes [Loop.Clear] do more than retire connections.
type ClearOptions struct {
	// Pause fails the peer's checkouts with [ErrPaused] until [Loop.Resume].
	Pause bool
	// Interrupt closes leased connections and aborts dials now. It covers those of
	// [Loop.DialContext] and [Loop.ListenContext] too, whose peer is the remote address.
	Interrupt bool
	// Forget also does what [Loop.RemovePeer] does, unless the peer has settings or is paused.
	// It is for an adapter whose client has closed, and takes the peer out of the contact cache.
	Forget bool
}

// SetPeer gives peer its own settings, replacing any that it had: without
// Paused it also ends a pause. If its addresses change, its present connections
// get no more leases.
func (l *Loop) SetPeer(ctx context.Context, peer string, pc PeerConfig) error {
	policy, err := peerPolicyOf(peer, pc)
	if err != nil {
		return err
	}
	var refused error
	err = l.changePeer(ctx, peer, func(r *reactor) {
		if refused = r.classes.checkPeer(peer, pc); refused == nil {
			r.pool.SetPeer(peer, policy)
		}
	})
	if err == nil && refused != nil {
		return fmt.Errorf("berth: peer %q: %w", redact.Peer(peer), refused)
	}
	return err
}

// RemovePeer forgets peer's settings and contact. Its idle connections close now
// and its leased ones on release. Later checkouts treat it as a new peer.
func (l *Loop) RemovePeer(ctx context.Context, peer string) error {
	return l.changePeer(ctx, peer, func(r *reactor) { r.pool.RemovePeer(peer) })
}

// Clear closes peer's idle connections now and its leased ones on release, for
// instance after a failover. One with data still to send or deliver keeps its slot
// until that is done.
func (l *Loop) Clear(ctx context.Context, peer string, o ClearOptions) error {
	return l.changePeer(ctx, peer, func(r *reactor) {
		if r.pool.Clear(peer, o.Pause, o.Interrupt); o.Forget {
			r.pool.Forget(peer)
		}
	})
}

// Resume ends peer's pause, if it is paused.
func (l *Loop) Resume(ctx context.Context, peer string) error {
	return l.changePeer(ctx, peer, func(r *reactor) { r.pool.Resume(peer) })
}

func (l *Loop) changePeer(ctx context.Context, peer string, change func(*reactor)) error {
	if err := checkPeerName(peer); err != nil {
		return fmt.Errorf("berth: %w", err)
	}
	return l.call(ctx, func(r *reactor) error {
		change(r)
		return nil
	})
}

// Reconfigure replaces the config; an invalid one changes nothing. A lower limit
// evicts idle connections and lets leases finish, and a higher one serves
// waiters at once. Peers that only the previous Config named are removed.
func (l *Loop) Reconfigure(ctx context.Context, cfg Config) error {
	policy, err := policyOf(cfg)
	if err != nil {
		return err
	}
	return l.call(ctx, func(r *reactor) error {
		r.notePolicy(policy)
		r.pool.Reconfigure(policy.Config)
		return nil
	})
}

// Drain fails all checkouts from now on with [ErrClosed], closes listeners and
// idle connections, and waits until every lease has ended, including those in
// [Loop.Incoming], and what was written has been flushed. Keep reading Incoming
// meanwhile: it still delivers what was on its way. If ctx ends first the loop goes
// on draining. Run returns only when its own context ends.
func (l *Loop) Drain(ctx context.Context) error {
	err := l.call(ctx, (*reactor).drain)
	if err != nil {
		return err
	}
	select {
	case <-l.drained:
	case <-l.done:
		err = ErrClosed
	case <-ctx.Done():
		err = contextError(ctx)
	}
	if isClosed(l.drained) {
		return nil
	}
	return err
}

// CloseIdle closes the idle connections of peer, and of the peers that name it in
// [Contact.Follows] or [Contact.Groups]. Those do not keep up their minimum again
// until their next checkout. Leases and dials are not disturbed.
func (l *Loop) CloseIdle(ctx context.Context, peer string) error {
	return l.changePeer(ctx, peer, func(r *reactor) { r.pool.CloseIdle(peer) })
}
