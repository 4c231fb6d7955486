package soak

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth/bench/internal/echo"
	"github.com/berth/berth/loop"
)

// recoverAndStop checks that the faults have left no mark, and then stops the
// pool while every connection is leased and a checkout waits.
func (s *soak) recoverAndStop(w *warden, stop func()) {
	ctx, cfg := context.Background(), s.hurried()
	cfg.MaxPerPeer, cfg.FailFast = 0, 0
	w.apply(cfg)
	for peer := range s.hotPeers() {
		s.expect("RemovePeer", s.pool.RemovePeer(ctx, peerName(peer)))
	}
	s.settleAccounts()

	if w.err == nil && s.leaseEverySlot() {
		if sockets := w.count(); sockets != cfg.MaxConnections {
			s.broke(wrongAnswer, "the kernel counted %d sockets under %d leases", sockets, cfg.MaxConnections)
		}
		waiter := make(chan error, 1)
		go func() {
			distant, cancel := context.WithTimeout(ctx, time.Hour)
			defer cancel()
			_, err := s.pool.Checkout(distant, peerName(0))
			waiter <- err
		}()
		defer func() {
			if err := <-waiter; !errors.Is(err, loop.ErrClosed) {
				s.broke(wrongAnswer, "a checkout that waited at the stop got the error %v", err)
			}
		}()
		eventually(func() bool { return s.stats().Waiting > 0 })
	}
	s.lastStats = s.stats()
	stop()
	<-s.pool.Done()
}

// settleAccounts reads the channels that nobody read. Then the pool must be at
// rest, and must have dropped one answer for each channel that was nil or closed.
func (s *soak) settleAccounts() {
	var stats loop.Stats
	eventually(func() bool { return s.stats().Waiting == 0 })
	for len(s.unread) > 0 {
		reply := <-s.unread
		if len(reply) > 1 {
			s.broke(doubleAnswer, "an unread channel held %d answers to one request", len(reply))
		}
		select {
		case result := <-reply:
			if peer, _ := result.Tag.(int); s.granted(result, peer) {
				result.Conn.Release()
			}
		case <-time.After(replyTimeout):
			s.broke(lostAnswer, "an unread channel had no answer waiting")
		}
	}
	if !eventually(func() bool { stats = s.stats(); return stats.Waiting+stats.Leased == 0 }) {
		s.broke(noRecovery, "with no caller left the pool counted %d waiters and %d leases", stats.Waiting, stats.Leased)
	}
	if want := s.unanswerable.Load(); stats.RepliesDropped < want {
		s.broke(lostAnswer, "%d answers had no channel, and the pool dropped %d", want, stats.RepliesDropped)
	} else if stats.RepliesDropped > want {
		s.broke(doubleAnswer, "%d answers had no channel, and the pool dropped %d", want, stats.RepliesDropped)
	}
}

// leaseEverySlot proves that no slot has leaked and no hot peer is wedged. A
// peer may still fail a few times, on a dead address or a dial from before.
func (s *soak) leaseEverySlot() bool {
	var last error
	for slot := range s.Config.MaxConnections {
		if !eventually(func() bool { last = s.leaseWorking(slot % s.Peers); return last == nil }) {
			s.broke(noRecovery, "after the faults only %d of %d slots could be leased: %v", slot, s.Config.MaxConnections, last)
			return false
		}
	}
	return true
}

func (s *soak) leaseWorking(peer int) error {
	conn, err := s.pool.Checkout(context.Background(), peerName(peer))
	if err != nil {
		return err
	}
	if err = s.exchange(conn, echo.Request{Peer: uint32(peer)}, 2*time.Second); err != nil {
		conn.Close()
	}
	return err
}
