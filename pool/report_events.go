package pool

import "time"

// Detail says which events a pool reports.
type Detail uint8

const (
	// DetailNone reports nothing.
	DetailNone Detail = iota
	// DetailLifecycle leaves out the events of checkouts that succeed.
	DetailLifecycle
	// DetailCheckouts reports everything.
	DetailCheckouts
)

// EventType says what happened.
type EventType uint8

// Package loop documents each type.
const (
	EventPeerSet EventType = iota + 1
	EventPeerRemoved
	EventPeerPaused
	EventPeerResumed
	EventPeerCleared
	EventPeerUnreachable
	EventResolveFailed
	EventConnCreated
	EventConnReady
	EventConnClosed
	EventCheckoutStarted
	EventCheckedOut
	EventCheckoutFailed
	EventDelivered
	EventReleased
	EventLeak
	EventReconfigured
	EventDraining
	EventFlushAbandoned
)

var eventNames = [...]string{
	"none", "peer_set", "peer_removed", "peer_paused", "peer_resumed", "peer_cleared", "peer_unreachable",
	"resolve_failed", "conn_created", "conn_ready", "conn_closed", "checkout_started", "checked_out",
	"checkout_failed", "delivered", "released", "leak", "reconfigured", "draining", "flush_abandoned",
}

// String returns the type's name in snake case.
func (t EventType) String() string { return nameOf(eventNames[:], uint8(t)) }

// MarshalText returns the type's name.
func (t EventType) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

func nameOf(names []string, i uint8) string {
	if int(i) < len(names) {
		return names[i]
	}
	return "unknown"
}

// Reason says why a connection closed.
type Reason uint8

// Package loop documents each reason.
const (
	ReasonNone Reason = iota
	ReasonEvicted
	ReasonYielded
	ReasonShed
	ReasonOverLimit
	ReasonAbandoned
	ReasonDisplaced
	ReasonFailed
	ReasonHungUp
	ReasonIOError
	ReasonSocketClosed
	ReasonDiscarded
	ReasonIdleTimeout
	ReasonMaxLifetime
	ReasonCleared
	ReasonInterrupted
	ReasonPoolClosed
	ReasonDuplicate
	numReasons
)

var reasonNames = [numReasons]string{
	"none", "evicted", "yielded", "shed", "over_limit", "abandoned", "displaced", "failed", "hung_up",
	"io_error", "socket_closed", "discarded", "idle_timeout", "max_lifetime", "cleared", "interrupted",
	"pool_closed", "duplicate",
}

// String returns the reason's name in snake case.
func (r Reason) String() string { return nameOf(reasonNames[:], uint8(r)) }

// MarshalText returns the reason's name.
func (r Reason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

func (r Reason) isEviction() bool { return r >= ReasonEvicted && r <= ReasonOverLimit }
func (r Reason) isFault() bool    { return r >= ReasonHungUp && r <= ReasonSocketClosed }

// Event is one change. Its fields mean what those of loop.Event do.
type Event struct {
	Type                         EventType
	Reason                       Reason
	Stage                        Stage
	Punched, Paused, Interrupted bool
	At, Duration                 time.Duration
	Peer                         string
	ConnID                       uint64
	Err                          error
	Failure                      *Failure
	Site                         uintptr
	Limits                       *Limits
}

// Limits are the settings in force for a peer: its own, or else the pool's.
type Limits struct {
	Min, Max, MaxConnecting  int
	IdleTimeout, MaxLifetime time.Duration
	Pinned                   bool
}
