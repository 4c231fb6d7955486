package permits

import (
	"testing"
	"time"
)

type work struct{ permit Permit[work] }

// stalled adds work that started at the given time, and has stalled two seconds later.
func stalled(s *Set[work], started time.Duration, usable int) *work {
	w := &work{}
	s.Take(&w.permit, w)
	w.permit.Started = started
	s.Stall(&w.permit, started+2*time.Second, usable, false)
	return w
}

func TestStalledWorkGivesWayOnlyBeyondAQuarter(t *testing.T) {
	s := New[work]()
	protected, second := stalled(&s, 1, 8), stalled(&s, 2, 8)
	if s.Victim(8) != nil {
		t.Error("two of eight give way")
	}
	if stalled(&s, 3, 8); s.Victim(8) != second || !s.Protects(&protected.permit) {
		t.Error("of three, the oldest is not protected, or the second is not the victim")
	}
	if s.Stall(&protected.permit, time.Minute, 8, false); s.Victim(8) != protected {
		t.Error("the protection does not end")
	}
}

// If every peer is slow, work that is always displaced would never finish and teach the pool so.
func TestFewPermitsProtectWorkOnlyOnceSomeWasDisplaced(t *testing.T) {
	protects := func(usable int, history ...func(*Set[work])) bool {
		s := New[work]()
		for _, event := range history {
			event(&s)
		}
		return s.Protects(&stalled(&s, 1, usable).permit)
	}
	displace, succeed := (*Set[work]).Displaced, func(s *Set[work]) { s.Succeeded(time.Millisecond) }
	if protects(4) || !protects(4, displace) || !protects(4, displace, succeed) {
		t.Error("four permits must protect one from the first displacement on")
	}
	if protects(1) || !protects(1, displace) || protects(1, displace, succeed) {
		t.Error("a single permit must be protected only between a displacement and the next success")
	}
}

func TestOnlyStalledWorkIsAnOrphan(t *testing.T) {
	s := New[work]()
	w := stalled(&s, 1, 8)
	if s.SetOrphan(&w.permit, true); s.OldestOrphan() != w {
		t.Error("stalled work with no waiter is no orphan")
	}
	s.Unstall(&w.permit)
	if s.SetOrphan(&w.permit, true); s.OldestOrphan() != nil || s.Stalled() != 0 {
		t.Error("work that moves again still counts as stalled")
	}
}
