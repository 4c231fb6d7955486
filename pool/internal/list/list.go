// Package list has linked lists whose nodes live inside their owners, so that moving
// between lists allocates nothing. The zero value of each type is empty.
package list

import "iter"

// A Node is its owner's place in at most one list.
type Node[T any] struct {
	prev, next *Node[T]
	list       *List[T]
	owner      *T
}

// List is a doubly linked list.
type List[T any] struct {
	head, tail *Node[T]
	len        int
}

func (l *List[T]) Len() int  { return l.len }
func (l *List[T]) First() *T { return l.head.value() }
func (l *List[T]) Last() *T  { return l.tail.value() }

func (n *Node[T]) Listed() bool       { return n.list != nil }
func (n *Node[T]) In(l *List[T]) bool { return n.list == l }

// Prev returns the owner of the node before n, or nil.
func (n *Node[T]) Prev() *T { return n.prev.value() }

func (n *Node[T]) value() *T {
	if n == nil {
		return nil
	}
	return n.owner
}

// Push moves n, which belongs to owner, from wherever it is to the back of l.
func (l *List[T]) Push(n *Node[T], owner *T) {
	n.Unlink()
	n.list, n.owner, n.prev = l, owner, l.tail
	if l.tail == nil {
		l.head = n
	} else {
		l.tail.next = n
	}
	l.tail = n
	l.len++
}

// PushFront is Push to the front.
func (l *List[T]) PushFront(n *Node[T], owner *T) {
	n.Unlink()
	l.insertAfter(nil, n, owner)
}

// Advance moves n forward past the nodes for which overtakes is true, but at most limit of them.
func (n *Node[T]) Advance(limit int, overtakes func(*T) bool) {
	l, after := n.list, n.prev
	for ; limit > 0 && after != nil && overtakes(after.owner); limit-- {
		after = after.prev
	}
	if after != n.prev {
		n.Unlink()
		l.insertAfter(after, n, n.owner)
	}
}

func (l *List[T]) insertAfter(prev, n *Node[T], owner *T) {
	n.list, n.owner, n.prev = l, owner, prev
	if prev == nil {
		n.next, l.head = l.head, n
	} else {
		n.next, prev.next = prev.next, n
	}
	if n.next == nil {
		l.tail = n
	} else {
		n.next.prev = n
	}
	l.len++
}

// Unlink takes n out of its list, if it is in one.
func (n *Node[T]) Unlink() {
	l := n.list
	if l == nil {
		return
	}
	if n.prev == nil {
		l.head = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.tail = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.prev, n.next, n.list = nil, nil, nil
	l.len--
}

// All yields the owners from the front. Only the current one may be removed meanwhile.
func (l *List[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for n := l.head; n != nil; {
			next := n.next
			if !yield(n.owner) {
				return
			}
			n = next
		}
	}
}
