package clock

import (
	"testing"
	"time"

	"github.com/berth/berth/timerheap"
)

type timer = timerheap.Entry[time.Duration, string]

func TestArmTakesTheEarliestTimeThatIsSet(t *testing.T) {
	c, one := New[string](), &timer{}
	c.Arm(one, 0, 7, 5)
	if at, set := c.Next(); !set || at != 5 {
		t.Errorf("the timer is set for %v, %t", at, set)
	}
	if c.Advance(4); c.PopDue() != nil {
		t.Error("it fired early")
	}
	c.Arm(one, 0, 0)
	if _, set := c.Next(); set {
		t.Error("with no time it is still set")
	}
}

func TestACrowdLetsLaterDeadlinesThrough(t *testing.T) {
	c := New[string]()
	for range 3 * MaxExpiries {
		c.Arm(&timer{Value: "crowd"}, time.Second)
	}
	c.Arm(&timer{Value: "other"}, 2*time.Second)
	fired := map[string]int{}
	tick := func(now time.Duration) {
		c.Advance(now)
		for due := c.PopDue(); due != nil; due = c.PopDue() {
			fired[due.Value]++
		}
	}
	if tick(2 * time.Second); fired["other"] != 1 || fired["crowd"] != MaxExpiries {
		t.Errorf("the first tick fired %v", fired)
	}
	for at, set := c.Next(); set; at, set = c.Next() {
		tick(at)
	}
	if fired["crowd"] != 3*MaxExpiries {
		t.Errorf("in the end %v had fired", fired)
	}
}

func TestCoarseRoundsDownUnlessTheDeadlineRepeats(t *testing.T) {
	c, deadline := New[string](), 5*time.Millisecond+300
	if first, again := c.Coarse(deadline), c.Coarse(deadline); first != 5*time.Millisecond || again != deadline {
		t.Errorf("got %v and then %v", first, again)
	}
	if got := c.Coarse(300); got != 300 {
		t.Errorf("a deadline in the first millisecond became %v, which is not set", got)
	}
}
