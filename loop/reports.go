package loop

import (
	"fmt"
	"runtime"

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
		frame, _ := runtime.CallersFrames([]uintptr{pe.Site}).Next()
		e.Site = fmt.Sprintf("%s:%d", frame.File, frame.Line)
	}
	if r.events != nil && !offer(r.events, e) {
		r.eventsDropped++
	}
	if r.logs != nil && isLogged(e.Type) && !r.queueLog(e) {
		r.logsDropped++
	}
}
