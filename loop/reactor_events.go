package loop

import (
	"context"
	"log/slog"

	"github.com/berth/berth/pool"
)

// reports is the reactor's side of events and logs.
type reports struct {
	logs                       chan Event
	logsFlushed                chan struct{}
	eventsDropped, logsDropped uint64
}

func (r *reactor) detail() pool.Detail {
	switch {
	case r.events != nil:
		return pool.DetailCheckouts
	case r.logger != nil:
		return pool.DetailLifecycle
	}
	return pool.DetailNone
}

func (r *reactor) publish(pe *pool.Event) {
	e := Event{
		Type: pe.Type, Time: r.origin.Add(pe.At), Peer: pe.Peer, ConnID: pe.ConnID,
		Reason: pe.Reason, Stage: pe.Stage, Duration: pe.Duration, Err: pe.Err,
		Paused: pe.Paused, Interrupted: pe.Interrupted, Limits: (*Limits)(pe.Limits),
	}
	if pe.Punched {
		e.Kind = HolePunched
	}
	if pe.Failure != nil {
		e.Err = failureError(pe.Failure)
	}
	if pe.Site != 0 {
		e.Site = siteName(pe.Site)
	}
	if r.events != nil && !offer(r.events, e) {
		r.eventsDropped++
	}
	if r.logs != nil && isLogged(e.Type) && !r.queueLog(e) {
		r.logsDropped++
	}
}

func (r *reactor) startLogger() {
	r.logsFlushed = make(chan struct{})
	if r.logger == nil {
		close(r.logsFlushed)
		return
	}
	r.logs = make(chan Event, logBacklog)
	go func(ctx context.Context, handler slog.Handler, logs <-chan Event, flushed chan<- struct{}) {
		defer close(flushed)
		for e := range logs {
			logEvent(ctx, handler, e)
		}
	}(r.hookContext, r.logger.Handler(), r.logs, r.logsFlushed)
}

// stopLogger returns a channel that is closed when the backlog has been written.
func (r *reactor) stopLogger() <-chan struct{} {
	if r.logs != nil {
		close(r.logs)
	}
	return r.logsFlushed
}

func (r *reactor) queueLog(e Event) bool {
	return (len(r.logs) < debugBacklog || levelOf(e) > slog.LevelDebug) && offer(r.logs, e)
}
