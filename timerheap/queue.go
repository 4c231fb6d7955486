// Package timerheap is a queue ordered by deadline, in which equal deadlines
// keep their order of arrival. It reads no clock: a deadline is a distance
// from an origin that the caller picks.
package timerheap

import (
	"time"

	"github.com/google/btree"
)

const (
	degree = 16
	// spareBuckets absorbs ordinary turnover without pinning a burst's memory.
	spareBuckets = 256
)

// Entry is a place in a queue. Embed it in the thing that has the deadline, so
// that queueing allocates nothing. It must not be copied while it is queued.
type Entry[T any] struct {
	Value T

	prev, next *Entry[T]
	bucket     *bucket[T]
}

// Deadline returns the entry's deadline, or false if it is not queued.
func (e *Entry[T]) Deadline() (time.Duration, bool) {
	if e.bucket == nil {
		return 0, false
	}
	return e.bucket.deadline, true
}

// A bucket chains the entries that share a deadline. A batch stamped with one
// clock reading therefore costs the tree a single insertion.
type bucket[T any] struct {
	deadline    time.Duration
	first, last *Entry[T]
}

// An item repeats its bucket's deadline so that comparing follows no pointer.
type item[T any] struct {
	deadline time.Duration
	bucket   *bucket[T]
}

// Queue holds entries in deadline order. It is for one goroutine at a time.
type Queue[T any] struct {
	tree     *btree.BTreeG[item[T]]
	earliest *bucket[T]
	recent   *bucket[T]
	spare    []*bucket[T]
	len      int
}

// New returns an empty queue.
func New[T any]() *Queue[T] {
	return &Queue[T]{tree: btree.NewG(degree, func(a, b item[T]) bool { return a.deadline < b.deadline })}
}

// Len returns the number of entries.
func (q *Queue[T]) Len() int { return q.len }

// First returns the entry that is due first, or nil.
func (q *Queue[T]) First() *Entry[T] {
	if q.earliest == nil {
		return nil
	}
	return q.earliest.first
}

// PopDue removes and returns the first entry if its deadline is not after now.
func (q *Queue[T]) PopDue(now time.Duration) *Entry[T] {
	if q.earliest == nil || q.earliest.deadline > now {
		return nil
	}
	e := q.earliest.first
	q.unlink(e)
	return e
}

// PostponeFirst moves all the entries that are due first to the given deadline, or to
// the next that no entry has, and returns that. It takes no longer for many than for
// one. The queue must not be empty.
func (q *Queue[T]) PostponeFirst(deadline time.Duration) time.Duration {
	b := q.earliest
	q.tree.DeleteMin()
	for q.tree.Has(item[T]{deadline: deadline}) {
		deadline++
	}
	b.deadline = deadline
	q.tree.ReplaceOrInsert(item[T]{deadline, b})
	first, _ := q.tree.Min()
	q.earliest = first.bucket
	return deadline
}

// Set queues e behind the other entries with that deadline, moving it if it is
// already queued. e must not be in another queue.
func (q *Queue[T]) Set(e *Entry[T], deadline time.Duration) {
	q.Remove(e)
	b := q.bucketFor(deadline)
	e.bucket, e.prev = b, b.last
	if b.last == nil {
		b.first = e
	} else {
		b.last.next = e
	}
	b.last = e
	q.len++
}

// Remove takes e out of the queue. It does nothing if e is not queued.
func (q *Queue[T]) Remove(e *Entry[T]) {
	if e.bucket != nil {
		q.unlink(e)
	}
}

func (q *Queue[T]) unlink(e *Entry[T]) {
	b := e.bucket
	if e.prev == nil {
		b.first = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		b.last = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.prev, e.next, e.bucket = nil, nil, nil
	q.len--
	if b.first == nil {
		q.dropBucket(b)
	}
}

func (q *Queue[T]) bucketFor(deadline time.Duration) *bucket[T] {
	if q.recent != nil && q.recent.deadline == deadline {
		return q.recent
	}
	b := q.newBucket(deadline)
	// Most deadlines are new: insert first, and undo in the rare other case.
	if old, found := q.tree.ReplaceOrInsert(item[T]{deadline, b}); found {
		q.tree.ReplaceOrInsert(old)
		q.spare = append(q.spare, b)
		b = old.bucket
	}
	if q.earliest == nil || deadline < q.earliest.deadline {
		q.earliest = b
	}
	q.recent = b
	return b
}

func (q *Queue[T]) newBucket(deadline time.Duration) *bucket[T] {
	n := len(q.spare)
	if n == 0 {
		return &bucket[T]{deadline: deadline}
	}
	b := q.spare[n-1]
	q.spare = q.spare[:n-1]
	b.deadline = deadline
	return b
}

func (q *Queue[T]) dropBucket(b *bucket[T]) {
	if b == q.earliest {
		q.tree.DeleteMin()
		next, _ := q.tree.Min()
		q.earliest = next.bucket
	} else {
		q.tree.Delete(item[T]{deadline: b.deadline})
	}
	if b == q.recent {
		q.recent = nil
	}
	if len(q.spare) < spareBuckets {
		q.spare = append(q.spare, b)
	}
}
