package pool

import "iter"

// A node is a place in a list. It is embedded in its owner, so that moving
// between lists allocates nothing.
type node[T any] struct {
	prev, next *node[T]
	list       *list[T]
	owner      *T
}

type list[T any] struct {
	head, tail *node[T]
	len        int
}

func (l *list[T]) first() *T { return l.head.value() }
func (l *list[T]) last() *T  { return l.tail.value() }

func (n *node[T]) value() *T {
	if n == nil {
		return nil
	}
	return n.owner
}

// push moves n, which belongs to owner, from wherever it is to the back of l.
func (l *list[T]) push(n *node[T], owner *T) {
	n.unlink()
	n.list, n.owner, n.prev = l, owner, l.tail
	if l.tail == nil {
		l.head = n
	} else {
		l.tail.next = n
	}
	l.tail = n
	l.len++
}

func (l *list[T]) pushFront(n *node[T], owner *T) {
	n.unlink()
	n.list, n.owner, n.next = l, owner, l.head
	if l.head == nil {
		l.tail = n
	} else {
		l.head.prev = n
	}
	l.head = n
	l.len++
}

// moveBefore puts n ahead of other, which is n itself or further forward in the same list.
func (n *node[T]) moveBefore(other *node[T]) {
	if l := other.list; n != other && other.prev == nil {
		l.pushFront(n, n.owner)
	} else if n != other {
		n.unlink()
		n.list, n.prev, n.next = l, other.prev, other
		other.prev.next, other.prev = n, n
		l.len++
	}
}

func (n *node[T]) unlink() {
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

// all yields the owners from the front. Only the current one may be removed.
func (l *list[T]) all() iter.Seq[*T] {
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
