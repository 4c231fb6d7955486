package pool

import (
	"fmt"
	"net/netip"
	"testing"
	"time"
)

// firstChoices dials peer n times, and returns the address that each try began with.
func (s *scene) firstChoices(peer string, n int, w Waiter) (choices string) {
	s.t.Helper()
	var last *Conn
	s.observe = func(a Action) {
		if a.Op == OpConnect && a.Conn != last {
			last, choices = a.Conn, fmt.Sprint(choices, a.Addr)
		}
	}
	for w.Peer = peer; n > 0; n-- {
		s.submit(w).granted().discard()
	}
	s.observe = s.record
	return choices
}

func TestListKeepsItsOrderWhileItsFirstAddressWorks(t *testing.T) {
	s := newScene(t)
	// The second address is started each time, and loses.
	s.host("a").addrs = []outcome{{takes: 300 * ms}, {takes: 300 * ms}}
	equal(s, "first addresses", s.firstChoices("a", 4, Waiter{}), "0000")
}

func TestBadAddressGoesToTheBack(t *testing.T) {
	for name, tc := range map[string]struct {
		connect, handshake outcome
		want               string
	}{
		"refusing":         {connect: refusing, want: "011"},
		"silent":           {connect: silent, want: "011"},
		"hopeless":         {connect: hopeless, want: "011"},
		"broken handshake": {healthy, refusing, "0111"},
		"silent handshake": {healthy, silent, "0111"},
		"out of ports":     {connect: outcome{err: errLocal, fault: FaultPorts}, want: "000"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			h := s.host("a")
			h.addrs, h.handshakeAt = []outcome{tc.connect, healthy}, map[int]outcome{0: tc.handshake}
			equal(s, "first addresses", s.firstChoices("a", 3, Waiter{}), tc.want)
		})
	}
}

func TestDedicatedDialsLearnFromEachOther(t *testing.T) {
	s := newScene(t)
	s.host("a").addrs = []outcome{silent, healthy}
	equal(s, "first addresses", s.firstChoices("a", 3, Waiter{Dedicated: true, Contact: s.host("a").contact()}), "011")
}

func TestFailedAddressGetsItsPlaceBackLaterEachTime(t *testing.T) {
	s := newScene(t)
	s.host("a").addrs = []outcome{refusing, healthy}
	choices := ""
	for range 8 {
		choices += s.firstChoices("a", 1, Waiter{})
		s.run(2*time.Minute + sec)
	}
	equal(s, "first addresses, two minutes apart", choices, "00101110")
	s.host("a").addrs[0] = healthy
	s.run(time.Hour)
	equal(s, "after it has recovered", s.firstChoices("a", 2, Waiter{}), "00")
}

func TestEqualAddressesOfANameTakeTurns(t *testing.T) {
	s := newScene(t)
	var endpoints []Endpoint
	for _, ip := range []string{"2001:db8::1", "192.0.2.1", "2001:db8::2", "192.0.2.2", "2001:db8::3"} {
		endpoints = append(endpoints, Endpoint{Host: "db", IP: netip.MustParseAddr(ip)})
		s.host("a").addrs = append(s.host("a").addrs, healthy)
	}
	w := Waiter{Contact: &Contact{Key: "db", Endpoints: endpoints}}
	equal(s, "first addresses", s.firstChoices("a", 6, w), "024024")
	s.host("a").addrs[2] = refusing
	s.firstChoices("a", 2, w)
	equal(s, "without one that failed", s.firstChoices("a", 4, w), "4040")
}
