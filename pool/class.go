package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/pool/internal/list"
	"github.com/berth/berth/pool/internal/patience"
	"github.com/berth/berth/pool/internal/sample"
	"github.com/berth/berth/pool/internal/share"
	"github.com/berth/berth/pool/internal/victims"
)

// The classes that the pool itself gives peers to.
const (
	DefaultClass = "default"
	// InboundClass is for accepted connections that are [Link.Dedicated].
	InboundClass = "inbound"
)

// A class is a set of peers with limits in common. They queue together and are judged by
// each other's times, so that a class at its limit is a full pool to its own peers alone.
type class struct {
	// own has its name, and whatever the user has set. cfg is the pool's with that applied.
	own ClassConfig
	cfg Config
	// declared says that an adapter uses it, so that it outlives a Config that names it.
	declared bool
	all      *classes

	dials *gate
	// warmUps holds the peers that are ready to dial, but only for their minimum.
	warmUps list.List[peer]
	// punchTimes are kept apart from the times of dials, as a punch waits for the other end.
	punchTimes sample.Window
	leases     leaseLog
	turns      classTurns
	patience   patience.Learner
	runOns     int

	usage classUsage
	// idle holds its candidates for eviction, if it has a max.
	idle   victims.Index[Conn]
	lists  classLists
	report classReport
}

// classes knows every class, and shares the cap and the dial permits between them.
type classes struct {
	byName         map[string]*class
	inOrder        list.List[class]
	slots, permits share.Ledger
	// fallback is the default class, and inbound is nil until it has been declared.
	fallback, inbound *class
	queues            classQueues
	// poorestTimer is for when the others stop making way for a class that was held back.
	poorestTimer timer
}

func (cs *classes) expire(pl *Pool) {
	cs.slots.Forget()
	pl.unsettled = true
}

func (k *class) name() string { return k.own.Name }

// fullTurn is how long a busy peer keeps a slot that others wait for.
func (k *class) fullTurn() time.Duration { return dialsPerTurn * k.dials.permits.Times.Percentile(50) }

// DeclareClass says that the program has a user of that class, for which the others leave room from now on.
func (pl *Pool) DeclareClass(name string) {
	k := pl.classNamed(name)
	if k.declared = true; name == InboundClass && pl.classes.inbound == nil {
		pl.classes.inbound = k
		pl.moveToClass(&pl.peers.unidentified, k)
	}
	k.open()
}

func (pl *Pool) classNamed(name string) *class {
	cs := &pl.classes
	k := cs.byName[name]
	if k == nil {
		k = &class{all: cs, leases: leaseLog{peers: &pl.peers}}
		k.dials = pl.newGate(k)
		k.dials.obtainable = func() int {
			return min(max(pl.slots.free(), 0)+pl.victims.all.Direct(), k.room()) + k.leases.recent.Len()
		}
		k.configure(pl.cfg, ClassConfig{Name: name})
		cs.byName[name] = k
		cs.inOrder.Push(&k.lists.inOrder, k)
	}
	return k
}

// open makes the other classes leave room for k.
func (k *class) open() {
	if !k.usage.slots.IsOpen() {
		k.all.slots.Open(&k.usage.slots, k.own.Reserve)
		k.all.permits.Open(&k.usage.permits, 0)
	}
}

func (k *class) configure(cfg Config, own ClassConfig) {
	cfg.MaxPerPeer = cmp.Or(own.MaxPerPeer, cfg.MaxPerPeer)
	cfg.IdleTimeout = cmp.Or(own.IdleTimeout, cfg.IdleTimeout)
	cfg.MaxLifetime = cmp.Or(own.MaxLifetime, cfg.MaxLifetime)
	k.own, k.cfg = own, cfg
	k.usage.crowd.Resize(cfg.MaxConnections, min(cmp.Or(own.Max, cfg.MaxConnections), cfg.MaxConnections))
	if k.usage.slots.IsOpen() {
		k.all.slots.Open(&k.usage.slots, own.Reserve)
	}
	k.wake()
}

// configureClasses applies a new Config to the classes. It returns those that the Config has
// dropped. Their peers have to be classified again, and then the classes to be removed.
func (pl *Pool) configureClasses(old []ClassConfig) (dropped []*class) {
	cs := &pl.classes
	cs.slots.Total, cs.permits.Total = pl.cfg.MaxConnections, pl.cfg.MaxConnectingTotal
	configured := make(map[*class]ClassConfig, len(pl.cfg.Classes))
	for _, own := range pl.cfg.Classes {
		configured[pl.classNamed(own.Name)] = own
	}
	for k := range cs.inOrder.All() {
		own, named := configured[k]
		own.Name = k.name()
		if k.configure(pl.cfg, own); named {
			k.open()
		}
	}
	for _, own := range old {
		if k := cs.byName[own.Name]; configured[k].Name == "" {
			dropped = append(dropped, k)
		}
	}
	return dropped
}

// remove forgets k, unless it has users without the Config that named it.
func (cs *classes) remove(k *class) {
	if k.declared || k == cs.fallback {
		return
	}
	cs.slots.Close(&k.usage.slots)
	cs.permits.Close(&k.usage.permits)
	k.lists.inOrder.Unlink()
	k.lists.inParking.Unlink()
	delete(cs.byName, k.name())
}

// classOf returns the class that p belongs in.
func (pl *Pool) classOf(p *peer) *class {
	if pl.cfg.Match != nil {
		names := []string{p.name}
		if p.follower != nil {
			names = append(names, p.follower.given.Terms.leaders()...)
		}
		if k := pl.classes.byName[pl.cfg.Match(names...)]; k != nil {
			return k
		}
	}
	return cmp.Or(p.home, pl.classes.fallback)
}

// homeOf returns the class that c, which may be nil, asks for, or nil.
func (pl *Pool) homeOf(c *Contact) *class {
	if c == nil {
		return nil
	}
	return pl.homeNamed(c.Class)
}

func (pl *Pool) homeNamed(name string) *class {
	if k := pl.classes.byName[name]; name != "" && (k == nil || !k.declared) {
		pl.DeclareClass(name)
	}
	return pl.classes.byName[name]
}

// moveToClass takes all that p holds to another class. Its dials keep their permits.
func (pl *Pool) moveToClass(p *peer, k *class) {
	if p.class == k {
		return
	}
	pl.peers.mark(p)
	pl.stock.recallPeer(p)
	p.dequeue()
	p.leaveCounts()
	p.reshelve = true // its limit may change
	for c := range p.conns.All() {
		c.uncount()
	}
	from := p.class
	p.setClass(k)
	for c := range p.conns.All() {
		from.leases.moveTo(&k.leases, c)
		from.turns.moveTo(&k.turns, c)
		c.count()
		pl.victims.reindex(c)
		if c.state.established() {
			c.armAge(pl.clock)
		}
	}
	// A dial that has no socket yet starts afresh if its place within a class's max is gone.
	for _, c := range slices.Collect(p.conns.All()) {
		if c.state == stateReserving && c.dialled() && (k.mustShrink() || c.try.replaces) {
			pl.unreserve(c)
		} else if heir := c.slotFor; heir != nil && heir.state == stateReserving && heir.dialled() && heir.try.replaces {
			pl.unreserve(heir)
		}
	}
	if p.waiters.Len() > 0 {
		k.noteAsked(p)
	}
}

// leaveCounts takes p out of its class's counts of peers. Advancing it puts it in again.
func (p *peer) leaveCounts() {
	p.class.turns.set(p, 0)
	p.class.report.dropStages(&p.stages)
}
