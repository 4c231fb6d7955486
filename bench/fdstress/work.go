package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/berth/berth/bench/internal/echo"
	"github.com/berth/berth/loop"
)

const (
	// A server takes this long to reply, as one across a network would.
	fastestReply, slowestReply = 5 * time.Millisecond, 15 * time.Millisecond
	meanReply                  = (fastestReply + slowestReply) / 2
	replyTimeout               = 10 * time.Second
	// popularity is the exponent of the peers' Zipf distribution.
	popularity = 1.1

	// targetInterval keeps real servers from a flood, and this machine's
	// ephemeral ports from filling with TIME_WAIT.
	targetInterval = 2 * time.Millisecond
	targetDeadline = 3 * time.Second
)

// Each checkout draws one of echoDeadlines. The shortest, one in twenty, is meant
// to be missed.
var echoDeadlines = slices.Concat(
	[]time.Duration{5 * time.Millisecond},
	slices.Repeat([]time.Duration{100 * time.Millisecond}, 4),
	slices.Repeat([]time.Duration{500 * time.Millisecond, time.Second, 3 * time.Second}, 5),
)

// work is who the callers talk to and what they say.
type work struct {
	peers     []string
	deadlines []time.Duration
	// dial is how long an echo server takes over a new connection's handshake.
	dial time.Duration
	// servers is nil if the peers are the user's targets, which are sent nothing.
	servers *echo.Servers
}

func newEchoWork(servers *echo.Servers, peers int, dial time.Duration) work {
	w := work{peers: make([]string, peers), deadlines: echoDeadlines, dial: dial, servers: servers}
	for i := range w.peers {
		w.peers[i] = strconv.Itoa(i)
	}
	return w
}

func newTargetWork(targets []string) work {
	return work{peers: targets, deadlines: []time.Duration{targetDeadline}}
}

func (w work) addr(peer int) string {
	if w.servers == nil {
		return w.peers[peer]
	}
	return w.servers.Addr(peer)
}

func (w work) resolve(_ context.Context, name string) (loop.Contact, error) {
	if w.servers == nil {
		return loop.Contact{Addrs: []string{name}}, nil
	}
	peer, err := strconv.Atoi(name)
	contact := loop.Contact{Addrs: []string{w.addr(peer)}}
	if w.dial > 0 {
		contact.Handshake = func(_ context.Context, link loop.Link) (loop.Link, error) {
			return link, w.shakeHands(link.Conn, peer)
		}
	}
	return contact, loop.Permanent(err)
}

// shakeHands is one slow exchange, which stands for the round trips of TCP and TLS.
func (w work) shakeHands(conn net.Conn, peer int) error {
	return echo.Request{Peer: uint32(peer), Delay: w.dial}.Exchange(conn)
}

// needsLookups reports whether any target may be a host name.
func (w work) needsLookups(cfg loop.Config) bool {
	if w.servers != nil {
		return false
	}
	for _, target := range w.peers {
		if _, err := netip.ParseAddrPort(target); err != nil {
			return true
		}
	}
	return len(cfg.Peers) > 0
}

// A picker returns the next peer, or false once ctx has ended.
type picker func(ctx context.Context) (peer int, ok bool)

// pickers returns a function that makes each caller's picker. Echo peers are
// drawn by popularity; targets are taken in turn, at a fixed pace.
func (w work) pickers() func(*rand.Rand) picker {
	if w.servers != nil {
		return func(rng *rand.Rand) picker {
			zipf := rand.NewZipf(rng, popularity, 1, uint64(len(w.peers)-1))
			return func(ctx context.Context) (int, bool) { return int(zipf.Uint64()), ctx.Err() == nil }
		}
	}
	var turn atomic.Int64
	pace := time.Tick(targetInterval)
	inTurn := func(ctx context.Context) (int, bool) {
		select {
		case <-pace:
			return int(turn.Add(1)-1) % len(w.peers), true
		case <-ctx.Done():
			return 0, false
		}
	}
	return func(*rand.Rand) picker { return inTurn }
}

func (w work) use(conn net.Conn, peer int, rng *rand.Rand) error {
	if w.servers == nil {
		return nil
	}
	delay := fastestReply + time.Duration(rng.Int64N(int64(slowestReply-fastestReply)))
	request := echo.Request{Peer: uint32(peer), Nonce: rng.Uint64(), Delay: delay}
	return errors.Join(conn.SetDeadline(time.Now().Add(replyTimeout)), request.Exchange(conn))
}
