package timerheap_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/timerheap"
)

func TestAgreesWithSortedSlice(t *testing.T) {
	type row struct {
		id       int
		deadline time.Duration
	}
	byDeadline := func(a, b row) int { return int(a.deadline - b.deadline) }
	for _, spread := range []int{3, 50, 100_000} {
		rng := rand.New(rand.NewPCG(1, uint64(spread)))
		q := timerheap.New[time.Duration, int]()
		entries := make([]timerheap.Entry[time.Duration, int], 600)
		var want []row
		for step := range 30_000 {
			id, at := rng.IntN(len(entries)), time.Duration(rng.IntN(spread))
			e, isID := &entries[id], func(r row) bool { return r.id == id }
			e.Value = id
			switch rng.IntN(7) {
			case 0:
				q.Remove(e)
				want = slices.DeleteFunc(want, isID)
			case 1:
				got, due := q.PopDue(at), len(want) > 0 && want[0].deadline <= at
				if (got != nil) != due || due && got.Value != want[0].id {
					t.Fatalf("step %d: PopDue(%d) = %v, due %v", step, at, got, due)
				}
				if due {
					want = want[1:]
				}
			case 2:
				if len(want) == 0 {
					continue
				}
				from, to := want[0].deadline, at
				for slices.ContainsFunc(want, func(r row) bool { return r.deadline == to && to != from }) {
					to++
				}
				if got := q.PostponeFirst(at); got != to {
					t.Fatalf("step %d: PostponeFirst(%d) = %d, want %d", step, at, got, to)
				}
				for i := 0; i < len(want) && want[i].deadline == from; i++ {
					want[i].deadline = to
				}
				slices.SortStableFunc(want, byDeadline)
			default:
				q.Set(e, at)
				want = append(slices.DeleteFunc(want, isID), row{id, at})
				slices.SortStableFunc(want, byDeadline)
			}
			if q.Len() != len(want) {
				t.Fatalf("step %d: Len = %d, want %d", step, q.Len(), len(want))
			}
			if _, queued := e.Key(); queued != slices.ContainsFunc(want, isID) {
				t.Fatalf("step %d: entry %d queued = %v", step, id, queued)
			}
			if first := q.First(); first != nil {
				if deadline, _ := first.Key(); (row{first.Value, deadline}) != want[0] {
					t.Fatalf("step %d: first is %d at %d, want %v", step, first.Value, deadline, want[0])
				}
			}
		}
	}
}

func Example() {
	q := timerheap.New[time.Duration, string]()
	q.Set(&timerheap.Entry[time.Duration, string]{Value: "patient"}, 10*time.Second)
	q.Set(&timerheap.Entry[time.Duration, string]{Value: "hurried"}, 50*time.Millisecond)

	for e := q.PopDue(time.Second); e != nil; e = q.PopDue(time.Second) {
		fmt.Println(e.Value)
	}
	// Output: hurried
}
