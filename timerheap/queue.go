// Package timerheap is a queue ordered by deadline, in which equal deadlines
// keep their order of arrival. It reads no clock: a deadline is a distance
// from an origin that the caller picks.
package timerheap

import "github.com/google/btree"

// A Key orders a queue: a deadline, or anything else where lowest goes first.
type Key interface{ ~int64 }

const (
	degree = 16
	// spareBuckets absorbs ordinary turnover without pinning a burst's memory.
	spareBuckets = 256
	// Callers with a few different timeouts keep a few buckets in use at once.
	recentBits = 4
)

// Entry is a place in a queue. Embed it in the thing that has the deadline, so
// that queueing allocates nothing. It must not be copied while it is queued.
type Entry[K Key, T any] struct {
	Value T

	prev, next *Entry[K, T]
	bucket     *bucket[K, T]
}

// Queued reports whether the entry is in a queue.
func (e *Entry[K, T]) Queued() bool { return e.bucket != nil }

// Key returns what the entry is queued by, or false if it is not queued.
func (e *Entry[K, T]) Key() (K, bool) {
	if e.bucket == nil {
		return 0, false
	}
	return e.bucket.deadline, true
}

// A bucket chains the entries that share a deadline. A batch stamped with one
// clock reading therefore costs the tree a single insertion.
type bucket[K Key, T any] struct {
	deadline    K
	first, last *Entry[K, T]
}

// An item repeats its bucket's deadline so that comparing follows no pointer.
type item[K Key, T any] struct {
	deadline K
	bucket   *bucket[K, T]
}

// Queue holds entries in deadline order. It is for one goroutine at a time.
type Queue[K Key, T any] struct {
	tree     *btree.BTreeG[item[K, T]]
	earliest *bucket[K, T]
	// recent holds buckets that were used lately, by the hash of their deadlines.
	recent [1 << recentBits]*bucket[K, T]
	spare  []*bucket[K, T]
	len    int
}

// New returns an empty queue.
func New[K Key, T any]() *Queue[K, T] {
	return &Queue[K, T]{tree: btree.NewG(degree, func(a, b item[K, T]) bool { return a.deadline < b.deadline })}
}

// Len returns the number of entries.
func (q *Queue[K, T]) Len() int { return q.len }

// First returns the entry that is due first, or nil.
func (q *Queue[K, T]) First() *Entry[K, T] {
	if q.earliest == nil {
		return nil
	}
	return q.earliest.first
}

// FirstValue returns the Value of the first entry, or zero if the queue is empty.
func (q *Queue[K, T]) FirstValue() (v T) {
	if q.earliest != nil {
		v = q.earliest.first.Value
	}
	return v
}

// PopDue removes and returns the first entry if its deadline is not after now.
func (q *Queue[K, T]) PopDue(now K) *Entry[K, T] {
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
func (q *Queue[K, T]) PostponeFirst(deadline K) K {
	b := q.earliest
	q.tree.DeleteMin()
	for q.tree.Has(item[K, T]{deadline: deadline}) {
		deadline++
	}
	b.deadline = deadline
	q.tree.ReplaceOrInsert(item[K, T]{deadline, b})
	first, _ := q.tree.Min()
	q.earliest = first.bucket
	return deadline
}

// Set queues e behind the other entries with that deadline, moving it if it is
// already queued. e must not be in another queue.
func (q *Queue[K, T]) Set(e *Entry[K, T], deadline K) {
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
func (q *Queue[K, T]) Remove(e *Entry[K, T]) {
	if e.bucket != nil {
		q.unlink(e)
	}
}

func (q *Queue[K, T]) unlink(e *Entry[K, T]) {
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

// recentPlace hashes by multiplication, so that round deadlines spread too.
func (q *Queue[K, T]) recentPlace(deadline K) **bucket[K, T] {
	return &q.recent[uint64(deadline)*0x9e3779b97f4a7c15>>(64-recentBits)]
}

func (q *Queue[K, T]) bucketFor(deadline K) *bucket[K, T] {
	recent := q.recentPlace(deadline)
	if b := *recent; b != nil && b.deadline == deadline && b.first != nil { // an empty one has left the tree
		return b
	}
	b := q.newBucket(deadline)
	// Most deadlines are new: insert first, and undo in the rare other case.
	if old, found := q.tree.ReplaceOrInsert(item[K, T]{deadline, b}); found {
		q.tree.ReplaceOrInsert(old)
		q.spare = append(q.spare, b)
		b = old.bucket
	}
	if q.earliest == nil || deadline < q.earliest.deadline {
		q.earliest = b
	}
	*recent = b
	return b
}

func (q *Queue[K, T]) newBucket(deadline K) *bucket[K, T] {
	n := len(q.spare)
	if n == 0 {
		return &bucket[K, T]{deadline: deadline}
	}
	b := q.spare[n-1]
	q.spare = q.spare[:n-1]
	b.deadline = deadline
	return b
}

func (q *Queue[K, T]) dropBucket(b *bucket[K, T]) {
	if b == q.earliest {
		q.tree.DeleteMin()
		next, _ := q.tree.Min()
		q.earliest = next.bucket
	} else {
		q.tree.Delete(item[K, T]{deadline: b.deadline})
	}
	if len(q.spare) < spareBuckets {
		q.spare = append(q.spare, b)
	}
}
