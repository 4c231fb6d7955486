package inspect

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/loop"
)

const (
	// silentAfter is the age at which a try is taken for unanswered.
	silentAfter = 2 * time.Second
	// suspectAfter stands in for leak_after while that is off.
	suspectAfter = time.Minute
	// stuckAfter is the age at which leases that fill the pool, and not its cap, get the blame.
	stuckAfter = 10 * time.Second
	// maxExamples bounds what a finding names.
	maxExamples = 3
)

// A census is what the page must know of all peers, whichever of them it lists.
type census struct {
	query query
	slots map[slotUse]int
	// leases are those of the peers that match the query.
	leases top[lease]
	// reported were held for leak_after, and old for suspectAfter.
	reported, old           top[lease]
	silent, failing, paused top[loop.PeerSnapshot]
	largest                 top[loop.PeerSnapshot]
	// unreached have a try and no connection, oldest try first.
	unreached top[loop.PeerSnapshot]
	// stuck counts the connections whose lease is older than stuckAfter.
	stuck int
	// silentSlots counts the slots of the silent peers, and extraSlots those that
	// tries hold beyond their first.
	silentSlots, extraSlots int
}

// A lease is the oldest one on a connection.
type lease struct {
	Peer string `json:"peer"`
	loop.ConnSnapshot
}

func oldestFirst(a, b lease) int {
	return cmp.Or(cmp.Compare(b.LeaseAge, a.LeaseAge), cmp.Compare(a.ID, b.ID))
}

func newCensus(q query) *census {
	leases := top[lease]{limit: maxExamples, order: oldestFirst}
	peers := top[loop.PeerSnapshot]{limit: maxExamples, order: peerOrders["waiters"]}
	return &census{
		query: q, slots: map[slotUse]int{}, leases: top[lease]{limit: q.Top, order: oldestFirst},
		reported: leases, old: leases, silent: peers, failing: peers, paused: peers,
		largest: top[loop.PeerSnapshot]{limit: 1, order: loop.BySlots},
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
	for _, conn := range p.Conns {
		use := useOf(conn)
		c.slots[use] += conn.Slots
		c.extraSlots += conn.Slots - 1
		if use.State != "leased" {
			continue
		}
		l := lease{p.Name, conn}
		if wanted {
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
	}
	c.largest.add(p)
	unreached := p.Connecting > 0 && p.Idle+p.Leased == 0
	if unreached {
		c.unreached.add(p)
	}
	switch {
	case p.Paused:
		c.paused.add(p)
	case unreached && oldestTry(p) >= silentAfter:
		c.silent.add(p)
		c.silentSlots += p.Open
	case p.LastError != "":
		c.failing.add(p)
	}
	return wanted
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
