package sample

import (
	"testing"
	"time"
)

const ms = time.Millisecond

func TestPercentilesFollowTheLatestSamples(t *testing.T) {
	var w Window
	for range Size {
		w.Add(time.Hour)
	}
	for i := range Size {
		w.Add(time.Duration(i+1) * ms)
	}
	if median, most, below := w.Percentile(50), w.Percentile(100), w.PercentileBelow(100, 10*ms); median != 32*ms || most != 64*ms || below != 9*ms {
		t.Errorf("the median is %v, the longest %v, and the longest below 10 ms %v", median, most, below)
	}
}

func TestStallTime(t *testing.T) {
	for took, want := range map[time.Duration]time.Duration{0: FirstStall, ms: MinStall, 200 * ms: 300 * ms} {
		var w Window
		if took > 0 {
			w.Add(took)
		}
		if got := w.StallTime(); got != want {
			t.Errorf("after work of %v it is %v, want %v", took, got, want)
		}
	}
}
