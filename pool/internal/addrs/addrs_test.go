package addrs

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"
)

var endpoints = []Endpoint{
	{Host: "db", IP: netip.MustParseAddr("2001:db8::1")},
	{Host: "db", IP: netip.MustParseAddr("192.0.2.1")},
	{Host: "db", IP: netip.MustParseAddr("2001:db8::2")},
}

func addr(i int) Addr { return Addr{"db", endpoints[i]} }

func TestOrder(t *testing.T) {
	var s Standings
	expect := func(what string, now time.Duration, ruledOut []Addr, want ...uint8) {
		t.Helper()
		if got := s.Order("db", endpoints, ruledOut, now); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", what, got, want)
		}
	}
	expect("at first", 0, nil, 0, 1, 2)
	s.Dialled(addr(0))
	expect("equal addresses take turns", 0, nil, 2, 1, 0)
	s.Demote(addr(2), 0, 0)
	expect("a failed one comes last", 0, nil, 0, 1, 2)
	expect("that wears off", MinDemotion, nil, 2, 1, 0)
	s.Demote(addr(2), MinDemotion, 0)
	expect("but a relapse lasts longer", 2*MinDemotion, nil, 0, 1, 2)
	expect("one is ruled out", 0, []Addr{addr(0)}, 1, 2)
	expect("all are", 0, []Addr{addr(0), addr(1), addr(2)}, 0, 1, 2)
}

func TestRaceSharesItsTimeBetweenAddresses(t *testing.T) {
	r := NewRace([]uint8{2, 0, 1})
	if first := r.Start(0, 3*time.Second); first != 2 || r.NextStart(0) != HeadStart || r.TurnIsOver(time.Second-1) || !r.TurnIsOver(time.Second) {
		t.Errorf("the race began with %d, as %+v", first, r)
	}
	r.Start(HeadStart, 3*time.Second)
	if got := slices.Collect(r.Pending()); !slices.Equal(got, []int{2, 0}) || !r.JustStarted(0, HeadStart) || r.JustStarted(2, HeadStart) {
		t.Errorf("%v are pending, in %+v", got, r)
	}
}

func TestOnlyATryThatUsedAnAnswerCastsDoubtOnIt(t *testing.T) {
	var h Hosts
	ip := endpoints[1].IP
	h.Keep(HostOf(0, "DB"), []netip.Addr{ip}, 5)
	h.Doubt(HostOf(0, "db"), ip, 4)
	h.Doubt(HostOf(0, "db"), endpoints[0].IP, 6)
	if ips, age := h.Fresh(HostOf(0, "db"), 7, 2); len(ips) != 1 || age != 2 {
		t.Errorf("got %v, aged %v", ips, age)
	}
	if h.Doubt(HostOf(0, "db"), ip, 6); h.Len() != 0 {
		t.Error("the answer is kept")
	}
}

func TestWhatIsRememberedIsBounded(t *testing.T) {
	var (
		s Standings
		h Hosts
	)
	for i := range MaxRemembered + 10 {
		s.Demote(Addr{Contact: fmt.Sprint(i)}, 0, 0)
		h.Keep(Host{Name: fmt.Sprint(i)}, nil, 0)
	}
	if s.Len() != MaxRemembered || h.Len() != MaxRemembered {
		t.Errorf("%d addresses and %d names", s.Len(), h.Len())
	}
}
