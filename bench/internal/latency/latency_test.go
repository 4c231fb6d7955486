package latency

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestPercentilesAgreeWithSorting(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var h Histogram
	if got := h.Percentile(99); got != 0 {
		t.Errorf("an empty histogram gives %v", got)
	}
	all := []time.Duration{0, math.MaxInt64}
	for len(all) < 10_000 {
		all = append(all, time.Duration(rng.Int64()>>rng.IntN(63)))
	}
	for _, d := range all {
		h.Add(d)
	}
	slices.Sort(all)
	for p := 1; p <= 100; p++ {
		got, want := h.Percentile(float64(p)), all[p*100-1]
		if got < want || got-want > want/100 {
			t.Errorf("p%d is %d, want %d or up to 1%% more", p, got, want)
		}
	}
}
