package share

import "testing"

// ledgerOf opens an account for each pair of what it holds and its reserve.
func ledgerOf(total int, holdings ...[2]int) (*Ledger, []Account) {
	l, accounts := &Ledger{Total: total}, make([]Account, len(holdings))
	for i, h := range holdings {
		l.Open(&accounts[i], h[1])
		l.Add(&accounts[i], h[0], Jam{})
	}
	return l, accounts
}

func TestLimit(t *testing.T) {
	for name, c := range map[string]struct {
		total    int
		holdings [][2]int
		want     int
	}{
		"alone":                        {200, [][2]int{{0, 0}}, 200},
		"beside two that hold nothing": {202, [][2]int{{9, 0}, {}, {}}, 180},
		"beside a busy one":            {200, [][2]int{{0, 0}, {100, 0}}, 90},
		"beside a reserve":             {200, [][2]int{{0, 0}, {3, 100}}, 90},
		"its own reserve is whole":     {100, [][2]int{{0, 20}, {80, 0}}, 20},
		"it may always have one":       {10, [][2]int{{0, 0}, {10, 0}}, 1},
		"but not one that is reserved": {10, [][2]int{{0, 0}, {6, 0}, {0, 4}}, 0},
		"unless all are":               {10, [][2]int{{0, 0}, {0, 10}}, 1},
		"beside a thousand":            {108, make([][2]int, 1001), 90},
	} {
		l, accounts := ledgerOf(c.total, c.holdings...)
		if got := l.Limit(&accounts[0]); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestAClassMakesWayForAPoorerOneThatWasHeldBack(t *testing.T) {
	l, accounts := ledgerOf(200, [2]int{150, 0}, [2]int{40, 0})
	rich, poor := &accounts[0], &accounts[1]
	expect := func(when string, want int) {
		t.Helper()
		if got := l.Limit(rich); got != want {
			t.Errorf("%s: the limit is %d, want %d", when, got, want)
		}
	}
	expect("at first", 144)
	l.HeldBack(poor)
	expect("once the other is held back", 143)
	l.Add(poor, -30, Jam{})
	l.HeldBack(poor)
	expect("while its work dips", 171-1-25)
	l.Forget()
	expect("afterwards", 171)
}

func TestStuckSlotsCostTheirNeighboursNoTenth(t *testing.T) {
	l, accounts := ledgerOf(200, [2]int{}, [2]int{30, 0})
	jammed, other := &accounts[0], &accounts[1]
	l.Add(jammed, 150, Jam{Stuck: 150, Crowded: true})
	if own, others := l.Limit(jammed), l.Limit(other); own != 168 || others != 45 {
		t.Errorf("the limits are %d and %d", own, others)
	}
	l.Add(other, -30, Jam{})
	if own := l.Limit(jammed); own != 180 {
		t.Errorf("alone it may have %d", own)
	}
}

func TestStuckPeersOfAllClassesShareOneLimit(t *testing.T) {
	for crowded, want := range map[bool][]int{true: {156, 9, 7, 5}, false: {178, 4, 4, 3}} {
		l, accounts := ledgerOf(200, make([][2]int, len(want))...)
		for i := range accounts {
			a := &accounts[i]
			for !l.Jammed(a) && !l.Full(a) {
				l.Add(a, 1, Jam{a.Busy() + 1, crowded})
			}
			if a.Busy() != want[i] {
				t.Errorf("crowded %t: class %d has %d stuck slots, want %d", crowded, i, a.Busy(), want[i])
			}
		}
	}
}

// crowdOf has 200 slots, and a second peer has asked.
func crowdOf() *Crowd {
	c := new(Crowd)
	c.Resize(200, 200)
	c.Asked("a")
	c.Asked("b")
	return c
}

// takeAll has h take slots until a rule holds it back, beside others that are busy.
func takeAll(c *Crowd, h *Holder, others int, comesBack bool) (Rule, int) {
	for others+h.Busy() < 200 {
		for _, r := range []Rule{Stuck, Big} {
			if c.Covers(r, h) && c.Binding(r, others+h.Busy(), 200) {
				return r, h.Busy()
			}
		}
		if h.Took(); comesBack {
			h.Returned(false)
		}
		c.Add(h, 1, 0)
	}
	return None, h.Busy()
}

func TestCrowd(t *testing.T) {
	alone := new(Crowd)
	alone.Resize(200, 200)
	alone.Asked("a")
	for name, c := range map[string]struct {
		crowd     *Crowd
		others    int
		comesBack bool
		rule      Rule
		held      int
	}{
		"a lone peer":                  {alone, 0, false, None, 200},
		"a healthy peer":               {crowdOf(), 0, true, Big, 190},
		"a hung one":                   {crowdOf(), 0, false, Stuck, 175},
		"streams among healthy others": {crowdOf(), 150, false, None, 50},
	} {
		if rule, held := takeAll(c.crowd, new(Holder), c.others, c.comesBack); rule != c.rule || held != c.held {
			t.Errorf("%s: rule %d holds it at %d", name, rule, held)
		}
	}
}

func TestAnOnlySlotCountsOnceItsLeaseIsLong(t *testing.T) {
	c, holders := crowdOf(), make([]Holder, 180)
	for i := range holders {
		c.Add(&holders[i], 1, 0)
	}
	young := c.Binding(Stuck, 180, 200)
	for i := range holders {
		holders[i].Returned(false)
		c.Add(&holders[i], 0, 1)
	}
	if young || !c.Binding(Stuck, 180, 200) || c.Covers(Stuck, new(Holder)) {
		t.Error("young leases bind, long ones do not, or a peer with no slot is held back")
	}
}
