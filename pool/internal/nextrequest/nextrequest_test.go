package nextrequest

import (
	"testing"
	"time"
)

func after(w *Waits, requests int) *Client {
	c := new(Client)
	for range requests {
		c.Resume()
		w.Park(c)
	}
	return c
}

func expect(t *testing.T, what string, got, want time.Duration) {
	t.Helper()
	if got != want {
		t.Errorf("%s: waits %v, want %v", what, got, want)
	}
}

func TestTheWaitFollowsWhatClientsDo(t *testing.T) {
	w := new(Waits)
	once, twice := after(w, 1), after(w, 2)
	expect(t, "before any request", w.For(after(w, 0), 0, 0), 0)
	expect(t, "with nothing learnt", w.For(once, 0, 0), longest)
	for range 20 {
		w.Wasted(once, 0)
	}
	expect(t, "in a flood of single requests", w.For(once, 0, 0), shortest)
	expect(t, "a busy client in that flood", w.For(twice, 0, 0), longest)
	expect(t, "after the flood", w.For(once, 0, memory), longest)
	after(w, 2)
	expect(t, "once a client has come back", w.For(once, 0, 0), 2*shortest)
	expect(t, "a distant client", w.For(once, 100*time.Millisecond, 0), 2*shortest+200*time.Millisecond)
}
