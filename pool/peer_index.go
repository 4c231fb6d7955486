package pool

import (
	"github.com/berth/berth/pool/internal/forgotten"
	"github.com/berth/berth/pool/internal/list"
)

// keptPursuits absorbs ordinary turnover without pinning a burst's memory.
const keptPursuits = 64

// peers knows every peer, and which of them have changed.
type peers struct {
	classOf func(*peer) *class
	byName  map[string]*peer
	all     list.Roster[peer]
	// cache holds the peers that are kept only for their contacts, least recently used first.
	cache  list.List[peer]
	groups map[string]*group
	// lostHooks holds the hooks of the peers that the cache has forgotten.
	lostHooks forgotten.Names
	// unidentified owns inbound connections until their handshake names a peer.
	unidentified peer

	// marked holds the peers that have changed since they were last advanced.
	marked         []*peer
	noPursuit      pursuit
	unusedPursuits []*pursuit
}

// A group holds the peers that a name stands for, besides the peer of that name.
type group struct {
	followers, dedicated list.Roster[peer]
	parties              []*party
}

func (ps *peers) init(fallback *class, classOf func(*peer) *class) {
	ps.classOf, ps.byName, ps.groups = classOf, map[string]*peer{}, map[string]*group{}
	ps.unidentified = peer{class: fallback, anonymous: true, settings: &noSettings, pursuit: &ps.noPursuit}
}

// named returns the peer of that name, which it makes if need be.
func (ps *peers) named(name string) *peer { return ps.obtain(name, false, nil) }

// obtain is named, or with dedicated makes a new peer for a single connection. A new peer gets that home.
func (ps *peers) obtain(name string, dedicated bool, home *class) *peer {
	if p := ps.byName[name]; p != nil && !dedicated {
		return p
	}
	p := &peer{name: name, home: home, settings: &noSettings, pursuit: &ps.noPursuit, anonymous: dedicated, dedicated: dedicated}
	if dedicated {
		p.dedication = &dedication{group: ps.group(name)}
		p.dedication.group.dedicated.Push(&p.dedication.inGroup, p)
		ps.all.PushFront(&p.inAll, p) // see Walk
	} else {
		ps.byName[name], p.source.lostHooks = p, ps.lostHooks.Take(name)
		ps.all.Push(&p.inAll, p)
	}
	p.setClass(ps.classOf(p))
	return p
}

func (ps *peers) group(name string) *group {
	g := ps.groups[name]
	if g == nil {
		g = new(group)
		ps.groups[name] = g
	}
	return g
}

func (ps *peers) dropGroupIfEmpty(name string) {
	if g := ps.groups[name]; g.followers.Len()+g.dedicated.Len() == 0 {
		delete(ps.groups, name)
	}
}

// mark notes that p has changed, so that Next advances it. Every function that adds or
// ends a waiter, a connection, a job or a rest calls it, so their callers need not.
func (ps *peers) mark(p *peer) {
	if p.marked {
		return
	}
	p.inCache.Unlink() // it may be in use again, and must not be trimmed before it is advanced
	if p.pursuit == &ps.noPursuit {
		if n := len(ps.unusedPursuits); n > 0 {
			p.pursuit, ps.unusedPursuits = ps.unusedPursuits[n-1], ps.unusedPursuits[:n-1]
		} else {
			p.pursuit = new(pursuit)
		}
		p.timer.Value = p
	}
	p.marked, ps.marked = true, append(ps.marked, p)
}

// eachMarked calls advance for the marked peers, including those that it marks itself.
func (ps *peers) eachMarked(advance func(*peer)) {
	for i := 0; i < len(ps.marked); i++ {
		p := ps.marked[i]
		if advance(p); !p.pursuing() {
			ps.retire(p)
		}
		p.marked, ps.marked[i] = false, nil
	}
	ps.marked = ps.marked[:0]
}

// retire frees what p, which has nothing under way, no longer needs: its pursuit, and
// then itself, unless its contact is worth caching.
func (ps *peers) retire(p *peer) {
	remembersFailure := p.series != (series{}) || p.slowStart.Bounded()
	if p.failing == 0 && p.search == nil && p.gate == nil && !p.inWarmUps.Listed() && p.stages.stage == StageNone && !remembersFailure {
		if len(ps.unusedPursuits) < keptPursuits {
			*p.pursuit = pursuit{}
			ps.unusedPursuits = append(ps.unusedPursuits, p.pursuit)
		}
		p.pursuit = &ps.noPursuit
	}
	switch {
	case p.conns.Len() > 0, p.own != nil, p.paused, p.follower != nil && p.settings.Min > 0 && !p.follower.dormant:
	case !p.inAll.Listed(): // it has been forgotten already
	case p.anonymous || !p.source.known():
		ps.forget(p)
	default:
		ps.cache.Push(&p.inCache, p)
		ps.trimCache(p.class.cfg.ContactCache)
	}
}

// trimCache forgets one peer if the cache holds more than limit, and reports whether it did.
func (ps *peers) trimCache(limit int) bool {
	over := ps.cache.Len() > limit
	if over {
		ps.forget(ps.cache.First())
	}
	return over
}

func (ps *peers) forget(p *peer) {
	p.inCache.Unlink()
	ps.all.Remove(&p.inAll)
	ps.rememberHooks(p)
	ps.unfollow(p)
	if p.dedicated {
		p.dedication.group.dedicated.Remove(&p.dedication.inGroup)
		ps.dropGroupIfEmpty(p.name)
	} else {
		delete(ps.byName, p.name)
	}
}
