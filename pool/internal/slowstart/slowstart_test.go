package slowstart

import (
	"testing"
	"time"
)

const ms = time.Millisecond

// round runs as many dials as l allows, each of which takes the given time.
func round(l *Limit, now, took time.Duration, waiting int) int {
	for nth := range l.Dials() {
		l.Succeeded(now, nth+1, took, waiting)
	}
	return l.Dials()
}

func TestTheLimitDoublesWhileMoreCallersWait(t *testing.T) {
	var l Limit
	for _, want := range []int{4, 8, 16, 20, 20} {
		if got := round(&l, 0, 100*ms, 20); got != want {
			t.Fatalf("got %d, want %d", got, want)
		}
	}
	if l.Rest(0); l.Dials() != Initial {
		t.Errorf("after a rest it is %d", l.Dials())
	}
}

func TestADialThatQueuedTakesOneAway(t *testing.T) {
	var l Limit
	round(&l, 0, 100*ms, 99)
	if l.Succeeded(0, 4, 201*ms, 99); l.Dials() != 3 {
		t.Errorf("got %d", l.Dials())
	}
}

func TestAFailureBoundsTheLimitForAWhile(t *testing.T) {
	var l Limit
	round(&l, 0, ms, 99)
	round(&l, 0, ms, 99)
	if l.Failed(0, Initial); l.Dials() != 8 {
		t.Errorf("a failure that says nothing of load leaves %d", l.Dials())
	}
	l.Failed(0, 7)
	l.Failed(0, 5)
	if during, after := round(&l, ceilingTime-1, ms, 99), round(&l, ceilingTime, ms, 99); during != 4 || after != 8 {
		t.Errorf("got %d, and later %d", during, after)
	}
}
