package loop

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/berth/berth/pool"
)

// reports is the reactor's side of events and logs.
type reports struct {
	logs                       chan Event
	logsFlushed                chan struct{}
	eventsDropped, logsDropped uint64
	flushesAbandoned           uint64
}

func (r *reactor) detail() pool.Detail {
	switch {
	case r.loop.events != nil:
		return pool.DetailCheckouts
	case r.loop.logger != nil:
		return pool.DetailLifecycle
	}
	return pool.DetailNone
}

func (r *reactor) publish(pe *pool.Event) {
	e := Event{
		Type: pe.Type, Time: r.loop.origin.Add(pe.At), Peer: pe.Peer, ConnID: pe.ConnID, Kind: kindOf(pe.Punched),
		Reason: pe.Reason, Stage: pe.Stage, Duration: pe.Duration, Err: pe.Err, Site: siteName(pe.Site),
		Paused: pe.Paused, Interrupted: pe.Interrupted, Limits: (*Limits)(pe.Limits),
	}
	if pe.Failure != nil {
		e.Err = failureError(pe.Failure)
	}
	if r.loop.events != nil && !offer(r.loop.events, e) {
		r.reports.eventsDropped++
	}
	if r.reports.logs != nil && isLogged(e.Type) && !r.queueLog(e) {
		r.reports.logsDropped++
	}
}

func (r *reactor) startLogger() {
	r.reports.logsFlushed = make(chan struct{})
	if r.loop.logger == nil {
		close(r.reports.logsFlushed)
		return
	}
	r.reports.logs = make(chan Event, logBacklog)
	go func(ctx context.Context, handler slog.Handler, logs <-chan Event, flushed chan<- struct{}) {
		defer close(flushed)
		for e := range logs {
			logEvent(ctx, handler, e)
		}
	}(r.hookContext, r.loop.logger.Handler(), r.reports.logs, r.reports.logsFlushed)
}

// stopLogger returns a channel that is closed when the backlog has been written.
func (r *reactor) stopLogger() <-chan struct{} {
	if r.reports.logs != nil {
		close(r.reports.logs)
	}
	return r.reports.logsFlushed
}

func (r *reactor) queueLog(e Event) bool {
	return (len(r.reports.logs) < debugBacklog || levelOf(e) > slog.LevelDebug) && offer(r.reports.logs, e)
}

func (r *reactor) stats() Stats {
	s, classes := r.poolStats(), r.pool.ClassStats()
	s.Classes = make(map[string]ClassStats, len(classes))
	for _, c := range classes {
		s.Classes[c.Name] = ClassStats{
			Open: c.Open, Busy: c.Busy, Limit: c.Limit, Max: c.Max, Reserve: c.Reserve, Waiting: c.Waiting,
			WaitingByStage: addStages(nil, c.WaitingByStage[:]), Checkouts: c.Checkouts, Timeouts: c.Timeouts,
		}
	}
	return s
}

// poolStats leaves out the classes, of which the history would hold sixty copies.
func (r *reactor) poolStats() Stats {
	s := r.pool.Stats()
	return Stats{
		MaxConnections: s.MaxConnections, MaxInbound: s.MaxInbound, Open: s.Open, PeakOpen: s.PeakOpen, Idle: s.Idle, Leased: s.Leased,
		Connecting: s.Connecting, Inbound: s.Inbound, Waiting: s.Waiting, Peers: s.Peers, CachedContacts: s.CachedContacts,
		Checkouts: s.Checkouts, CheckoutFailures: s.CheckoutFailures, Timeouts: s.Timeouts,
		Overloaded: s.Overloaded, OverloadTimeouts: s.OverloadTimeouts,
		Dials: s.Dials, DialFailures: s.DialFailures,
		EvictedDirect: s.EvictedDirect, EvictedPunched: s.EvictedPunched, Leaks: s.Leaks, FlushesAbandoned: r.reports.flushesAbandoned,
		EventsDropped: r.reports.eventsDropped, RepliesDropped: r.replies.dropped, LogsDropped: r.reports.logsDropped,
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
		LastErrorAge: s.LastErrorAge,
	}, s.LastError
}

const (
	// surveyRows bounds one step of a survey, which copies that many peers and connections.
	surveyRows = 512

	samplePeriod = 5 * time.Second
	historySpan  = 5 * time.Minute
)

// surveys is the reactor's side of snapshots.
type surveys struct {
	history    []Sample
	nextSample time.Duration
	leakAfter  time.Duration
}

// sample runs before the first work of a period, so the counters still stand as they
// did at its start. That needs no timer, and an idle loop sleeps on.
func (r *reactor) sample() {
	r.recallAll()
	start := r.now.Truncate(samplePeriod)
	r.surveys.nextSample = start + samplePeriod
	oldest := r.loop.origin.Add(start - historySpan)
	r.surveys.history = slices.DeleteFunc(r.surveys.history, func(s Sample) bool { return s.Time.Before(oldest) })
	r.surveys.history = append(r.surveys.history, Sample{Time: r.loop.origin.Add(start), Stats: r.poolStats()})
}

// startSurvey is where every snapshot starts.
func (r *reactor) startSurvey(s *survey) {
	r.recallAll()
	s.walk = r.pool.StartWalk()
	s.start = Snapshot{
		Sample: Sample{Time: r.loop.origin.Add(r.now), Stats: r.stats()}, History: slices.Clone(r.surveys.history),
		LeakAfter: r.surveys.leakAfter, Draining: s.walk.Draining, InboundLimit: s.walk.InboundLimit, ShutOut: s.walk.ShutOut,
	}
}

func (s *survey) handle(r *reactor) {
	if r.stopped {
		s.err = ErrClosed
	} else {
		if s.walk == nil {
			r.startSurvey(s)
		}
		if s.done = r.copyRows(s); s.done {
			s.walk.End()
		}
	}
	s.answered <- struct{}{}
}

func (r *reactor) copyRows(s *survey) (done bool) {
	s.peers, s.conns = s.peers[:0], s.conns[:0]
	for range surveyRows {
		if view, ok := s.walk.NextConn(); ok {
			row := connRow{ConnView: view}
			if c, _ := view.Conn.Data.(*connection); c != nil && c.socket != nil {
				if row.wire = c.socket; c.socket.Adopted() {
					row.wire = c.wire
				}
			}
			if view.Slots > 0 {
				s.conns = append(s.conns, row)
			}
		} else if view, ok := s.walk.NextPeer(); ok {
			row := peerRow{PeerView: view, firstConn: len(s.conns)}
			if view.Contact != nil {
				row.addrs = planOf(view.Contact).contact.Addrs
			}
			s.peers = append(s.peers, row)
		} else {
			return true
		}
	}
	return false
}
