package pool

import (
	"maps"
	"slices"
)

// Reconfigure replaces the pool's policy. Peers that only the previous Config
// named are removed, and a peer's pause changes only if its Paused has.
func (pl *Pool) Reconfigure(cfg Config) {
	if pl.detail >= DetailLifecycle {
		pl.report(Event{Type: EventReconfigured})
	}
	pl.configure(cfg)
}

func (pl *Pool) configure(cfg Config) {
	old := pl.cfg
	pl.cfg = cfg
	pl.evictingFor = ReasonEvicted
	pl.resolvers.limit, pl.lookups.limit = cfg.MaxResolving, cfg.MaxLookups
	if cfg.Balanced != old.Balanced {
		pl.rerank()
	}
	for _, name := range slices.Sorted(maps.Keys(old.Peers)) {
		if _, kept := cfg.Peers[name]; !kept {
			pl.RemovePeer(name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Peers)) {
		p, pc := pl.peerNamed(name), cfg.Peers[name]
		paused := p.paused
		if pc.Paused != old.Peers[name].Paused {
			paused = pc.Paused
		}
		before := p.addressBook
		unchanged := keyOf(pc.Contact) == keyOf(p.settings.Contact) && before.supplied && before.contact != p.settings.Contact
		pl.setPeer(p, pc, paused)
		if unchanged {
			// A caller's contact stands in for the configured one until that changes.
			p.addressBook = before
		}
	}
	pl.applyLimits()
	pl.trimCache()
	pl.unsettled = true
}

// applyLimits visits the peers that have connections. No other can be blocked
// by a limit of its own, so this is bounded by the cap.
func (pl *Pool) applyLimits() {
	conns := slices.Collect(pl.conns.all())
	for _, c := range conns {
		if c.state == stateReserving && pl.exceedsLimits(c) {
			pl.unreserve(c)
		}
	}
	for _, c := range conns {
		if p := c.peer; p.conns.first() == c {
			pl.reapply(p, p.settings.Pinned)
		}
	}
}

// exceedsLimits reports whether opening c's socket would break a lowered limit.
func (pl *Pool) exceedsLimits(c *Conn) bool {
	return pl.open > pl.cfg.MaxConnections || c.accepted() && pl.inboundConns > pl.cfg.MaxInbound
}

func (pl *Pool) rerank() {
	for _, tier := range []*list[Conn]{&pl.idleDirect, &pl.idlePunched} {
		for c := range tier.all() {
			if pl.cfg.Balanced {
				c.rankIn(pl.ranked, pl.score(c))
			} else {
				pl.ranked.Remove(&c.rank)
				c.rankedIn = nil
			}
		}
	}
}
