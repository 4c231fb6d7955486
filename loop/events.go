package loop

import (
	"context"
	"log/slog"
	"time"

	"github.com/berth/berth/loop/internal/redact"
	"github.com/berth/berth/pool"
)

// Event is one change to a peer, a connection or a checkout. The comment on each
// [EventType] constant says which of the fields after Kind it sets.
type Event struct {
	Type EventType
	Time time.Time
	// Peer is empty for the pool's own events, and for an inbound connection
	// until its handshake has ended.
	Peer string
	// ConnID and Kind are set if the event concerns a connection.
	ConnID uint64
	Kind   Kind

	Reason   Reason
	Stage    Stage
	Duration time.Duration
	Err      error

	Paused, Interrupted bool
	Limits              *Limits
	// Site is "file:line", or empty for a lease from Requests or Incoming.
	Site string
}

// Limits are the settings in force for a peer: its own, or else the pool's.
type Limits struct {
	Min, Max, MaxConnecting  int
	IdleTimeout, MaxLifetime time.Duration
	Pinned                   bool
}

// EventType says what happened. Its String is in snake case, such as
// "conn_closed". Later releases may add types.
type EventType = pool.EventType

const (
	// EventPeerSet says that a peer got settings. It sets Limits and Paused.
	EventPeerSet = pool.EventPeerSet
	// EventPeerRemoved follows [Loop.RemovePeer].
	EventPeerRemoved = pool.EventPeerRemoved
	// EventPeerPaused says that new settings paused a peer.
	EventPeerPaused = pool.EventPeerPaused
	// EventPeerResumed says that a pause ended.
	EventPeerResumed = pool.EventPeerResumed
	// EventPeerCleared precedes the closes that it causes. It sets Paused and
	// Interrupted.
	EventPeerCleared = pool.EventPeerCleared
	// EventPeerUnreachable says that a peer's tries ran out. It sets Err.
	EventPeerUnreachable = pool.EventPeerUnreachable
	// EventResolveFailed says that the Resolver or a look-up failed. It sets
	// Stage, Duration and Err.
	EventResolveFailed = pool.EventResolveFailed
	// EventConnCreated says that a connection got its slot and its ID.
	EventConnCreated = pool.EventConnCreated
	// EventConnReady says that a connection is established. Duration is how long
	// its try took.
	EventConnReady = pool.EventConnReady
	// EventConnClosed sets Reason, Err if there was one, and the connection's age
	// as Duration. Stage is set if it was not yet established.
	EventConnClosed = pool.EventConnClosed
	// EventCheckoutStarted says that a checkout reached the pool.
	EventCheckoutStarted = pool.EventCheckoutStarted
	// EventCheckedOut sets the wait as Duration, and as Stage where most of it went.
	EventCheckedOut = pool.EventCheckedOut
	// EventCheckoutFailed sets Stage, Duration, and a [*CheckoutError] as Err.
	EventCheckoutFailed = pool.EventCheckoutFailed
	// EventDelivered says that a lease went to [Loop.Incoming].
	EventDelivered = pool.EventDelivered
	// EventReleased says that a lease ended, by Release or by Close.
	EventReleased = pool.EventReleased
	// EventLeak says that a lease has been held for [Config.LeakAfter], or given to
	// [Conn.ReportLeak]. It sets Duration, and as Site where it was checked out.
	EventLeak = pool.EventLeak
	// EventReconfigured follows [Loop.Reconfigure].
	EventReconfigured = pool.EventReconfigured
	// EventDraining says that [Loop.Drain] has closed the idle connections.
	EventDraining = pool.EventDraining
	// EventFlushAbandoned says that a connection was closed with data unsent, which may be
	// lost. Its reader had paused for Duration, and such readers held over a quarter of the slots.
	EventFlushAbandoned = pool.EventFlushAbandoned
)

// Reason says why a connection closed. Its String is in snake case, such as
// "idle_timeout". Later releases may add reasons.
type Reason = pool.Reason

const (
	// ReasonNone belongs to events that close nothing.
	ReasonNone = pool.ReasonNone
	// ReasonEvicted says that it was idle when a full pool needed a slot.
	ReasonEvicted = pool.ReasonEvicted
	// ReasonYielded says that another peer's turn came. See [Config.FairWait].
	ReasonYielded = pool.ReasonYielded
	// ReasonShed says that the process had run out of descriptors.
	ReasonShed = pool.ReasonShed
	// ReasonOverLimit says that a limit was lowered, or left it no room.
	ReasonOverLimit = pool.ReasonOverLimit
	// ReasonAbandoned says that it was a dial that nobody waited for.
	ReasonAbandoned = pool.ReasonAbandoned
	// ReasonDisplaced says that it was a stalled dial or inbound handshake whose
	// place another peer took.
	ReasonDisplaced = pool.ReasonDisplaced
	// ReasonFailed says that its try failed.
	ReasonFailed = pool.ReasonFailed
	// ReasonHungUp says that the other end closed or reset it, or stopped
	// answering keep-alives.
	ReasonHungUp = pool.ReasonHungUp
	// ReasonIOError says that a read or write failed or timed out.
	ReasonIOError = pool.ReasonIOError
	// ReasonSocketClosed says that a session closed the socket that its
	// [Handshake] was given.
	ReasonSocketClosed = pool.ReasonSocketClosed
	// ReasonDiscarded says that its holder closed or half-closed it, or released
	// it during a read or write.
	ReasonDiscarded = pool.ReasonDiscarded
	// ReasonIdleTimeout follows [Config.IdleTimeout] or [Link.IdleTimeout].
	ReasonIdleTimeout = pool.ReasonIdleTimeout
	// ReasonMaxLifetime follows [Config.MaxLifetime].
	ReasonMaxLifetime = pool.ReasonMaxLifetime
	// ReasonCleared says that its peer was cleared, removed or given new addresses.
	ReasonCleared = pool.ReasonCleared
	// ReasonInterrupted follows [ClearOptions.Interrupt].
	ReasonInterrupted = pool.ReasonInterrupted
	// ReasonPoolClosed says that the loop drained or stopped.
	ReasonPoolClosed = pool.ReasonPoolClosed
	// ReasonDuplicate says that the peer has a connection which its handshake preferred,
	// or a shared one that served all the waiters for which this one was dialled.
	ReasonDuplicate = pool.ReasonDuplicate
)

// Stage is what a checkout waits for. Its String is in snake case, such as
// "peer_limit". Later releases may add stages.
type Stage = pool.Stage

const (
	// StageNone says that the checkout did not wait.
	StageNone = pool.StageNone
	// StageSlot waits for a slot in a full pool that has nothing to evict.
	StageSlot = pool.StageSlot
	// StagePunchedHold waits for a busy direct connection rather than evict an
	// idle punched one. See [Config.PunchedGrace].
	StagePunchedHold = pool.StagePunchedHold
	// StagePeerLimit waits for a release, as the peer may have no more connections.
	StagePeerLimit = pool.StagePeerLimit
	// StagePermit waits for a turn under [Config.MaxConnecting] or
	// [Config.MaxConnectingTotal].
	StagePermit = pool.StagePermit
	// StageResolve waits for the [Resolver].
	StageResolve = pool.StageResolve
	// StageLookup waits for a host name's addresses.
	StageLookup = pool.StageLookup
	// StageConnect waits for the peer to accept.
	StageConnect = pool.StageConnect
	// StagePunch waits for a hole punch.
	StagePunch = pool.StagePunch
	// StageHandshake waits for the [Handshake].
	StageHandshake = pool.StageHandshake
	// StageBackoff waits for the next try, after the peer failed or the process
	// ran out of descriptors or ports.
	StageBackoff = pool.StageBackoff
	// StageClassLimit waits because the peer's class is at its own max.
	StageClassLimit = pool.StageClassLimit
	// StageClassShare waits because the peer's class holds all that the other classes leave it.
	StageClassShare = pool.StageClassShare
	// StagePeerShare waits because the peer holds many slots, or slots that do not come
	// back, and its class keeps what is left for other peers.
	StagePeerShare = pool.StagePeerShare
	// StageInterval waits for the min_interval of the peer's class.
	StageInterval = pool.StageInterval
)

const (
	logBacklog = 1024
	// debugBacklog is how full the backlog may be for a debug record, so that those
	// cannot crowd out warnings.
	debugBacklog = logBacklog * 3 / 4
)

func isLogged(t EventType) bool {
	return t != EventCheckoutStarted && t != EventCheckedOut && t != EventDelivered && t != EventReleased
}

func levelOf(e Event) slog.Level {
	switch e.Type {
	case EventPeerUnreachable, EventLeak, EventFlushAbandoned:
		return slog.LevelWarn
	case EventConnClosed:
		if e.Reason == ReasonShed {
			return slog.LevelWarn
		}
		return slog.LevelDebug
	case EventConnCreated, EventConnReady, EventCheckoutFailed, EventResolveFailed:
		return slog.LevelDebug
	}
	return slog.LevelInfo
}

func logEvent(ctx context.Context, handler slog.Handler, e Event) {
	// A handler's panic or error has nowhere to be reported, and costs one record.
	defer func() { _ = recover() }()
	level := levelOf(e)
	if !handler.Enabled(ctx, level) {
		return
	}
	record := slog.NewRecord(e.Time, level, "berth: "+e.Type.String(), 0)
	add := func(set bool, attrs ...slog.Attr) {
		if set {
			record.AddAttrs(attrs...)
		}
	}
	add(e.Peer != "", slog.String("peer", redact.Peer(e.Peer)))
	add(e.ConnID != 0, slog.Uint64("conn", e.ConnID), slog.String("kind", e.Kind.String()))
	add(e.Reason != ReasonNone, slog.String("reason", e.Reason.String()))
	add(e.Stage != StageNone, slog.String("stage", e.Stage.String()))
	add(e.Duration != 0, slog.Duration("duration", e.Duration))
	add(e.Paused, slog.Bool("paused", true))
	add(e.Interrupted, slog.Bool("interrupted", true))
	add(e.Site != "", slog.String("site", e.Site))
	add(e.Err != nil, slog.Any("error", redact.Error(e.Err, e.Peer)))
	_ = handler.Handle(ctx, record)
}
