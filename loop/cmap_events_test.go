package loop_test

import (
	"cmp"
	"errors"
	"testing"

	"github.com/berth/berth/loop"
)

// A cmapObject is a JSON object, so its numbers are float64.
type cmapObject = map[string]any

var cmapEventNames = map[loop.EventType]string{
	loop.EventPeerSet:         "ConnectionPoolCreated",
	loop.EventPeerResumed:     "ConnectionPoolReady",
	loop.EventPeerCleared:     "ConnectionPoolCleared",
	loop.EventDraining:        "ConnectionPoolClosed",
	loop.EventConnCreated:     "ConnectionCreated",
	loop.EventConnReady:       "ConnectionReady",
	loop.EventConnClosed:      "ConnectionClosed",
	loop.EventCheckoutStarted: "ConnectionCheckOutStarted",
	loop.EventCheckoutFailed:  "ConnectionCheckOutFailed",
	loop.EventCheckedOut:      "ConnectionCheckedOut",
	loop.EventReleased:        "ConnectionCheckedIn",
}

var cmapCloseReasons = map[loop.Reason]string{
	loop.ReasonCleared:     "stale",
	loop.ReasonIdleTimeout: "idle",
	loop.ReasonFailed:      "error",
	loop.ReasonPoolClosed:  "poolClosed",
}

// cmapEvent renames one event. What CMAP has no name for keeps its own, and so
// still counts against the expected order.
func cmapEvent(e loop.Event) cmapObject {
	o := cmapObject{"type": cmp.Or(cmapEventNames[e.Type], e.Type.String())}
	// The loop's one peer is the pool, so the loop's own events are about it too.
	if e.Peer != "" || e.Type == loop.EventDraining {
		o["address"] = e.Peer
	}
	if e.ConnID != 0 {
		o["connectionId"] = float64(e.ConnID)
	}
	switch e.Type {
	case loop.EventPeerSet:
		o["options"] = cmapObject{
			"maxPoolSize": float64(e.Limits.Max), "minPoolSize": float64(e.Limits.Min),
			"maxConnecting": float64(e.Limits.MaxConnecting), "maxIdleTimeMS": float64(e.Limits.IdleTimeout.Milliseconds()),
		}
	case loop.EventPeerCleared:
		o["interruptInUseConnections"] = e.Interrupted
	case loop.EventConnClosed:
		o["reason"] = cmp.Or(cmapCloseReasons[e.Reason], e.Reason.String())
	case loop.EventCheckoutFailed:
		o["reason"], o["duration"] = cmapFailureReason(e.Err), e.Duration
	case loop.EventConnReady, loop.EventCheckedOut:
		o["duration"] = e.Duration
	}
	return o
}

func cmapFailureReason(err error) string {
	switch {
	case errors.Is(err, loop.ErrClosed):
		return "poolClosed"
	case errors.Is(err, loop.ErrTimeout):
		return "timeout"
	}
	return "connectionError"
}

func cmapErrorType(err error) string {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, loop.ErrClosed):
		return "PoolClosedError"
	case errors.Is(err, loop.ErrTimeout):
		return "WaitQueueTimeoutError"
	}
	return err.Error()
}

// cmapMatches matches objects as subsets. 42 stands for any value that is present.
func cmapMatches(got, want any) bool {
	wantObject, isObject := want.(cmapObject)
	if !isObject {
		return got != nil && (want == 42.0 || want == "42" || got == want)
	}
	gotObject, isObject := got.(cmapObject)
	for key, value := range wantObject {
		if !cmapMatches(gotObject[key], value) {
			return false
		}
	}
	return isObject
}

func TestCMAPMatcherRefusesWhatDiffersOrIsMissing(t *testing.T) {
	got := cmapObject{"id": 1.0, "options": cmapObject{"max": 5.0}}
	for _, c := range []struct {
		want    cmapObject
		matches bool
	}{
		{cmapObject{"id": 42.0, "options": "42"}, true},
		{cmapObject{"options": cmapObject{"max": 5.0}}, true},
		{cmapObject{"id": 2.0}, false},
		{cmapObject{"reason": 42.0}, false},
		{cmapObject{"id": cmapObject{}}, false},
		{cmapObject{"options": cmapObject{"max": 6.0}}, false},
	} {
		if cmapMatches(got, c.want) != c.matches {
			t.Errorf("matching %v against %v does not give %t", got, c.want, c.matches)
		}
	}
}
