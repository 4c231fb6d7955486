package pool

import (
	"container/heap"
	"time"
)

// hurried is a heap of waiters by deadline. Nearly all of them leave it from near the
// bottom, in order of arrival, which costs far less than it would in a btree.
type hurried []hurriedWaiter

// A hurriedWaiter repeats its deadline so that comparing follows no pointer.
type hurriedWaiter struct {
	deadline time.Duration
	*Waiter
}

func (h hurried) Len() int { return len(h) }

func (h hurried) Less(i, j int) bool {
	return h[i].deadline < h[j].deadline || h[i].deadline == h[j].deadline && h[i].arrived < h[j].arrived
}

func (h hurried) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].hurry, h[j].hurry = int32(i+1), int32(j+1)
}

func (h *hurried) Push(waiter any) {
	w := waiter.(*Waiter)
	*h = append(*h, hurriedWaiter{w.Deadline, w})
	w.hurry = int32(len(*h))
}

func (h *hurried) Pop() any {
	last := len(*h) - 1
	w := (*h)[last].Waiter
	(*h)[last], *h, w.hurry = hurriedWaiter{}, (*h)[:last], 0
	return w
}

func (h *hurried) add(w *Waiter) { heap.Push(h, w) }

func (h *hurried) remove(w *Waiter) {
	if w.hurry != 0 {
		heap.Remove(h, int(w.hurry-1))
	}
}
