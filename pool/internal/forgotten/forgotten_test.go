package forgotten

import (
	"strconv"
	"testing"
)

func TestNoFlagIsLostAndFewAreInvented(t *testing.T) {
	const names = 2 * exactLimit
	var n Names
	flagsOf := func(i int) Flags { return Flags(1 + i%3) }
	for i := range names {
		n.Add(strconv.Itoa(i), flagsOf(i))
	}
	if len(n.exact) > exactLimit {
		t.Errorf("%d names are kept exactly", len(n.exact))
	}
	invented := 0
	for i := range names {
		if got := n.Take(strconv.Itoa(i)); got&flagsOf(i) != flagsOf(i) {
			t.Fatalf("name %d has flags %b, want %b", i, got, flagsOf(i))
		}
		if n.Take(strconv.Itoa(-1-i)) != 0 {
			invented++
		}
	}
	if invented > 2 || n.Take("0") != 0 {
		t.Errorf("%d unknown names have flags, and one that was taken has %b", invented, n.Take("0"))
	}
}
