package pool

import (
	"fmt"
	"testing"
	"time"

	"github.com/berth/berth/pool/internal/clock"
	"github.com/berth/berth/pool/internal/queue"
	"github.com/berth/berth/pool/internal/tasks"
)

// heldFor100ms returns a lease on the only slot, in a pool that has learnt that
// leases take 100 ms.
func heldFor100ms(t *testing.T) (*scene, *call) {
	s := newScene(t, slots(1))
	first := s.lease("a")
	s.run(100 * ms)
	first.release()
	return s, s.lease("a")
}

func TestWaitersGoInOrderOfArrivalWhileAllHaveTime(t *testing.T) {
	s, held := heldFor100ms(t)
	for _, w := range []*call{s.askWithin("a", 9*sec), s.askWithin("a", sec), s.ask("a"), s.askWithin("a", 600*ms)} {
		s.run(100 * ms)
		held.release()
		equal(s, "still waiting", w.waiter.Waiting(), false)
		held = w.granted()
	}
}

func TestHurriedWaiterGoesAheadAtItsLastChance(t *testing.T) {
	s, held := heldFor100ms(t)
	patient := s.askMany("a", 9)
	hurried, another := s.askWithin("a", 450*ms), s.askWithin("a", 540*ms)
	// Even then only every other lease goes by deadline.
	for _, w := range []*call{patient[0], hurried, patient[1], another, patient[2]} {
		s.run(100 * ms)
		held.release()
		equal(s, "still waiting", w.waiter.Waiting(), false)
		held = w.granted()
	}
}

func TestWaiterThatCannotFinishIsPassedOverAndFailsOnlyAtItsDeadline(t *testing.T) {
	s, held := heldFor100ms(t)
	s.start()
	doomed, next := s.askWithin("a", 150*ms), s.askWithin("a", sec)
	s.run(100 * ms)
	held.release()
	next.granted()
	equal(s, "overloaded", doomed.failsWith(ErrTimeout).Overloaded, true)
	s.expect("grant fail", "100ms grant a#1", "150ms fail a in slot: timed out")
}

func TestUrgentWaiterGoesAheadEarlyOnceAnotherWasPassedOver(t *testing.T) {
	s, held := heldFor100ms(t)
	s.askWithin("a", 150*ms)
	patient, urgent := s.ask("a"), s.askWithin("a", 900*ms)
	s.run(100 * ms)
	held.release()
	equal(s, "the urgent one still waits", urgent.waiter.Waiting(), false)
	urgent.granted().release()
	patient.granted()
}

func TestLateWaitersWithAlmostEqualDeadlinesKeepTheirOrder(t *testing.T) {
	for gap, firstIsServed := range map[time.Duration]bool{ms: true, 30 * ms: false} {
		s, held := heldFor100ms(t)
		first, second := s.askWithin("a", 150*ms), s.askWithin("a", 150*ms+gap)
		s.run(100 * ms)
		held.release()
		equal(s, "the first is served", !first.waiter.Waiting(), firstIsServed)
		equal(s, "the second is served", !second.waiter.Waiting(), !firstIsServed)
	}
}

func TestPassedOverWaiterIsServedIfRoomComesFree(t *testing.T) {
	for _, peer := range []string{"a", "b"} {
		s, held := heldFor100ms(t)
		doomed := s.askWithin(peer, 150*ms)
		s.run(100 * ms)
		held.release()
		doomed.granted()
	}
}

func TestTimeoutNamesThePeerThatHoldsTheSlots(t *testing.T) {
	s := newScene(t, slots(3))
	s.lease("hog")
	s.lease("hog")
	s.lease("a")
	equal(s, "hog", s.askWithin("b", sec).failsWith(ErrTimeout).Hog, "hog")
	equal(s, "its own error", s.askWithin("hog", sec).failsWith(ErrTimeout).Hog, "")
}

func TestMassFailureLetsDeadlinesThrough(t *testing.T) {
	s := newScene(t, slots(1))
	s.lease("a")
	crowd := s.askMany("a", 5*tasks.Budget)
	due := s.askWithin("b", 2)
	s.Clear("a", true, false)
	s.settle()
	due.failsWith(ErrTimeout)
	equal(s, "the crowd's last still waits", crowd[len(crowd)-1].waiter.Waiting(), true)
	s.Resume("a")
	s.run(1)
	later := s.ask("a")
	for _, c := range crowd {
		c.failsWith(ErrPaused)
	}
	s.run(sec)
	equal(s, "a checkout after Resume still waits", later.waiter.Waiting(), true)
}

func TestCrowdsThatTimeOutTogetherDelayNoOtherDeadline(t *testing.T) {
	s := newScene(t, slots(1))
	s.lease("a")
	var crowds []*call
	for i := range 8 * clock.MaxExpiries {
		crowds = append(crowds, s.askWithin("a", time.Duration(1+i%2)*sec))
	}
	due := s.askWithin("b", 3*sec)
	s.SetTime(s.clock.Now + 3*sec)
	s.settle()
	equal(s, "the later one still waits", due.waiter.Waiting(), false)
	between(s, "waiters left for later steps", s.waiters, 6*clock.MaxExpiries, 7*clock.MaxExpiries)
	s.run(ms)
	equal(s, "waiters a moment later", s.waiters, 0)
	crowds[len(crowds)-1].failsWith(ErrTimeout)
}

func TestWaitersInACrowdTimeOutExactly(t *testing.T) {
	s := newScene(t, slots(1))
	s.lease("a")
	budget := func(i int) time.Duration { return 5*ms + time.Duration(i*37%100)*31*time.Microsecond }
	var crowd []*call
	for i := range 4 * manyWaiters {
		crowd = append(crowd, s.askWithin("a", budget(i)))
	}
	s.run(sec)
	for i, c := range crowd {
		equal(s, "its wait", c.failsWith(ErrTimeout).Waited, budget(i))
	}
}

func TestQueueOfPeersThatAllRanOutOfTimeIsClearedInSteps(t *testing.T) {
	s, held := heldFor100ms(t)
	for i := range 5 * tasks.Budget {
		s.askWithin(fmt.Sprint(i), 200*ms)
	}
	timely := s.askWithin("b", sec)
	s.run(100 * ms)
	held.release()
	between(s, "peers found late in one step", s.classes.fallback.dials.main().Count(queue.Late), 1, tasks.Budget+1)
	timely.granted()
	between(s, "its wait", s.clock.Now-timely.waiter.arrived(), 110*ms, 111*ms)
}

// A node of the btree for each of a million waiters would cost more than all else that they do.
func TestWaitersInACrowdShareTheirFirstTimer(t *testing.T) {
	s := newScene(t, slots(1))
	s.lease("a")
	s.askMany("a", manyWaiters)
	first, second := s.askWithin("a", sec+100), s.askWithin("a", sec+200)
	at, _ := first.waiter.timer.Key()
	other, _ := second.waiter.timer.Key()
	equal(s, "the second one's timer", other, at)
}

func TestCrowdWithOneDeadlineDelaysNoEarlierOneInItsMillisecond(t *testing.T) {
	s := newScene(t, slots(1))
	s.lease("a")
	for range 4 * clock.MaxExpiries {
		s.askWithin("a", sec+900)
	}
	earlier := s.askWithin("b", sec+100)
	s.SetTime(s.clock.Now + sec + 100)
	s.settle()
	equal(s, "the earlier one still waits", earlier.waiter.Waiting(), false)
}
