package loop

func (r *reactor) stats() Stats {
	s := r.pool.Stats()
	return Stats{
		MaxConnections: s.MaxConnections, Open: s.Open, PeakOpen: s.PeakOpen, Idle: s.Idle, Leased: s.Leased,
		Connecting: s.Connecting, Inbound: s.Inbound, Waiting: s.Waiting, Peers: s.Peers, CachedContacts: s.CachedContacts,
		Checkouts: s.Checkouts, CheckoutFailures: s.CheckoutFailures, Timeouts: s.Timeouts,
		Overloaded: s.Overloaded, OverloadTimeouts: s.OverloadTimeouts,
		Dials: s.Dials, DialFailures: s.DialFailures,
		EvictedDirect: s.EvictedDirect, EvictedPunched: s.EvictedPunched, Leaks: s.Leaks,
		EventsDropped: r.eventsDropped, RepliesDropped: r.repliesDropped, LogsDropped: r.logsDropped,
		WaitingByStage: s.WaitingByStage, TimeoutsByStage: s.TimeoutsByStage, ClosesByReason: s.ClosesByReason,
		Waits: Histogram{Bounds: s.WaitBounds, Counts: s.Waits, Sum: s.WaitTotal},
	}
}

// peerStats leaves it to the caller to format lastError, which runs the user's code.
func (r *reactor) peerStats(peer string) (stats PeerStats, lastError error) {
	s := r.pool.PeerStats(peer)
	return PeerStats{
		Open: s.Open, Idle: s.Idle, Leased: s.Leased, Connecting: s.Connecting, Waiting: s.Waiting,
		Stage: s.Stage, LongestWait: s.LongestWait, Failures: s.Failures, HasContact: s.HasContact, Paused: s.Paused,
	}, s.LastError
}
