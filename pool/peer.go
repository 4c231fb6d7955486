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

	waiters list[Waiter]
	// adopters are those of its adoptions that wait for the peer's own limit.
	adoptions, adopters list[Waiter]
	// recalled is the one adopter that has gone back to the pool's queue.
	recalled *Waiter

	conns list[Conn]
	// A connection is in at most one of these. Idle ones are in order of
	// release; shared ones are leased but have room for another lease.
	dials, idle, shared list[Conn]
	// staying counts the established connections that are not condemned.
	established, staying int
	// These count dials.
	reserving, handshaking, stalled int

	addressBook
	retryState
	job *Job

	// place is in a queue while the peer is blocked, or else in the cache.
	place     node[peer]
	queue     *peerQueue
	ticket    uint64
	queuedAt  time.Duration
	queuedFor *Contact
	inAll     node[peer]
	timer     timer

	stageLog

	configured, paused bool
	// An anonymous peer is not in the map: the stranger, or a dedicated one,
	// which stands for a single checkout whose connection is never reused.
	anonymous, dedicated bool
	// nested says that a Resolver waits for this peer.
	nested bool
}

func (pl *Pool) peerNamed(name string) *peer {
	p := pl.peers[name]
	if p == nil {
		p = pl.newPeer(name)
		pl.peers[name] = p
	}
	return p
}

func (pl *Pool) newPeer(name string) *peer {
	p := &peer{name: name}
	p.timer.Value = p
	pl.allPeers.push(&p.inAll, p)
	return p
}

// limit returns the most connections that p may have, or 0 for no limit.
func (pl *Pool) limit(p *peer) int {
	if p.settings.Max > 0 || p.anonymous {
		return p.settings.Max
	}
	return pl.cfg.MaxPerPeer
}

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
	return p.idle.last()
}

func (p *peer) hasReusable() bool { return p.staying > 0 }

// forgetIfUnused frees a peer that nothing refers to, or leaves it in the
// contact cache.
func (pl *Pool) forgetIfUnused(p *peer) {
	_, timed := p.timer.Deadline()
	inUse := p.waiters.len > 0 || p.conns.len > 0 || p.adoptions.len > 0 || p.job != nil ||
		timed || p.configured || p.paused
	switch {
	case p.inAll.list == nil: // already forgotten
	case inUse:
		if p.place.list == &pl.cache {
			p.place.unlink()
		}
	case p.contact == nil || p.anonymous:
		pl.forget(p)
	case p.place.list != &pl.cache:
		pl.cache.push(&p.place, p)
		pl.trimCache()
	}
}

func (pl *Pool) forget(p *peer) {
	p.place.unlink()
	p.inAll.unlink()
	if pl.peers[p.name] == p {
		delete(pl.peers, p.name)
	}
}
