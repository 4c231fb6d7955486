package loop

import (
	"context"
	"log/slog"
)

const (
	logBacklog = 1024
	// debugBacklog keeps room for the rest, as the handler may not even want these.
	debugBacklog = logBacklog * 3 / 4
)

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

func isLogged(t EventType) bool {
	return t != EventCheckoutStarted && t != EventCheckedOut && t != EventDelivered && t != EventReleased
}

func levelOf(e Event) slog.Level {
	switch e.Type {
	case EventPeerUnreachable, EventLeak:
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
	add(e.Peer != "", slog.String("peer", hidePassword(e.Peer)))
	add(e.ConnID != 0, slog.Uint64("conn", e.ConnID), slog.String("kind", e.Kind.String()))
	add(e.Reason != ReasonNone, slog.String("reason", e.Reason.String()))
	add(e.Stage != StageNone, slog.String("stage", e.Stage.String()))
	add(e.Duration != 0, slog.Duration("duration", e.Duration))
	add(e.Paused, slog.Bool("paused", true))
	add(e.Interrupted, slog.Bool("interrupted", true))
	add(e.Site != "", slog.String("site", e.Site))
	add(e.Err != nil, slog.Any("error", e.Err))
	_ = handler.Handle(ctx, record)
}
