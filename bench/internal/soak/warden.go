package soak

import (
	"context"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/berth/berth/bench/internal/descriptors"
	"github.com/berth/berth/loop"
)

const countEvery = 2 * time.Millisecond

// The warden counts the pool's sockets. It also causes every fault that moves
// the cap or opens a descriptor outside the pool, so that none of them overlaps
// a count and the count needs no margin.
type warden struct {
	*soak
	dice
	// foreign is how many sockets are not the pool's.
	foreign int
	// allowed comes down to a lowered cap as fast as the pool says that it has.
	cap, allowed int
	eaten        []int
	// err says that the run itself failed, and not the pool.
	err error
}

func newWarden(s *soak) *warden {
	limit := s.Config.MaxConnections
	return &warden{soak: s, dice: s.dice(wardenStream), foreign: descriptors.Sockets(), cap: limit, allowed: limit}
}

// run deals the big faults like cards, so that a short run meets each of them.
func (w *warden) run(storm context.Context) {
	deck := []func(context.Context){w.killServers, w.eatDescriptors, w.reconfigure, w.reconfigure, w.reconfigure, w.reconfigure}
	for {
		w.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		for _, strike := range deck {
			if storm.Err() != nil || w.err != nil {
				return
			}
			for range 4 {
				w.adopt()
				w.watch(storm, w.upTo(200*time.Millisecond), func() {})
			}
			strike(storm)
		}
	}
}

// watch counts for d, and calls before ahead of each count.
func (w *warden) watch(storm context.Context, d time.Duration, before func()) {
	for end := time.Now().Add(d); storm.Err() == nil && time.Now().Before(end); time.Sleep(countEvery) {
		before()
		w.count()
	}
}

func (w *warden) count() int {
	if w.allowed > w.cap {
		w.allowed = max(w.cap, min(w.allowed, w.stats().Open))
	}
	sockets := descriptors.Sockets() - w.foreign
	w.socketCounts.Add(1)
	w.peakSockets.Store(max(w.peakSockets.Load(), int64(sockets)))
	if sockets > w.allowed {
		w.broke(capBreach, "the kernel counted %d sockets when the pool could hold %d", sockets, w.allowed)
	}
	return sockets
}

func (w *warden) killServers(storm context.Context) {
	w.inject(serversKilled)
	w.Servers.Kill()
	w.watch(storm, w.upTo(300*time.Millisecond), func() {})
	if err := w.Servers.Restart(); err != nil {
		w.err = fmt.Errorf("restarting the servers: %w", err)
	}
}

// eatDescriptors takes every free descriptor, and each one that the pool frees.
func (w *warden) eatDescriptors(storm context.Context) {
	w.inject(descriptorsEaten)
	w.watch(storm, w.upTo(600*time.Millisecond), func() {
		for {
			fd, err := syscall.Open(os.DevNull, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
			if err != nil {
				return
			}
			w.eaten = append(w.eaten, fd)
		}
	})
	closeAll(w.eaten)
	w.eaten = nil
}

// reconfigure also changes the load, since a pool that is always full never idles.
func (w *warden) reconfigure(context.Context) {
	w.inject(reconfigured)
	w.apply(w.randomConfig(w.dice))
	w.active.Store(int64(max(w.Callers/oneOf(w.dice, 1, 1, 4, 20), 1)))
}

func (w *warden) apply(cfg loop.Config) {
	w.cap, w.allowed = cfg.MaxConnections, max(w.allowed, cfg.MaxConnections)
	w.expect("Reconfigure", w.pool.Reconfigure(context.Background(), cfg))
}

func (w *warden) adopt() {
	peer, kind := w.IntN(w.hotPeers()), oneOf(w.dice, loop.Direct, loop.HolePunched, loop.HolePunched)
	ctx, cancel := context.WithTimeout(context.Background(), w.upTo(50*time.Millisecond))
	defer cancel()
	conn, err := net.DialTimeout("tcp", w.Servers.Addr(peer), replyTimeout)
	if err != nil {
		return
	}
	w.inject(adopted)
	link := loop.Link{Conn: oneOf[net.Conn](w.dice, conn, wrapper{conn, w.soak}), Peer: peerName(peer), Kind: kind, Value: new(session)}
	if w.pool.Adopt(ctx, link) != nil {
		conn.Close()
	}
}
