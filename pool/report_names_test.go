package pool

import (
	"encoding/json"
	"testing"
)

func TestNamesMarshalAsText(t *testing.T) {
	got, err := json.Marshal([]any{StagePunchedHold, ReasonPoolClosed, EventDraining})
	if want := `["punched_hold","pool_closed","draining"]`; err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestStageUnmarshalsItsOwnNamesOnly(t *testing.T) {
	var got Stage
	for want := range stageQueued {
		if err := got.UnmarshalText([]byte(want.String())); err != nil || got != want {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
	if err := got.UnmarshalText([]byte("unknown")); err == nil {
		t.Error(`"unknown" is taken for a stage`)
	}
}
