package pool

import (
	"slices"
	"strings"

	"github.com/berth/berth/pool/internal/list"
	"github.com/berth/berth/pool/internal/tasks"
)

// Reconfigure replaces the pool's policy. Peers that only the previous Config
// named are removed, and a peer's pause changes only if its Paused has.
func (pl *Pool) Reconfigure(cfg Config) {
	turn := pl.configsAsked
	pl.configsAsked++
	var step func() bool
	pl.tasks.Start(func() bool {
		switch {
		case turn != pl.configsDone:
		case step == nil:
			pl.report.lifecycle(Event{Type: EventReconfigured})
			step = pl.configure(cfg)
		case step():
			pl.configsDone++
		}
		return pl.configsDone > turn
	})
}

// configure applies cfg to the pool itself. Each call of step then applies it to one peer.
func (pl *Pool) configure(cfg Config) (step func() (done bool)) {
	old := pl.cfg
	pl.cfg, pl.halfConfigured = cfg, true
	pl.addresses.resolvers.jobLimit, pl.addresses.lookups.jobLimit = cfg.MaxResolving, cfg.MaxLookups
	dropped := pl.configureClasses(old.Classes)
	if cfg.Balanced != old.Balanced {
		pl.victims.rerank()
	}
	pl.victims.reindexAll()
	// Inputs between the steps below must find no connection about to break a lowered limit.
	for _, c := range slices.Collect(pl.conns.all.All()) {
		if c.state == stateReserving && (pl.slots.free() < 0 || c.accepted() && pl.inbound.conns > pl.inbound.limit() || c.peer.class.overMax()) {
			pl.unreserve(c)
		} else if cfg.LeakAfter != old.LeakAfter {
			pl.leaks.retrack(c)
		}
	}
	removed, added := old.Peers, cfg.Peers
	var toClassify list.Cursor[peer]
	if len(old.Classes)+len(cfg.Classes) > 0 {
		toClassify.Start(&pl.peers.all)
	}
	return func() bool {
		switch p := toClassify.Next(); {
		case p != nil:
			if pl.moveToClass(p, pl.classOf(p)); p.waiters.Len() > 0 {
				pl.peers.mark(p)
			}
		case len(dropped) > 0:
			pl.classes.remove(dropped[0])
			dropped = dropped[1:]
		case len(removed) > 0:
			if _, kept := cfg.peer(removed[0].Name); !kept {
				pl.RemovePeer(removed[0].Name)
			}
			removed = removed[1:]
		case len(added) > 0:
			before, _ := old.peer(added[0].Name)
			pl.configurePeer(added[0], before)
			added = added[1:]
		case pl.peers.trimCache(cfg.ContactCache):
		default:
			pl.halfConfigured = false
			// Only a peer that has connections can be blocked by a limit of its own.
			for _, c := range slices.Collect(pl.conns.all.All()) {
				if p := c.peer; p.conns.First() == c {
					pl.applyToConns(p, p.settings.Pinned)
				}
			}
			pl.victims.reindexAll()
			pl.wakeClasses()
			return true
		}
		return false
	}
}

func (cfg *Config) peer(name string) (PeerConfig, bool) {
	i, found := slices.BinarySearchFunc(cfg.Peers, name, func(p NamedPeer, name string) int { return strings.Compare(p.Name, name) })
	if !found {
		return PeerConfig{}, false
	}
	return cfg.Peers[i].Config, true
}

func (pl *Pool) configurePeer(named NamedPeer, old PeerConfig) {
	p, pc := pl.peers.named(named.Name), named.Config
	paused := p.paused
	if pc.Paused != old.Paused {
		paused = pc.Paused
	}
	// Keep a contact that a caller gave, unless the configured one has changed.
	source, keep := p.source, p.hasCallersContact() && keyOf(pc.Contact) == keyOf(p.settings.Contact)
	if pl.setPeer(p, pc, paused); keep {
		p.source = source
	}
}

// Drain refuses all checkouts from now on, and closes each connection as soon
// as it has no lease.
func (pl *Pool) Drain() {
	if !pl.closed {
		pl.shutDown(false)
		pl.report.lifecycle(Event{Type: EventDraining})
	}
}

// Stop is Drain without the wait: it closes leased connections too, and spreads no work.
func (pl *Pool) Stop() {
	pl.tasks.Unlimit()
	pl.shutDown(true)
}

// Empty reports whether the pool holds no socket, and has no work left.
func (pl *Pool) Empty() bool { return pl.slots.open == 0 && pl.tasks.Len() == 0 }

func (pl *Pool) shutDown(interrupt bool) {
	pl.closed = true
	shut := func(p *peer) {
		pl.turnAway(p, ErrClosed)
		for c := range p.conns.All() {
			switch {
			case c.ending.holdsSlot:
				pl.free(c)
			case interrupt:
				pl.closeNow(c, ReasonPoolClosed)
			case c.state == stateLeased:
				pl.condemn(c, ReasonPoolClosed, nil)
			default:
				pl.close(c, ReasonPoolClosed, nil)
			}
		}
		pl.peers.resetSeries(p)
	}
	shut(&pl.peers.unidentified)
	tasks.Each(&pl.tasks, &pl.peers.all, shut)
}
