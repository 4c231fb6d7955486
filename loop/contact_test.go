package loop_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/berth/berth/loop"
)

func TestKindTravelsByName(t *testing.T) {
	want := [2]loop.Kind{loop.HolePunched, loop.Direct}
	text, err := json.Marshal(want)
	check(t, err)
	equal(t, "JSON", string(text), `["punched","direct"]`)

	got := [2]loop.Kind{loop.Direct, loop.HolePunched}
	check(t, json.Unmarshal(text, &got))
	equal(t, "kinds", got, want)

	if err := got[0].UnmarshalText([]byte("relayed")); err == nil || !strings.Contains(err.Error(), `"relayed"`) {
		t.Fatalf("an unknown kind gave %v", err)
	}
}
