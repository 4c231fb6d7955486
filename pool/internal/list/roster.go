package list

// A Roster is a list that can be visited a step at a time while it changes. Take
// nodes out of it with Remove, not Unlink.
type Roster[T any] struct {
	List[T]
	cursors *Cursor[T]
}

// Remove takes n out of r, and moves the cursors that rest on it.
func (r *Roster[T]) Remove(n *Node[T]) {
	for c := r.cursors; c != nil; c = c.sibling {
		c.skip(n)
	}
	n.Unlink()
}

// A Cursor meets each node that stays in a roster from Start on, once. It does not
// meet those that join later.
type Cursor[T any] struct {
	roster     *Roster[T]
	next, last *Node[T]
	sibling    *Cursor[T]
}

// Start puts c at the front of r.
func (c *Cursor[T]) Start(r *Roster[T]) {
	c.Stop()
	*c = Cursor[T]{r, r.head, r.tail, r.cursors}
	r.cursors = c
}

// Next returns the next owner. At the end it stops c and returns nil.
func (c *Cursor[T]) Next() *T {
	n := c.next
	if n == nil {
		c.Stop()
	} else {
		c.skip(n)
	}
	return n.value()
}

// Stop makes the roster forget c.
func (c *Cursor[T]) Stop() {
	if c.roster == nil {
		return
	}
	link := &c.roster.cursors
	for *link != c {
		link = &(*link).sibling
	}
	*link, *c = c.sibling, Cursor[T]{}
}

func (c *Cursor[T]) skip(n *Node[T]) {
	switch {
	case n == c.next && n == c.last:
		c.next, c.last = nil, nil
	case n == c.next:
		c.next = n.next
	case n == c.last:
		c.last = n.prev
	}
}
