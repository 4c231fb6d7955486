package pool

import (
	"slices"

	"github.com/berth/berth/pool/internal/list"
	"github.com/berth/berth/pool/internal/share"
)

// A party is the dedicated peers of one name in one class. The sharing rules count them as
// one peer, or a flood of dials to a host that hangs would pass for many small peers.
type party struct {
	class  *class
	holder share.Holder
	// aside holds those that have stepped aside at their gate.
	aside list.List[peer]
}

// dedication is the state of a dedicated peer.
type dedication struct {
	group            *group
	party            *party
	inGroup, inAside list.Node[peer]
}

// setClass is for a peer that is counted in no class.
func (p *peer) setClass(k *class) {
	p.class = k
	switch d := p.dedication; {
	case d != nil:
		i := slices.IndexFunc(d.group.parties, func(other *party) bool { return other.class == k })
		if i < 0 {
			i, d.group.parties = len(d.group.parties), append(d.group.parties, &party{class: k})
		}
		d.party = d.group.parties[i]
		p.holder = &d.party.holder
	case !p.anonymous:
		p.holder = &p.ownHolder
	}
}

func (p *peer) setAside(aside bool) {
	if d := p.dedication; d != nil && aside {
		d.party.aside.Push(&d.inAside, p)
	} else if d != nil {
		d.inAside.Unlink()
	}
}

// reviewParty wakes the next peer of p's party that a sharing rule had set aside, if the rule no
// longer covers it. That peer wakes the next when it leaves the queue, so no input has to move them all.
func (ps *peers) reviewParty(p *peer) {
	if p.dedication != nil && p.gate == nil {
		if next := p.dedication.party.aside.First(); next != nil && !next.covered(next.lane) {
			ps.mark(next)
		}
	}
}
