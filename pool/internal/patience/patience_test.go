package patience

import (
	"testing"
	"time"
)

const ms = time.Millisecond

func learnt(ages ...time.Duration) *Learner {
	l := new(Learner)
	for range manyCuts {
		l.Cut(0, ages[0], ages[0])
	}
	for range 16 {
		for _, age := range ages {
			l.Left(0, age)
		}
	}
	return l
}

func TestAWaiterIsDueWhenThoseWhoStayedAsLongHaveLeft(t *testing.T) {
	l := learnt(5*ms, 5*ms, 5*ms, 600*ms)
	for _, c := range []struct{ now, deadline, due, review time.Duration }{
		{0, time.Hour, 5 * ms, 6250 * time.Microsecond},
		{7 * ms, time.Hour, 600 * ms, 750 * ms},
		{7 * ms, 700 * ms, 700 * ms, 700 * ms},
		{750 * ms, time.Hour, time.Hour, time.Hour},
	} {
		if due, review := l.Due(c.now, 0, c.deadline); due != c.due || review != c.review {
			t.Errorf("%+v: got %v and %v", c, due, review)
		}
	}
}

func TestNothingIsLearntWhileLeasesThatWaitedAsLongFinish(t *testing.T) {
	for finishedAfter, want := range map[time.Duration]bool{300 * ms: false, ms: true} {
		var l Learner
		for range 100 {
			l.Left(0, 600*ms)
			l.Cut(0, 600*ms, 500*ms)
			l.Finished(finishedAfter)
		}
		if l.Knows(0) != want {
			t.Errorf("with leases that finish after waiting %v, it knows %t", finishedAfter, !want)
		}
	}
}

func TestWhatWasLearntIsForgotten(t *testing.T) {
	for age, memory := range map[time.Duration]time.Duration{100 * ms: time.Second, 3 * time.Second: 6 * time.Second} {
		if l := learnt(age); !l.Knows(memory-1) || l.Knows(memory) {
			t.Errorf("callers who left after %v are remembered until %v", age, l.forgetAt)
		}
	}
}
