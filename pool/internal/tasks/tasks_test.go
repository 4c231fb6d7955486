package tasks

import "testing"

// countdown returns a task that takes *left steps.
func countdown(left *int) func() bool {
	return func() bool {
		*left--
		return *left == 0
	}
}

func tick(q *Queue) {
	for q.Refill(); q.Run(); {
	}
}

func TestASmallTaskIsNotHeldUpByAHugeOne(t *testing.T) {
	var q Queue
	huge, small := 10*Budget, 3
	q.Start(countdown(&huge))
	q.Start(countdown(&small))
	if huge != 9*Budget || small != 3 || !q.Exhausted() {
		t.Fatalf("after one budget, %d and %d steps are left", huge, small)
	}
	if tick(&q); huge != 8*Budget+3 || small != 0 {
		t.Fatalf("after two, %d and %d are left", huge, small)
	}
	q.Unlimit()
	if tick(&q); huge != 0 || q.Len() != 0 {
		t.Fatalf("with no limit %d steps are left", huge)
	}
}

func TestAwaitWaitsForItsOwnTasksOnly(t *testing.T) {
	var q Queue
	other, own, quick, leftAtEnd := 100*Budget, 2*Budget, false, -1
	q.Start(countdown(&other))
	q.Await(func() {}, func() { quick = true })
	q.Await(func() { q.Start(countdown(&own)) }, func() { leftAtEnd = own })
	for range 10 {
		tick(&q)
	}
	if !quick || leftAtEnd != 0 || other == 0 {
		t.Errorf("with no task done is %t; with one it came %d steps early; the other task has %d left", quick, leftAtEnd, other)
	}
}
