package victims

import (
	"testing"
	"time"
)

type conn struct {
	usedAt int
	entry  Entry[conn]
}

func TestEachKindIsInOrderOfUse(t *testing.T) {
	var x Index[conn]
	a, b, punched, recalled := &conn{usedAt: 2}, &conn{usedAt: 3}, &conn{}, &conn{usedAt: 1}
	for _, c := range []*conn{b, a, punched, b} {
		x.Add(&c.entry, c, map[bool]Tier{true: Punched}[c == punched])
	}
	if x.OldestDirect() != a || x.OldestPunched() != punched || x.Direct() != 2 || x.Cheapest() != nil {
		t.Error("a second use does not move a connection back")
	}
	x.Add(&recalled.entry, recalled, Plain)
	if recalled.entry.Backdate(func(c *conn) bool { return c.usedAt > recalled.usedAt }); x.OldestDirect() != recalled {
		t.Error("a backdated connection is not first")
	}
}

func TestADearConnectionThatIsNotUsedAgainFallsBehind(t *testing.T) {
	var x Index[conn]
	dear := &conn{}
	x.Rank(&dear.entry, dear, Worth(2, 50*time.Millisecond, false))
	for evictions := range 100 {
		cheap := &conn{}
		if x.Rank(&cheap.entry, cheap, Worth(1, 10*time.Millisecond, false)); x.Cheapest() == dear {
			if evictions != 9 {
				t.Errorf("it outlasted %d that cost a tenth as much", evictions)
			}
			return
		}
		x.Evicting(cheap)
		cheap.entry.Remove()
	}
	t.Error("it is never evicted")
}
