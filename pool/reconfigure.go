package pool

import (
	"maps"
	"slices"
)

// Reconfigure replaces the pool's policy. Peers that only the previous Config
// named are removed, and a peer's pause changes only if its Paused has.
func (pl *Pool) Reconfigure(cfg Config) {
	runSteps(pl.ReconfigureInSteps(cfg, slices.Sorted(maps.Keys(cfg.Peers))))
}

func runSteps(step func() (done bool)) {
	for !step() {
	}
}

// ReconfigureInSteps is Reconfigure for a driver with deadlines to keep. names are
// the keys of cfg.Peers. Each call of step is an input that changes at most one of
// those peers. Call it until it is done before reconfiguring again.
func (pl *Pool) ReconfigureInSteps(cfg Config, names []string) (step func() (done bool)) {
	if pl.detail >= DetailLifecycle {
		pl.report(Event{Type: EventReconfigured})
	}
	return pl.configure(cfg, names)
}

func (pl *Pool) configure(cfg Config, names []string) (step func() bool) {
	old, oldNames := pl.cfg, pl.cfgNames
	pl.cfg, pl.cfgNames = cfg, names
	pl.evictingFor = ReasonEvicted
	pl.resolvers.limit, pl.lookups.limit, pl.dialling.limit = cfg.MaxResolving, cfg.MaxLookups, cfg.MaxConnectingTotal
	if cfg.Balanced != old.Balanced {
		pl.rerank()
	}
	// Inputs between the steps must find no connection about to break a lowered limit.
	pl.unreserveExcess()
	if cfg.LeakAfter != old.LeakAfter {
		for c := range pl.conns.all() {
			pl.retrack(c)
		}
	}
	return func() bool {
		switch {
		case len(oldNames) > 0:
			if _, kept := cfg.Peers[oldNames[0]]; !kept {
				pl.RemovePeer(oldNames[0])
			}
			oldNames = oldNames[1:]
		case len(names) > 0:
			pl.configurePeer(names[0], old.Peers[names[0]])
			names = names[1:]
		case pl.cache.len > cfg.ContactCache:
			pl.forget(pl.cache.first())
		default:
			pl.applyLimits()
			pl.unsettled = true
			return true
		}
		return false
	}
}

func (pl *Pool) configurePeer(name string, old PeerConfig) {
	p, pc := pl.peerNamed(name), pl.cfg.Peers[name]
	paused := p.paused
	if pc.Paused != old.Paused {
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

// applyLimits visits the peers that have connections. No other can be blocked
// by a limit of its own, so this is bounded by the cap.
func (pl *Pool) applyLimits() {
	conns := slices.Collect(pl.conns.all())
	for _, c := range conns {
		if p := c.peer; p.conns.first() == c {
			pl.reapply(p, p.settings.Pinned)
		}
	}
}

func (pl *Pool) unreserveExcess() {
	for _, c := range slices.Collect(pl.conns.all()) {
		if c.state == stateReserving && pl.exceedsLimits(c) {
			pl.unreserve(c)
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
				pl.rank(c)
			} else {
				c.unrank()
			}
		}
	}
}
