package turns

import (
	"testing"
	"time"
)

func TestWhoHasTheBetterClaim(t *testing.T) {
	const shortest, full = 5, 20
	fewSingle, mostlySingle := Slots{Movable: 10, Single: 1}, Slots{Movable: 10, Single: 6}
	for name, c := range map[string]struct {
		own, rival   Demand
		slots        Slots
		age, blocked time.Duration
		slotlessWait bool
		want         bool
	}{
		"an unwanted slot goes at once":            {own: Demand{1, 0}, rival: Demand{3, 1}, want: true},
		"an only slot stays for a full turn":       {own: Demand{1, 1}, rival: Demand{0, 1}, age: full - 1},
		"an only slot then goes":                   {own: Demand{1, 1}, rival: Demand{0, 1}, age: full, want: true},
		"one of many stays for the shortest turn":  {own: Demand{9, 1}, rival: Demand{0, 1}, slots: fewSingle, age: shortest - 1},
		"one of many then goes":                    {own: Demand{9, 1}, rival: Demand{0, 1}, slots: fewSingle, age: shortest, want: true},
		"small peers take turns in their own half": {own: Demand{4, 1}, rival: Demand{0, 1}, slots: mostlySingle, age: full},
		"unless their queue stands still":          {own: Demand{4, 1}, rival: Demand{0, 1}, slots: mostlySingle, age: full, blocked: full, want: true},
		"twice the waiters per slot is not enough": {own: Demand{5, 4}, rival: Demand{1, 4}, age: full},
		"more than twice is":                       {own: Demand{5, 4}, rival: Demand{1, 5}, age: full, want: true},
		"but not before a full turn":               {own: Demand{5, 4}, rival: Demand{1, 5}, age: full - 1},
		"nor if the two would just change places":  {own: Demand{3, 1}, rival: Demand{2, 99}, age: full},
		"a crowd gets an only slot that would go":  {own: Demand{1, 1}, rival: Demand{1, 5}, slots: mostlySingle, age: full, slotlessWait: true, want: true},
		"but not one that would stay":              {own: Demand{1, 1}, rival: Demand{1, 5}, slots: mostlySingle, age: full},
		"nor while small peers have under half":    {own: Demand{1, 1}, rival: Demand{1, 5}, slots: fewSingle, age: full, slotlessWait: true},
	} {
		turn := Turn{Demand: c.own, Slots: c.slots, Age: c.age, Shortest: shortest, Full: full, Blocked: c.blocked}
		if got := turn.YieldsTo(c.rival, c.slotlessWait); got != c.want || got && !turn.MayYield() {
			t.Errorf("%s: yields is %t, and MayYield %t", name, got, turn.MayYield())
		}
	}
}

func TestSlotsCountThoseThatAreAPeersOnlyOne(t *testing.T) {
	var s Slots
	for _, change := range [][2]int{{0, 1}, {0, 1}, {1, 3}, {0, 2}, {2, 1}} {
		s.Change(change[0], change[1])
	}
	if want := (Slots{Movable: 5, Single: 2}); s != want {
		t.Errorf("got %+v, want %+v", s, want)
	}
}
