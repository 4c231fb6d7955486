package pool

import (
	"cmp"
	"slices"

	"github.com/berth/berth/pool/internal/share"
)

// drawHomes gives some peers' contacts the class of an adapter.
func (s *sim) drawHomes() {
	for _, p := range s.peers {
		if s.chance(s.classed) {
			home := oneOf(s, "http", "sql")
			for _, c := range slices.Concat(p.contacts[:], p.given[:]) {
				if c != nil {
					c.Class = home
				}
			}
		}
	}
}

// drawClasses adds the user's classes to cfg.
func (s *sim) drawClasses(cfg *Config) {
	if !s.chance(s.classed) {
		return
	}
	cfg.DerivedInbound = s.chance(50)
	for _, name := range []string{oneOf(s, "a", "http"), oneOf(s, "b", "c", DefaultClass)} {
		cfg.Classes = append(cfg.Classes, ClassConfig{
			Name: name, Max: oneOf(s, 0, 0, 1, 3), Reserve: oneOf(s, 0, 0, min(cfg.MaxConnections/3, 1)), MaxPerPeer: oneOf(s, 0, 0, 2),
			MaxWaitersPerPeer: oneOf(s, 0, 0, 3), MinInterval: oneOf(s, 0, 0, 0, 40*ms),
		})
	}
	matches := map[string]string{}
	for _, p := range s.peers {
		matches[p.name] = oneOf(s, "", cfg.Classes[0].Name, cfg.Classes[1].Name)
	}
	cfg.Match = func(names ...string) string { return matches[names[0]] }
}

// classOf returns p's class, or the default one if the pool has no such peer.
func (s *sim) classOf(p *simPeer) *class {
	if pooled := s.pl.peers.byName[p.name]; pooled != nil {
		return pooled.class
	}
	return s.pl.classOf(&peer{name: p.name})
}

// naiveLimit works out the limit of k, from what each class holds.
func (s *sim) naiveLimit(k *class, total int, held func(*class) (busy, reserve int)) int {
	left, known, unusedReserve, reserved := total, 0, 0, 0
	own, ownReserve := held(k)
	for other := range s.pl.classes.inOrder.All() {
		if busy, reserve := held(other); other.usage.slots.IsOpen() {
			known, reserved, unusedReserve = known+1, reserved+reserve, unusedReserve+max(reserve-busy, 0)
			left -= max(busy, reserve, 1) * count(other != k)
			total -= max(busy, reserve)
		}
	}
	switch {
	case known < 2:
		return s.pl.classes.slots.Total
	case own+ownReserve == 0 && total <= 0 && unusedReserve > 0 && reserved < s.cfg.MaxConnections:
		return 0
	}
	return max(left-left/10, ownReserve, 1)
}

func (s *sim) checkClasses() {
	type counts struct{ busy, conns, dials, idle, waiters int }
	scanned, holders := map[*class]counts{}, map[*share.Holder]int{}
	for c := range s.pl.conns.all.All() {
		k := c.peer.class
		n := scanned[k]
		if busy := c.busySlots(); busy != int(c.counted.busy) {
			s.failf("counters: connection %d has %d busy slots, counted as %d", c.id, busy, c.counted.busy)
		}
		n.busy += c.busySlots()
		n.conns += count(c.state != stateReserving || !c.try.replaces)
		n.idle += count(k.own.Max > 0 && c.victim.inAll.Listed())
		holders[c.peer.holder] += c.busySlots()
		if scanned[k] = n; c.try != nil && c.dialled() {
			n = scanned[c.try.work.gate.class]
			n.dials++
			scanned[c.try.work.gate.class] = n
		}
	}
	for p := range s.pl.peers.all.All() {
		n := scanned[p.class]
		n.waiters += p.waiters.Len()
		scanned[p.class] = n
		if p.holder.Busy() != holders[p.holder] || p.class != s.pl.classOf(p) {
			s.failf("counters: %s is in %s with %d busy slots, a scan finds %s and %d",
				p.name, p.class.name(), p.holder.Busy(), s.pl.classOf(p).name(), holders[p.holder])
		}
	}
	for k := range s.pl.classes.inOrder.All() {
		kept := counts{k.usage.slots.Busy(), k.usage.conns, k.usage.permits.Busy(), k.idle.Direct() + k.idle.Punched(), 0}
		for _, n := range k.report.byStage[StageNone+1:] {
			kept.waiters += n
		}
		if kept != scanned[k] {
			s.failf("counters: class %s has %+v, a scan finds %+v", k.name(), kept, scanned[k])
		}
		want := s.naiveLimit(k, s.cfg.MaxConnections, func(k *class) (int, int) { return scanned[k].busy, k.own.Reserve })
		// It leaves more while a class that holds less is held back, and less where its own slots are stuck.
		slots, own := &s.pl.classes.slots, &k.usage.slots
		want = min(want, cmp.Or(k.own.Max, want))
		least, most := want, want
		if slots.Defers(own) {
			least = min(want, 1)
		}
		if s.anyStuck() {
			least, most = min(want, 1), want+(k.usage.crowd.Jam().Stuck+9)/10
		}
		if own.IsOpen() && (k.limit() > most || k.limit() < least) {
			s.failf("limit: class %s may have %d to %d, not %d", k.name(), least, most, k.limit())
		}
		if k.overMax() && k.idle.Direct()+k.idle.Punched() > 0 && !s.closed {
			s.failf("limit: an idle connection stays above the max of class %s", k.name())
		}
	}
}

func (s *sim) anyStuck() bool {
	return slices.ContainsFunc(slices.Collect(s.pl.classes.inOrder.All()), func(k *class) bool { return k.usage.crowd.Jam().Stuck > 0 })
}

// checkDial runs when c opens its first socket.
func (s *sim) checkDial(c *Conn) {
	k, sockets := c.peer.class, 0
	for _, other := range s.conns {
		sockets += count(other.peer.class == k && other.dialled() && other.class == k && other.startedAt > s.configuredAt)
	}
	if k.own.Max > 0 && sockets > k.own.Max && c.try.admitted > s.configuredAt {
		s.failf("limit: class %s has dialled %d connections, with a max of %d", k.name(), sockets, k.own.Max)
	}
}

// heldByRules reports whether a class's rules are a reason for p to have no further slot.
func (s *sim) heldByRules(p *peer) bool {
	waitsForSibling := p.dedicated && p.lane != share.None && p.class.binding(p.lane) &&
		slices.ContainsFunc(s.waiters, func(w *simWaiter) bool { return w.Waiter.peer.holder == p.holder && w.Waiter.peer.lane != p.lane })
	return !p.mayTake() || p.nextLease(s.now) != 0 || waitsForSibling
}

func (s *sim) noteLearning() {
	for p := range s.pl.peers.all.All() {
		s.learnt = s.learnt || p.learner(s.now).Knows(s.now) || p.history.hungUpUntil != 0
	}
}
