package list

import (
	"math/rand/v2"
	"slices"
	"testing"
)

type item struct {
	id   int
	node Node[item]
}

func TestListAgreesWithASlice(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var (
		l     List[item]
		items [20]item
		want  []*item
	)
	for step := range 5000 {
		it := &items[rng.IntN(len(items))]
		at := slices.Index(want, it)
		if at >= 0 {
			want = slices.Delete(want, at, at+1)
		}
		switch op := rng.IntN(4); {
		case op == 0:
			l.PushFront(&it.node, it)
			want = slices.Insert(want, 0, it)
		case op == 1:
			it.node.Unlink()
		case op == 2 && at >= 0:
			limit := rng.IntN(5)
			it.node.Advance(limit, func(*item) bool { return true })
			want = slices.Insert(want, max(at-limit, 0), it)
		default:
			l.Push(&it.node, it)
			want = append(want, it)
		}
		var backwards []*item
		for it := l.Last(); it != nil; it = it.node.Prev() {
			backwards = slices.Insert(backwards, 0, it)
		}
		if !slices.Equal(slices.Collect(l.All()), want) || !slices.Equal(backwards, want) || l.Len() != len(want) {
			t.Fatalf("step %d: the list differs from the slice", step)
		}
	}
}

func TestCursorsMeetOnceWhatStays(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 1))
		var (
			r       Roster[item]
			items   [12]item
			removed [12]bool
			cursors [2]Cursor[item]
			met     [2][12]int
		)
		for i := range items {
			items[i].id = i
			r.Push(&items[i].node, &items[i])
		}
		cursors[0].Start(&r)
		cursors[1].Start(&r)
		for r.cursors != nil {
			if c := rng.IntN(3); c == 2 {
				it := &items[rng.IntN(len(items))]
				r.Remove(&it.node)
				r.Push(&it.node, it)
				removed[it.id] = true
			} else if it := cursors[c].Next(); it != nil {
				met[c][it.id]++
			}
		}
		for c := range met {
			for id, times := range met[c] {
				if times > 1 || times == 0 && !removed[id] {
					t.Fatalf("seed %d: cursor %d met item %d %d times", seed, c, id, times)
				}
			}
		}
	}
}

func TestLRUDropsTheLeastRecentlyUsed(t *testing.T) {
	var l LRU[string, int]
	*l.GetOrAdd("a", 2), *l.GetOrAdd("b", 2) = 1, 2
	l.Get("a")
	l.GetOrAdd("c", 2)
	if l.Len() != 2 || l.Get("b") != nil || *l.Get("a") != 1 {
		t.Errorf("after a third key: %d entries, a is %v and b %v", l.Len(), l.Get("a"), l.Get("b"))
	}
}
