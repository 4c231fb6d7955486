package lineup

import (
	"container/heap"
	"time"
)

// hurried is a heap of waiters by time due. Nearly all of them leave it from near the
// bottom, in order of arrival, which costs far less than it would in a btree.
type hurried[W any] []hurriedWaiter[W]

// A hurriedWaiter repeats its time due so that comparing follows no pointer.
type hurriedWaiter[W any] struct {
	due   time.Duration
	place *Place[W]
}

func (h hurried[W]) Len() int { return len(h) }

func (h hurried[W]) Less(i, j int) bool {
	return h[i].due < h[j].due || h[i].due == h[j].due && h[i].place.Arrived < h[j].place.Arrived
}

func (h hurried[W]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place.heapIndex, h[j].place.heapIndex = int32(i+1), int32(j+1)
}

func (h *hurried[W]) Push(place any) {
	p := place.(*Place[W])
	*h = append(*h, hurriedWaiter[W]{p.Due, p})
	p.heapIndex = int32(len(*h))
}

func (h *hurried[W]) Pop() any {
	last := len(*h) - 1
	p := (*h)[last].place
	(*h)[last], *h, p.heapIndex = hurriedWaiter[W]{}, (*h)[:last], 0
	return p
}

func (h *hurried[W]) add(p *Place[W]) { heap.Push(h, p) }

func (h *hurried[W]) remove(p *Place[W]) {
	if p.heapIndex != 0 {
		heap.Remove(h, int(p.heapIndex-1))
	}
}
