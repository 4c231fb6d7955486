package queue

import (
	"testing"
	"time"
)

type peer struct {
	name  string
	place Place[peer]
}

func add(q *Queue[peer], name string, line Line, waiters int, startBy time.Duration) *peer {
	p := &peer{name: name}
	p.place.Since = time.Duration(q.Len())
	if q.Put(&p.place, p, line, waiters > 0); line < Displaced {
		q.Rank(&p.place, waiters, 0, startBy, true)
	}
	return p
}

func drain(q *Queue[peer], next func() *peer) (order string) {
	for p := next(); p != nil; p = next() {
		order += p.name
		q.Remove(&p.place)
	}
	return order
}

func TestEachOrder(t *testing.T) {
	for _, c := range []struct {
		order   Order
		retries bool
		want    string
	}{{ByDensity, true, "becd"}, {BySeniority, false, "dceb"}, {BySeniority, true, "daceb"}} {
		q := New[peer]()
		add(&q, "a", Displaced, 9, 0)
		add(&q, "b", Slotted, 9, 9*time.Second)
		add(&q, "c", Slotless, 1, 2*time.Second)
		add(&q, "d", Urgent, 1, 3*time.Second)
		add(&q, "e", Slotless, 1, time.Second)
		add(&q, "f", Late, 9, 0)
		if got := drain(&q, func() *peer { return q.Head(c.order, c.retries) }); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestTheOrdersTakeTurns(t *testing.T) {
	q := New[peer]()
	for i, name := range []string{"a", "b", "c", "d"} {
		add(&q, name, Slotless, 1<<i, 0)
	}
	got := drain(&q, func() *peer {
		defer q.EndTurn()
		return q.Head(q.Orders()[0], false)
	})
	if got != "dacb" {
		t.Errorf("got %s", got)
	}
}

func TestLatePeersGoNewestFirstAndUnwantedOnesLast(t *testing.T) {
	q := New[peer]()
	add(&q, "a", Late, 1, 0)
	add(&q, "b", Late, 0, 0)
	add(&q, "c", Late, 1, 0)
	if got := drain(&q, q.Senior); got != "cab" {
		t.Errorf("got %s", got)
	}
}
