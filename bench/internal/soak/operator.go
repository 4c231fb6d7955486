package soak

import (
	"context"
	"time"

	"github.com/berth/berth/loop"
)

const ms = time.Millisecond

// hotPeers is how many of the most popular peers are cleared and changed.
func (s *soak) hotPeers() int { return min(s.Peers, 32) }

// hurried is the user's config with timeouts that run out many times in a run,
// and a contact cache that is full long before the heap is judged.
func (s *soak) hurried() loop.Config {
	cfg := s.Config
	cfg.CheckoutTimeout, cfg.ConnectTimeout, cfg.RetryBackoff = time.Second, 2*time.Second, 10*ms
	cfg.ContactCache = min(cfg.ContactCache, 256)
	return cfg
}

func (s *soak) randomConfig(d dice) loop.Config {
	cfg := s.hurried()
	cfg.MaxConnections = max(cfg.MaxConnections/oneOf(d, 1, 1, 1, 2, 8), 1)
	cfg.MaxPerPeer = oneOf(d, 0, 0, 2, 16)
	cfg.MaxConnecting, cfg.MaxConnectingTotal = oneOf(d, 1, 2, 8), oneOf(d, 0, 0, 0, 8)
	cfg.MaxWaiters = oneOf(d, cfg.MaxWaiters, cfg.MaxWaiters, cfg.MaxWaiters, s.Callers/2+1)
	// The longer one lets a try stall and be displaced.
	cfg.ConnectTimeout, cfg.ConnectRetries = oneOf(d, 400*ms, 5*time.Second), oneOf(d, 0, 1, 3)
	cfg.FailFast = oneOf(d, 0, 0, 50*ms)
	cfg.Eviction, cfg.PunchedGrace = oneOf(d, "tiered", "balanced"), oneOf(d, 0, 20*ms)
	cfg.FairWait = oneOf(d, 0, 50*ms, 500*ms)
	cfg.ContactCache = oneOf(d, 0, 16, cfg.ContactCache)
	cfg.IdleTimeout, cfg.MaxLifetime, cfg.LeakAfter = oneOf(d, 0, 0, 50*ms), oneOf(d, 0, 0, 200*ms), oneOf(d, 0, 100*ms)
	return cfg
}

// operate clears and changes peers for as long as the faults last.
func (s *soak) operate(storm context.Context) {
	d, ctx := s.dice(operatorStream), context.Background()
	for ; storm.Err() == nil; pause(storm, d.upTo(40*ms)) {
		peer := d.IntN(s.hotPeers())
		name := peerName(peer)
		if d.oneIn(2) {
			s.inject(cleared)
			s.expect("Clear", s.pool.Clear(ctx, name, loop.ClearOptions{Pause: d.oneIn(4), Interrupt: d.oneIn(2)}))
		} else if s.inject(peerChanged); d.oneIn(2) {
			s.expect("RemovePeer", s.pool.RemovePeer(ctx, name))
		} else {
			s.expect("SetPeer", s.pool.SetPeer(ctx, name, loop.PeerConfig{
				Addrs: oneOf(d, nil, []string{s.Servers.Addr(peer + d.IntN(2))}),
				Min:   d.IntN(3), Max: oneOf(d, 0, 2, 8), Pinned: d.oneIn(8), Paused: d.oneIn(8),
			}))
		}
		pause(storm, d.upTo(10*ms))
		s.expect("Resume", s.pool.Resume(ctx, name))
	}
}

// expect books the failure of a call that no fault excuses.
func (s *soak) expect(call string, err error) {
	if err != nil {
		s.broke(wrongAnswer, "%s failed: %v", call, err)
	}
}

func (s *soak) stats() loop.Stats {
	stats, err := s.pool.Stats(context.Background())
	s.expect("Stats", err)
	return stats
}
