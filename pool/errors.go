package pool

import (
	"errors"
	"fmt"
	"time"
)

// Package loop documents each of these.
var (
	ErrTimeout     = errors.New("timed out")
	ErrClosed      = errors.New("pool is closed")
	ErrOverloaded  = errors.New("too many waiters (max_waiters)")
	ErrPaused      = errors.New("peer is paused")
	ErrUnavailable = errors.New("no connection is available")
)

// Failure says why a checkout failed, and how the pool stood at the time.
type Failure struct {
	// Class is empty if the pool had no peer for the checkout.
	Peer, Class string
	Stage       Stage
	Waited      time.Duration
	Cause       error
	// Last is the peer's last connect error, if it has one. It may be Cause.
	Last   error
	Counts Counts
	// Overloaded says that a timeout came of the pool's limits, not of the peer.
	Overloaded bool
	// Hog is then another peer that holds most of the slots, if there is one.
	Hog string
}

// peerOverloaded is an [ErrOverloaded] that comes of one peer's own limit.
type peerOverloaded string

const (
	errPeerOverloaded peerOverloaded = "too many waiters for this peer (max_waiters_per_peer)"
	errPeerFull       peerOverloaded = "the peer has all its connections (max_per_peer or its max)"
)

func (e peerOverloaded) Error() string { return string(e) }
func (e peerOverloaded) Unwrap() error { return ErrOverloaded }

// brokenHandshake is the error of a handshake that reported success on a socket
// which it had closed, or on which it had met cause.
func brokenHandshake(cause error) error {
	if cause == nil {
		return errors.New("the handshake left its connection closed or broken")
	}
	return fmt.Errorf("the handshake left its connection broken: %w", cause)
}

// tryTimeout is the error of a try that used up its time.
type tryTimeout struct {
	stage Stage
	after time.Duration
}

func (e *tryTimeout) Error() string {
	after := e.after.Round(time.Millisecond)
	if e.stage == StagePunch {
		return fmt.Sprintf("hole punch failed: no connection after %v; the other end must punch "+
			"at the same time, and two symmetric NATs cannot be punched. Over UDP, NATs that only masquerade "+
			"also need starts within a second and a router between them, or else an agreed start", after)
	}
	return fmt.Sprintf("try timed out in stage %v after %v (connect_timeout)", e.stage, after)
}

func (e *tryTimeout) Timeout() bool { return true }
func (e *tryTimeout) Unwrap() error { return ErrTimeout }
