package loop

import (
	"context"
	"log/slog"

	"github.com/berth/berth/loop/internal/redact"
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
	add(e.Peer != "", slog.String("peer", redact.Peer(e.Peer)))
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
