package pool

import "time"

// PeerConfig holds one peer's own settings.
type PeerConfig struct {
	Contact                        *Contact
	Min, Max                       int
	Pinned, Paused, PauseOnFailure bool
}

type peer struct {
	name     string
	settings PeerConfig
	// follower is nil unless a caller's contact has had Terms.
	follower *follower

	*pursuit

	conns list[Conn]
	// A connection is in at most one of these and dials. Idle ones are in order of
	// release; shared ones are leased but have room for another lease.
	idle, shared list[Conn]
	// reusable counts the established connections that are not condemned.
	established, reusable int

	duplicates
	// share is its part of the pool's movable slots, and longLeases counts its entries
	// in the pool's list of that name.
	share, longLeases int32
	// dialTook is how long its last good dial took.
	dialTook time.Duration
	// evictedAt is when the last connection that it lost to eviction went idle.
	evictedAt time.Duration
	// strainedUntil is overloadMemory after a waiter was last passed over.
	strainedUntil time.Duration

	heat
	addressBook
	turnover

	// inList is in a queue while the peer is blocked, or else in the cache.
	inList node[peer]
	inAll  node[peer]
	// inNamesakes is set for a dedicated peer.
	inNamesakes *node[peer]

	configured, paused bool
	// An anonymous peer is not in the map. It is the owner of unidentified connections,
	// or it is dedicated: it stands for one connection, which is never reused.
	anonymous, dedicated bool
	// nested says that a Resolver waits for this peer.
	nested bool
	// marked says that it is in the pool's marked.
	marked    bool
	comesBack bool
	// urgentTurn says that the last lease went by deadline, not by arrival.
	urgentTurn bool
}

func (pl *Pool) peerNamed(name string) *peer {
	p := pl.peers[name]
	if p == nil {
		p = pl.newPeer(name)
		pl.peers[name] = p
	}
	return p
}

// peerFor returns the named peer, or with dedicated a new one for a single connection.
func (pl *Pool) peerFor(name string, dedicated bool) *peer {
	if !dedicated {
		return pl.peerNamed(name)
	}
	return pl.newDedicatedPeer(name)
}

func (pl *Pool) newPeer(name string) *peer {
	p := &peer{name: name, pursuit: &pl.noPursuit}
	pl.allPeers.push(&p.inAll, p)
	return p
}

// limit returns the most connections that p may have, or 0 for no limit.
func (pl *Pool) limit(p *peer) int {
	limit := pl.cfg.MaxPerPeer
	if p.settings.Max > 0 || p.anonymous {
		limit = p.settings.Max
	}
	if p.follower != nil {
		if own := p.follower.given.Terms.Max; own > 0 && (limit == 0 || own < limit) {
			return own
		}
	}
	return limit
}

// atLimit reports whether p may not have another dial or adoption.
func (pl *Pool) atLimit(p *peer) bool {
	limit := pl.limit(p)
	return limit > 0 && p.conns.len >= limit
}

// available returns the connection that a checkout would get now. Shared ones
// come first, so that the others stay idle and can be evicted.
func (p *peer) available() *Conn {
	if c := p.shared.first(); c != nil {
		return c
	}
	if c := p.idle.last(); c != nil {
		return c
	}
	return p.spare.last()
}

func (p *peer) hasReusable() bool { return p.reusable > 0 }

// forgetIfUnused frees a peer that nothing refers to, or leaves it in the
// contact cache.
func (pl *Pool) forgetIfUnused(p *peer) {
	_, timed := p.timer.Deadline()
	inUse := p.waiters.len > 0 || p.conns.len > 0 || p.adoptions.len > 0 || p.job != nil ||
		timed || p.configured || p.paused || p.follower != nil && p.settings.Min > 0 && !p.follower.dormant
	switch {
	case inUse, p.inAll.list == nil: // the second has been forgotten already
	case p.contact == nil && p.doubted == nil || p.anonymous:
		pl.forget(p)
	default:
		pl.cache.push(&p.inList, p)
		if pl.cache.len > pl.cfg.ContactCache {
			pl.forget(pl.cache.first())
		}
	}
}

func (pl *Pool) forget(p *peer) {
	p.inList.unlink()
	pl.leavePool(p)
	if p.dedicated {
		pl.forgetDedicated(p)
	}
	pl.unfollow(p)
	if pl.peers[p.name] == p {
		delete(pl.peers, p.name)
	}
}

// overLimit reports whether c's peer has more reusable connections like c than its
// limit allows. Accepted ones count apart from the rest, since both ends may have
// dialled at once, and each within the limit.
func (pl *Pool) overLimit(c *Conn) bool {
	p := c.peer
	limit := pl.limit(p)
	if c.accepted() {
		return limit > 0 && p.reusableInbound > limit
	}
	return limit > 0 && p.reusable-p.reusableInbound > limit
}

// overShare reports whether a lowered limit needs c, a shared connection that
// may never be idle, to drain on top of those that already do.
func (pl *Pool) overShare(c *Conn) bool {
	return pl.overLimit(c) || pl.overCap() && !c.peer.settings.Pinned && pl.reusable > pl.cfg.MaxConnections
}
