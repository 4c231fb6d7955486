package share

const (
	// A peer is big with over 1/smallPart of the slots that its class may have.
	// Big and stuck peers together leave as large a part of their class's limit to the rest.
	// With fewer slots no rule applies.
	smallPart = 20
	// Once stuck peers hold half of the limit, they stay out of its last 1/provenPart.
	provenPart = 8
	// A lease that comes back pays for two more slots, so a healthy peer can double its own.
	creditPerReturn = 2
	// Long leases are taken for streams once this many others have come back with no new long one.
	returnsToProve = 16
)

// A Rule is what can hold a peer back while its class has room.
type Rule uint8

const (
	None Rule = iota
	// Big keeps room for small peers, in case those that are busy now should hang.
	Big
	// Stuck keeps room for peers whose leases come back.
	Stuck
	NumRules
)

// A Crowd shares one class's limit between its peers. Its zero value is empty.
type Crowd struct {
	// size is the cap. A peer with more than small slots is big.
	size, small int
	// stuck counts long leases and the other slots of stuck peers. heavy adds those of big peers.
	stuck, heavy int
	// A lone peer may have everything, so no rule applies until a second one has asked.
	first   string
	several bool
}

// A Holder is one peer's part of a crowd. Its zero value holds nothing, and has no credit.
type Holder struct {
	busy, longLeases int32
	// streams is how many long leases it has been seen to have while it was healthy.
	streams int32
	// inStuck and inHeavy are what it adds to the crowd's sums.
	inStuck, inHeavy int32
	// returns counts the leases that have come back since one turned long.
	credit, returns int8
}

func (h *Holder) Busy() int { return int(h.busy) }

// Stuck reports whether h's slots are not known to come back.
func (h *Holder) Stuck() bool { return h.credit == 0 || h.longLeases > h.streams }

// Resize takes the cap, and the most of it that the class may hold. It takes effect for each
// holder at its next change.
func (c *Crowd) Resize(size, most int) { c.size, c.small = size, most/smallPart }

// Asked notes a checkout of the named peer.
func (c *Crowd) Asked(name string) {
	if c.first == "" {
		c.first = name
	}
	c.several = c.several || c.first != name
}

// Several reports whether a second peer has asked.
func (c *Crowd) Several() bool { return c.several }

// Add changes how many busy slots h has, and how many of its leases have become long.
func (c *Crowd) Add(h *Holder, busy, longLeases int) {
	h.busy, h.longLeases = h.busy+int32(busy), h.longLeases+int32(longLeases)
	if longLeases > 0 {
		h.returns = 0
	}
	c.stuck, c.heavy = c.stuck-int(h.inStuck), c.heavy-int(h.inHeavy)
	switch {
	case h.Stuck() && (h.busy > 1 || h.longLeases > 0): // a peer's only slot says nothing until its lease is long
		h.inStuck, h.inHeavy = h.busy, h.busy
	case c.isBig(h):
		h.inStuck, h.inHeavy = h.longLeases, h.busy
	default:
		h.inStuck, h.inHeavy = h.longLeases, h.longLeases
	}
	c.stuck, c.heavy = c.stuck+int(h.inStuck), c.heavy+int(h.inHeavy)
}

// Took notes a dial of h's, or a lease of an idle connection. Add the slot afterwards.
func (h *Holder) Took() { h.credit = max(h.credit-1, 0) }

// Returned notes a lease that has ended with its connection intact. A long one shows that
// the peer is slow, and not hung. Call Add afterwards.
func (h *Holder) Returned(long bool) {
	h.credit, h.returns = creditPerReturn, min(h.returns+1, returnsToProve)
	if long {
		h.streams = max(h.streams, h.longLeases+1)
	} else if h.returns == returnsToProve {
		h.streams = max(h.streams, h.longLeases)
	}
}

func (c *Crowd) isBig(h *Holder) bool { return int(h.busy) > c.small }

// Covers reports whether r would hold h back, if it were binding.
func (c *Crowd) Covers(r Rule, h *Holder) bool {
	// With nothing but streams it has no lease that could come back, and earn it credit.
	hasCalls := h.busy > min(h.streams, h.longLeases)
	return c.size >= smallPart && hasCalls && (r == Big && c.isBig(h) || r == Stuck && h.Stuck())
}

// Binding reports whether r holds back the peers that it covers for the sake of the rest of
// their class, which has so many busy slots of its limit. See also [Ledger.Jammed].
func (c *Crowd) Binding(r Rule, busy, limit int) bool {
	switch {
	case !c.several:
		return false
	case r == Big:
		return limit >= smallPart && c.heavy >= limit-limit/smallPart
	}
	return r == Stuck && jams(c.stuck, busy, limit, 0)
}

// jams reports whether stuck peers must stop, so as to leave an eighth of limit, or room if that is more.
func jams(stuck, busy, limit, room int) bool {
	return limit >= provenPart && busy >= limit-max(limit/provenPart, room) && 2*stuck >= limit
}

// A Jam is what a ledger needs to know of a crowd.
type Jam struct {
	// Stuck counts the slots of stuck peers, and Crowded says that other peers may want some.
	Stuck   int
	Crowded bool
}

func (c *Crowd) Jam() Jam {
	if c.size < smallPart {
		return Jam{}
	}
	return Jam{c.stuck, c.several}
}
