package lineup

import (
	"testing"
	"time"
)

const ms = time.Millisecond

func leasesOf100ms(*rune) time.Duration { return 100 * ms }

// served lines up waiters a, b, c and so on, which arrived at 0 and are due at the given
// times. It returns the order in which they are served at now.
func served(now time.Duration, dues ...time.Duration) (order string) {
	var l Lineup[rune]
	for i, due := range dues {
		name := 'a' + rune(i)
		l.Join(&Place[rune]{Waiter: &name, Due: due})
	}
	for p := l.Next(now, leasesOf100ms); p != nil; p = l.Next(now, leasesOf100ms) {
		order += string(*p.Waiter)
		l.Leave(p)
	}
	return order
}

func TestOrder(t *testing.T) {
	for name, c := range map[string]struct {
		now  time.Duration
		dues []time.Duration
		want string
	}{
		"by arrival while all have time":       {100 * ms, []time.Duration{9000 * ms, 1000 * ms, 5000 * ms}, "abc"},
		"a waiter at its last chance goes on":  {100 * ms, []time.Duration{9000 * ms, 9000 * ms, 250 * ms}, "cab"},
		"late ones come last":                  {100 * ms, []time.Duration{150 * ms, 9000 * ms}, "ba"},
		"of those, most time left goes first":  {100 * ms, []time.Duration{110 * ms, 190 * ms}, "ba"},
		"nobody is late at first":              {ms, []time.Duration{50 * ms, 50 * ms, 50 * ms}, "abc"},
		"close times due keep their order":     {100 * ms, []time.Duration{260 * ms, 255 * ms, 250 * ms}, "abc"},
		"and so do late ones that are as near": {100 * ms, []time.Duration{150 * ms, 152 * ms, 154 * ms}, "abc"},
		// Without this, short deadlines would be served only at their last chance, and most would miss it.
		"urgency takes turns once one was late": {100 * ms, []time.Duration{150 * ms, 9000 * ms, 9000 * ms, 1000 * ms, 2000 * ms}, "dbeca"},
	} {
		if got := served(c.now, c.dues...); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestAheadCountsOnlyAsFarAsItMust(t *testing.T) {
	var l Lineup[rune]
	places := make([]Place[rune], 3*maxCounted)
	for i := range places {
		l.Join(&places[i])
	}
	if near, enough, far := l.Ahead(&places[3], 9), l.Ahead(&places[20], 9), l.Ahead(&places[2*maxCounted], 999); near != 3 || enough != 9 || far != len(places)-1 {
		t.Errorf("got %d, %d and %d", near, enough, far)
	}
}
