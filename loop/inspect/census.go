package inspect

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/redact"
)

const (
	// silentAfter is the age at which a try is taken for unanswered.
	silentAfter = 2 * time.Second
	// slowAfter is the age at which a wait is long, and a lease may be part of a deadlock.
	slowAfter = time.Second
	// shutOutAfter is how long new clients may find no room before that is a problem.
	shutOutAfter = time.Second
	// suspectAfter stands in for leak_after while that is off.
	suspectAfter = time.Minute
	// stuckAfter is the age at which leases that fill the pool, and not its cap, get the blame.
	stuckAfter = 10 * time.Second
	// maxExamples bounds what a finding names.
	maxExamples = 3
)

// A census is what the page must know of all peers, whichever of them it lists.
type census struct {
	query   query
	slots   map[slotUse]int
	classes map[string]*classCensus
	// leases are those of the peers that match the query, and oldest those of all peers.
	leases, oldest top[lease]
	// reported were held for leak_after, and old for suspectAfter.
	reported, old leasesBySite
	// jammed look deadlocked at their own limit.
	silent, paused, jammed top[loop.PeerSnapshot]
	// unreached have a try and no connection, oldest try first.
	unreached top[loop.PeerSnapshot]
	// slow holds the peers whose first waiter has waited long, by its stage.
	slow map[loop.Stage]*top[loop.PeerSnapshot]
	// stuck counts the connections whose lease is older than stuckAfter.
	stuck int
	// idleClients counts the accepted connections that a new client could replace.
	idleClients int
	// silentSlots counts the slots of the silent peers' tries, and extraSlots those that
	// tries hold beyond their first.
	silentSlots, extraSlots int
}

// A classCensus says who holds one class's slots, and who waits for one.
type classCensus struct {
	jam
	largest, starved top[loop.PeerSnapshot]
}

// A jam compares the holders of some slots with those who wait for them.
type jam struct {
	// unended counts those of the busy slots whose lease is older than slowAfter.
	busy, unended, waiters   int
	oldestLease, longestWait time.Duration
}

func (j *jam) add(other jam) {
	j.busy, j.unended, j.waiters = j.busy+other.busy, j.unended+other.unended, j.waiters+other.waiters
	j.oldestLease, j.longestWait = max(j.oldestLease, other.oldestLease), max(j.longestWait, other.longestWait)
}

// isDeadlock reports whether the holders may be the waiters. The pool cannot know that, but then
// leases do not end, and a waiter comes soon after each. Leases that leak are older than the waits.
func (j jam) isDeadlock() bool {
	return j.unended > 0 && 10*j.unended >= 9*j.busy && 2*j.waiters >= j.unended &&
		j.longestWait >= slowAfter && 3*j.longestWait >= 2*j.oldestLease
}

// A lease is the oldest one on a connection. Its Peer has no password.
type lease struct {
	Peer string `json:"peer"`
	loop.ConnSnapshot
}

func (l lease) note() string { return "held for " + duration(l.LeaseAge) + from(l.Site) }

func oldestFirst(a, b lease) int {
	return cmp.Or(cmp.Compare(b.LeaseAge, a.LeaseAge), cmp.Compare(a.ID, b.ID))
}

// leasesBySite counts leases, and keeps the oldest from each line of code.
type leasesBySite struct {
	count int
	sites map[string]*top[lease]
}

func (s *leasesBySite) add(l lease) {
	if s.count++; s.sites[l.Site] == nil {
		s.sites[l.Site] = &top[lease]{limit: 1, order: oldestFirst}
	}
	s.sites[l.Site].add(l)
}

func mostWaiters() top[loop.PeerSnapshot] {
	return top[loop.PeerSnapshot]{limit: maxExamples, order: func(a, b loop.PeerSnapshot) int {
		return cmp.Or(loop.ByWaiters(a, b), cmp.Compare(a.Name, b.Name))
	}}
}

func newCensus(q query) *census {
	return &census{
		query: q, slots: map[slotUse]int{}, classes: map[string]*classCensus{}, slow: map[loop.Stage]*top[loop.PeerSnapshot]{},
		leases: top[lease]{limit: q.Top, order: oldestFirst}, oldest: top[lease]{limit: maxExamples, order: oldestFirst},
		reported: leasesBySite{sites: map[string]*top[lease]{}}, old: leasesBySite{sites: map[string]*top[lease]{}},
		silent: mostWaiters(), paused: mostWaiters(), jammed: mostWaiters(),
		unreached: top[loop.PeerSnapshot]{limit: maxExamples, order: func(a, b loop.PeerSnapshot) int {
			return cmp.Compare(oldestTry(b), oldestTry(a))
		}},
	}
}

// oldestTry returns the age of p's oldest try, or 0.
func oldestTry(p loop.PeerSnapshot) (age time.Duration) {
	for _, conn := range p.Conns {
		if useOf(conn).State == "connecting" {
			age = max(age, conn.Age)
		}
	}
	return age
}

// count takes note of p, and reports whether the query asks for it.
func (c *census) count(p loop.PeerSnapshot) bool {
	wanted := c.query.matches(p.Name)
	c.countHolds(p, c.countConns(p, wanted))
	if p.Connecting > 0 && p.Idle+p.Leased == 0 {
		c.unreached.add(p)
	}
	if p.Paused {
		c.paused.add(p)
	} else if oldestTry(p) >= silentAfter {
		c.silent.add(p)
		c.silentSlots += p.Open - p.Idle - p.Leased
	}
	if p.Waiting > 0 && p.LongestWait >= slowAfter {
		if c.slow[p.Stage] == nil {
			c.slow[p.Stage] = new(mostWaiters())
		}
		c.slow[p.Stage].add(p)
	}
	return wanted
}

func (c *census) countConns(p loop.PeerSnapshot, wanted bool) (holds jam) {
	name := ""
	if p.Leased > 0 {
		name = redact.Peer(p.Name)
	}
	for _, conn := range p.Conns {
		use := useOf(conn)
		c.slots[use] += conn.Slots
		c.extraSlots += conn.Slots - 1
		if use.State != "idle" && use.State != "parked" {
			holds.busy += conn.Slots
		} else if conn.Origin == "accepted" && !p.Pinned {
			c.idleClients++
		}
		if use.State != "leased" {
			continue
		}
		l := lease{name, conn}
		if c.oldest.add(l); wanted {
			c.leases.add(l)
		}
		if conn.Leaked {
			c.reported.add(l)
		}
		if conn.LeaseAge >= suspectAfter && !conn.Dedicated {
			c.old.add(l)
		}
		if conn.LeaseAge >= stuckAfter && !conn.Dedicated {
			c.stuck++
		}
		if conn.LeaseAge >= slowAfter {
			holds.unended++
		}
	}
	holds.oldestLease = p.LeaseAge
	return holds
}

// countHolds adds p to its class. holds has p's slots, and none of its waiters yet.
func (c *census) countHolds(p loop.PeerSnapshot, holds jam) {
	class := c.classes[p.Class]
	if class == nil {
		class = &classCensus{starved: mostWaiters(), largest: top[loop.PeerSnapshot]{limit: 1, order: func(a, b loop.PeerSnapshot) int {
			return cmp.Or(b.Leased-a.Leased, cmp.Compare(a.Name, b.Name))
		}}}
		c.classes[p.Class] = class
	}
	class.largest.add(p)
	withWaiters := holds
	withWaiters.waiters, withWaiters.longestWait = p.Waiting, p.LongestWait
	if p.Waiting > 0 && isForRoom(p.Stage) {
		class.starved.add(p)
		holds = withWaiters
	} else if p.Stage == loop.StagePeerLimit && withWaiters.isDeadlock() {
		c.jammed.add(p)
	}
	class.add(holds)
}

// A slotUse is one part of the bar.
type slotUse struct {
	State string    `json:"state"`
	Kind  loop.Kind `json:"kind"`
}

// useOf groups states as loop.Stats does, but tells parked leases from those in use.
func useOf(c loop.ConnSnapshot) slotUse {
	switch c.State {
	case "leased":
		if c.Parked == c.Leases {
			return slotUse{"parked", c.Kind}
		}
	case "handshaking":
		return slotUse{"connecting", c.Kind}
	case "readable":
		return slotUse{"idle", c.Kind}
	}
	return slotUse{c.State, c.Kind}
}

// A top counts what is added, and keeps the first few in order.
type top[T any] struct {
	limit int
	order func(a, b T) int
	first []T
	count int
}

func (t *top[T]) add(v T) {
	t.count++
	if len(t.first) == t.limit {
		if t.order(v, t.first[t.limit-1]) >= 0 {
			return
		}
		t.first = t.first[:t.limit-1]
	}
	i, _ := slices.BinarySearchFunc(t.first, v, t.order)
	t.first = slices.Insert(t.first, i, v)
}
