package loop

import (
	"context"
	"time"
)

// Stats is a snapshot of a loop. Its counters run from the start. It marshals
// to JSON, with durations in nanoseconds.
type Stats struct {
	MaxConnections int `json:"max_connections"`
	// MaxInbound is [Config.MaxInbound], with its default worked out.
	MaxInbound int `json:"max_inbound"`
	// Open counts slots in use: every socket, closing ones included.
	Open     int `json:"open"`
	PeakOpen int `json:"peak_open"`
	Idle     int `json:"idle"`
	// Leased counts connections, however many leases share each.
	Leased int `json:"leased"`
	// Connecting includes handshakes.
	Connecting int `json:"connecting"`
	Inbound    int `json:"inbound"`
	Waiting    int `json:"waiting"`
	// Peers counts the peers that the pool holds anything for. CachedContacts
	// counts those of them for which that is only a contact.
	Peers          int `json:"peers"`
	CachedContacts int `json:"cached_contacts"`

	// Checkouts counts those that got a connection, CheckoutFailures the rest, and
	// Timeouts the failures that reached their deadline.
	Checkouts        uint64 `json:"checkouts"`
	CheckoutFailures uint64 `json:"checkout_failures"`
	Timeouts         uint64 `json:"timeouts"`
	// OverloadTimeouts counts the timeouts that were [CheckoutError.Overloaded], and
	// Overloaded says that there was one in the last second.
	OverloadTimeouts uint64 `json:"overload_timeouts"`
	Overloaded       bool   `json:"overloaded"`
	// Dials counts tries that opened a socket.
	Dials        uint64 `json:"dials"`
	DialFailures uint64 `json:"dial_failures"`
	// These two count closes as evicted, yielded, shed or over a limit, by [Kind].
	EvictedDirect  uint64 `json:"evicted_direct"`
	EvictedPunched uint64 `json:"evicted_punched"`
	// Leaks counts leases that were held for [Config.LeakAfter], or given to [Conn.ReportLeak].
	Leaks uint64 `json:"leaks"`
	// FlushesAbandoned counts each [EventFlushAbandoned].
	FlushesAbandoned uint64 `json:"flushes_abandoned"`

	// These count what nobody took: see [WithEvents], [Request.Reply] and
	// [WithLogger].
	EventsDropped  uint64 `json:"events_dropped"`
	RepliesDropped uint64 `json:"replies_dropped"`
	LogsDropped    uint64 `json:"logs_dropped"`

	// These are keyed by the String of a [Stage] or [Reason], zeros included.
	WaitingByStage  map[string]int    `json:"waiting_by_stage"`
	TimeoutsByStage map[string]uint64 `json:"timeouts_by_stage"`
	ClosesByReason  map[string]uint64 `json:"closes_by_reason"`

	// Waits covers every answered checkout, failed ones too.
	Waits Histogram `json:"waits"`

	// Classes has each class that is configured or in use, by name. The samples of
	// [Snapshot.History] leave it out.
	Classes map[string]ClassStats `json:"classes,omitempty"`
}

// ClassStats is a snapshot of one class; see [ClassConfig].
type ClassStats struct {
	// Open counts its connections, and Busy its slots that are not idle and evictable.
	Open int `json:"open"`
	Busy int `json:"busy"`
	// Limit is how many busy slots it may have now, by its Max and by what other classes hold and reserve.
	Limit   int `json:"limit"`
	Max     int `json:"max"`
	Reserve int `json:"reserve"`
	Waiting int `json:"waiting"`
	// WaitingByStage is keyed by the String of a [Stage], and has no zeros.
	WaitingByStage map[string]int `json:"waiting_by_stage,omitempty"`
	// These count as those of [Stats] do, since the class became known.
	Checkouts uint64 `json:"checkouts"`
	Timeouts  uint64 `json:"timeouts"`
}

// Histogram counts durations.
type Histogram struct {
	// Counts[i] is how many were above Bounds[i-1] and at most Bounds[i]. Counts
	// has one more element, for those above the last bound.
	Bounds []time.Duration `json:"bounds"`
	Counts []uint64        `json:"counts"`
	Sum    time.Duration   `json:"sum"`
}

// PeerStats is a snapshot of one peer. Its counts mean what those of [Stats] do.
type PeerStats struct {
	Open       int `json:"open"`
	Idle       int `json:"idle"`
	Leased     int `json:"leased"`
	Connecting int `json:"connecting"`
	Waiting    int `json:"waiting"`
	// Stage and LongestWait are those of the peer's first waiter.
	Stage       Stage         `json:"stage"`
	LongestWait time.Duration `json:"longest_wait"`
	// Failures counts the failed tries of the present series: a first try and its retries.
	Failures int `json:"failures"`
	// LastError is the text of the last connect error since the last success, and LastErrorAge its age.
	LastError    string        `json:"last_error"`
	LastErrorAge time.Duration `json:"last_error_age"`
	// HasContact says that the pool holds a contact for the peer.
	HasContact bool `json:"has_contact"`
	Paused     bool `json:"paused"`
}

// Stats returns a snapshot. Its cost grows only with the number of classes.
func (l *Loop) Stats(ctx context.Context) (stats Stats, err error) {
	err = l.call(ctx, func(r *reactor) error {
		stats = r.stats()
		return nil
	})
	return stats, err
}

// PeerStats returns a snapshot of peer, which is zero if the pool holds nothing
// for it.
func (l *Loop) PeerStats(ctx context.Context, peer string) (stats PeerStats, err error) {
	var last error
	err = l.call(ctx, func(r *reactor) error {
		stats, last = r.peerStats(peer)
		return nil
	})
	if last != nil {
		stats.LastError = last.Error()
	}
	return stats, err
}
