package share

import "testing"

type class struct{ account Account[class] }

// ledgerOf opens a class for each pair of what it holds and its reserve.
func ledgerOf(total int, holdings ...[2]int) (*Ledger[class], []*class) {
	l := NewLedger[class]()
	l.Total = total
	var classes []*class
	for _, h := range holdings {
		k := new(class)
		l.Open(&k.account, h[1])
		l.Add(&k.account, h[0])
		classes = append(classes, k)
	}
	return &l, classes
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
		l, classes := ledgerOf(c.total, c.holdings...)
		if got := l.Limit(&classes[0].account); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestAClassLeavesOneMoreWhileAPoorerOneIsHeldBack(t *testing.T) {
	l, classes := ledgerOf(7, [2]int{3, 0}, [2]int{2, 0}, [2]int{1, 0})
	rich, poor := &classes[0].account, &classes[1].account
	l.HeldBack(poor)
	if l.Park(rich, classes[0]); l.Limit(rich) != 3 || l.Limit(poor) != 3 || l.Ready() != nil {
		t.Errorf("the limits are %d and %d", l.Limit(rich), l.Limit(poor))
	}
	for range 7 {
		l.Add(poor, -1)
		l.Add(poor, 1)
	}
	if l.Ready() != classes[0] {
		t.Error("it still waits when the other no longer does")
	}
}

func TestAParkedClassIsReadyOnceOthersHoldLess(t *testing.T) {
	for _, holdings := range [][][2]int{{{45, 0}, {50, 0}}, {{0, 0}, {60, 0}, {0, 40}}} {
		l, classes := ledgerOf(100, holdings...)
		parked, other := classes[0], classes[1]
		if l.Park(&parked.account, parked); !l.Full(&parked.account) || l.Ready() != nil {
			t.Errorf("%v: it has room at once", holdings)
		}
		if l.Add(&other.account, -1); l.Ready() != parked {
			t.Errorf("%v: it is not ready", holdings)
		}
	}
}

// crowdOf has 200 slots, and a second peer has asked.
func crowdOf() *Crowd {
	c := new(Crowd)
	c.Resize(200)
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
			h.Returned()
		}
		c.Add(h, 1, 0)
	}
	return None, h.Busy()
}

func TestCrowd(t *testing.T) {
	alone := new(Crowd)
	alone.Resize(200)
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
		holders[i].Returned()
		c.Add(&holders[i], 0, 1)
	}
	if young || !c.Binding(Stuck, 180, 200) || c.Covers(Stuck, new(Holder)) {
		t.Error("young leases bind, long ones do not, or a peer with no slot is held back")
	}
}
