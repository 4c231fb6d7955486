// Package tasks slices work that has no bound of its own, such as failing a million
// waiters, so that it holds up no deadline.
package tasks

import "github.com/berth/berth/pool/internal/list"

// Budget is how many steps may be taken between two readings of the clock. A step
// takes about a microsecond.
const Budget = 1024

// Queue holds unfinished tasks, which take turns. Its zero value is empty.
type Queue struct {
	spent     int
	unlimited bool
	pending   list.List[task]
}

type task struct {
	step func() (done bool)
	node list.Node[task]
}

// Refill gives a new budget.
func (q *Queue) Refill() { q.spent = 0 }

// Spend counts a step that the caller has taken by itself.
func (q *Queue) Spend() { q.spent++ }

// Exhausted reports whether further steps must wait for Refill.
func (q *Queue) Exhausted() bool { return q.spent >= Budget && !q.unlimited }

// Len returns the number of unfinished tasks.
func (q *Queue) Len() int { return q.pending.Len() }

// Start calls step until it is done: now as far as the budget allows, and then in Run.
func (q *Queue) Start(step func() (done bool)) {
	for !q.Exhausted() {
		if q.spent++; step() {
			return
		}
	}
	q.Add(step)
}

// Add is Start, but takes no step now.
func (q *Queue) Add(step func() (done bool)) {
	t := &task{step: step}
	q.pending.Push(&t.node, t)
}

// Each visits the members of r, one in each step of a task that it starts.
func Each[T any](q *Queue, r *list.Roster[T], visit func(*T)) {
	var cursor list.Cursor[T]
	cursor.Start(r)
	q.Start(func() bool {
		member := cursor.Next()
		if member != nil {
			visit(member)
		}
		return member == nil
	})
}

// Await calls start, and then done once the tasks that start began have finished.
func (q *Queue) Await(start, done func()) {
	before := q.pending.Last()
	start()
	var begun []*task
	for t := q.pending.Last(); t != before; t = t.node.Prev() {
		begun = append(begun, t)
	}
	if len(begun) == 0 {
		done()
		return
	}
	q.Add(func() bool {
		switch {
		case len(begun) == 0:
			done()
			return true
		case !begun[0].node.Listed():
			begun = begun[1:]
		}
		return false
	})
}

// Run takes one step of a task. It reports false if there is none, or no budget.
func (q *Queue) Run() bool {
	t := q.pending.First()
	if t == nil || q.Exhausted() {
		return false
	}
	if q.spent++; t.step() {
		t.node.Unlink()
	} else {
		q.pending.Push(&t.node, t)
	}
	return true
}

// Unlimit lifts the budget for good, once there is no deadline left to keep.
func (q *Queue) Unlimit() { q.unlimited = true }
