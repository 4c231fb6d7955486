// Package turns says when a busy peer has had its turn at a slot, and to whom it must then
// give the slot up. Such a peer's connections are never idle, so eviction alone would starve the others.
package turns

import "time"

// A slot moves between peers that both have some only for densityRatio times the waiters.
// With less it would move back.
const densityRatio = 2

// Slots counts a class's slots that can change hands.
type Slots struct {
	// Single counts those of the Movable that are their peer's only one.
	Movable, Single int
}

// Change notes that a peer which had was of the slots now has is.
func (s *Slots) Change(was, is int) {
	s.Movable += is - was
	if was == 1 {
		s.Single--
	}
	if is == 1 {
		s.Single++
	}
}

// Demand is how many slots a peer holds, and how many of its callers want one.
type Demand struct{ Held, Waiting int }

// A Turn is the claim of a connection's own peer to keep its slot.
type Turn struct {
	Demand
	Slots Slots
	// Age is the connection's. It is never cut off before Shortest, and seldom before Full.
	Age, Shortest, Full time.Duration
	// Blocked is how long the queues for a slot have stood still.
	Blocked time.Duration
}

// MayYield reports whether anybody at all could have the slot.
func (t Turn) MayYield() bool { return t.Waiting == 0 || t.Age >= t.Shortest }

func (t Turn) hadFull() bool { return t.Age >= max(t.Shortest, t.Full) }

// YieldsTo reports whether rival has the better claim. slotlessWait says that a peer with no slot is queued.
func (t Turn) YieldsTo(rival Demand, slotlessWait bool) bool {
	// denser compares the rival, with one more slot, to this peer with the given number.
	denser := func(slots int) bool { return rival.Waiting*slots > densityRatio*t.Waiting*(rival.Held+1) }
	switch {
	case rival.Held == 0 || t.Waiting == 0:
		return t.YieldsToSlotless()
	case !t.hadFull():
		return false
	case t.Held == 1:
		// The slot would go to a peer with none. If peers with one slot already hold over
		// half of the movable ones, a peer with many more waiters may have it instead.
		return slotlessWait && 2*t.Slots.Single > t.Slots.Movable && denser(1)
	}
	return t.Held > rival.Held+1 && denser(t.Held-1)
}

// YieldsToSlotless reports whether one who holds no slot has the better claim.
func (t Turn) YieldsToSlotless() bool {
	switch {
	case t.Waiting == 0:
		return true
	case t.Held <= 1:
		return t.hadFull()
	case 2*t.Slots.Single < t.Slots.Movable:
		return t.Age >= t.Shortest
	}
	// Peers with one slot hold half of the movable ones, and normally take turns in
	// those. This one gives way only if the queue has stood still for a whole turn.
	return t.hadFull() && t.Blocked >= t.Full
}
