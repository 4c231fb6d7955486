package pool

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

var (
	errCancelled = errors.New("cancelled")
	errRefused   = errors.New("refused")
)

// climate is how the world behaves for one seed. Whole numbers are percentages.
type climate struct {
	latency, hold                                   time.Duration
	failing, silent, local, slowShut                int
	punched, shared, watched                        int
	atOnce, callers, meddling, stocking             int
	parking, preferred, following, classed, leaving int
}

type simPeer struct {
	name     string
	contacts [4]*Contact
	// terms is nil unless it is sometimes asked for with the given contacts.
	terms    *Terms
	given    [2]*Contact
	settings PeerConfig
	waiting  int
	grants   int
	// strainedUntil follows the last waiter that may have been passed over.
	strainedUntil time.Duration
}

type simWaiter struct {
	*Waiter
	peer              *simPeer
	arrived, deadline time.Duration
	cancelled, again  bool
	// forecastDue says that it has asked for a forecast, and has had none.
	forecastDue bool
	forecast    *Failure
}

// queues reports whether w takes its turn among its peer's checkouts.
func (w *simWaiter) queues() bool { return !w.Dedicated && !w.Adoption && !w.again }

func (s *sim) begin() {
	s.climate = climate{
		latency: oneOf(s, ms, 50*ms, 600*ms, 3*time.Second), hold: oneOf(s, ms, 100*ms, 2*time.Second),
		failing: oneOf(s, 0, 5, 40), silent: oneOf(s, 0, 5, 30), local: oneOf(s, 0, 0, 20), slowShut: oneOf(s, 0, 20, 90),
		punched: oneOf(s, 0, 15, 60), shared: oneOf(s, 0, 0, 40), watched: oneOf(s, 0, 0, 30),
		stocking: oneOf(s, 0, 0, 60), atOnce: oneOf(s, 0, 50, 100), callers: oneOf(s, 3, 10, 25, 60), meddling: oneOf(s, 0, 20, 100),
		parking: oneOf(s, 0, 0, 40), preferred: oneOf(s, 0, 0, 50), following: oneOf(s, 0, 60), classed: oneOf(s, 0, 70), leaving: oneOf(s, 0, 0, 80),
	}
	for i := range 1 + s.pick(8) {
		p := &simPeer{name: fmt.Sprint("peer", i)}
		for j := range p.contacts {
			punched := j > 0 && s.chance(s.punched)
			p.contacts[j] = &Contact{
				Key: fmt.Sprint(p.name, "/", j), Endpoints: literals(oneOf(s, 1, 1, 2, 3)),
				Punched: punched, Datagram: punched && s.chance(40),
			}
			if s.chance(30) {
				p.contacts[j].Endpoints = s.randomEndpoints()
			}
			if !punched && j > 1 && s.chance(30) {
				p.contacts[j].Hooks = oneOf(s, HookHandshake, HookDial, HookHandshake|HookDial)
			}
		}
		s.peers = append(s.peers, p)
	}
	s.drawTerms()
	s.drawHomes()
	cfg := s.randomConfig()
	s.pl = New(cfg, DetailCheckouts, uint64(s.pick(256)))
	if s.noteConfig(cfg); s.chance(s.classed / 2) {
		s.pl.DeclareClass(InboundClass)
	}
	s.settle()
}

func (s *sim) randomConfig() Config {
	slots := oneOf(s, 1, 2, 3, 4, 6, 8, 12, 20, 24)
	cfg := Config{
		MaxConnections: slots, MaxPerPeer: oneOf(s, 0, 0, 1, 2, 3),
		MaxConnecting: s.pick(4), MaxConnectingTotal: oneOf(s, (slots+1)/2, slots, 1),
		MaxWaiters: oneOf(s, 1000, 1000, 5), MaxInbound: 1 + s.pick(slots),
		MaxResolving: 1 + s.pick(3), MaxLookups: 1 + s.pick(3),
		CheckoutTimeout: oneOf(s, 0, 300*ms, 20*time.Second),
		ConnectTimeout:  oneOf(s, 200*ms, 5*time.Second, 2*time.Minute),
		ConnectRetries:  oneOf(s, 3, 0, 1), RetryBackoff: oneOf(s, 100*ms, ms, time.Second),
		FailFast: oneOf(s, 0, 0, time.Second), Balanced: s.chance(40),
		PunchedGrace: oneOf(s, 0, 0, 300*ms), FairWait: oneOf(s, 50*ms, 0, time.Second),
		ContactCache: oneOf(s, 100, 2, 0), DNSTTL: oneOf(s, 30*time.Second, 100*ms, 0),
		IdleTimeout: oneOf(s, 0, 0, 500*ms), MaxLifetime: oneOf(s, 0, 0, 3*time.Second),
		KeepAlive: oneOf(s, 15*time.Second, time.Second, 0), LeakAfter: oneOf(s, 0, 0, time.Second),
	}
	for _, p := range s.peers {
		if s.chance(15) {
			cfg.Peers = append(cfg.Peers, NamedPeer{p.name, s.randomSettings(p)})
		}
	}
	s.drawClasses(&cfg)
	return cfg
}

func (s *sim) randomSettings(p *simPeer) PeerConfig {
	pc := PeerConfig{
		Min: oneOf(s, 0, 0, 1, 3), Max: oneOf(s, 0, 0, 1, 3),
		Pinned: s.chance(20), Paused: s.chance(10), PauseOnFailure: s.chance(15),
	}
	if pc.Max > 0 {
		pc.Min = min(pc.Min, pc.Max)
	}
	if s.chance(50) {
		pc.Contact = s.contactFor(p)
	}
	return pc
}

func (s *sim) contactFor(p *simPeer) *Contact { return p.contacts[oneOf(s, 0, 1, 1, 1, 2, 3)] }

func (s *sim) randomInput() {
	p := oneOf(s, s.peers...)
	switch roll := s.pick(100); {
	case roll < 22 && len(s.waiters) < s.callers:
		s.checkout(p, s.randomWaiter(p))
	case roll < 80:
		s.moveTo(min(s.nextMoment(), s.now+s.upTo(2*s.latency)))
	case roll < 82: // a late tick
		s.moveTo(s.now + s.upTo(s.latency))
	case roll < 84 && len(s.waiters) > 0:
		w := oneOf(s, s.waiters...)
		w.cancelled = true
		s.pl.Cancel(w.Waiter, errCancelled)
	case roll < 86 && len(s.conns) > 0:
		s.spoil(oneOf(s, s.conns...), oneOf(s, ReasonHungUp, ReasonHungUp, ReasonIOError, ReasonSocketClosed))
	case roll < 89 && len(s.conns) > 0 && s.watched > 0:
		s.receiveData(oneOf(s, s.conns...))
	case roll < 92 && s.watched > 0:
		s.tracef("a socket arrives")
		s.arrivals++
		s.pl.SetArrivals(s.arrivals)
	case roll < 93 && len(s.conns) > 0:
		s.look(oneOf(s, s.conns...))
	case roll < 94 && len(s.conns) > 0 && s.shared > 0:
		s.changeMaxLeases(oneOf(s, s.conns...))
	case roll < 96 && len(s.conns) > 0:
		s.useOwnConnection(oneOf(s, s.conns...))
	case roll < 97:
		s.pl.Deliver(s.pick(3))
	case s.chance(s.meddling):
		s.meddle(p)
	}
}

func (s *sim) randomWaiter(p *simPeer) *Waiter {
	w := &Waiter{}
	switch s.pick(20) {
	case 0:
		w.NoWait = true
	case 1:
		w.Dedicated, w.Contact = true, p.contacts[0]
	case 2, 3:
		w.Adoption, w.Punched = true, s.chance(s.punched)
	case 4:
		w.Nested = true
	case 8:
		s.askToJoin(w, p)
	case 5, 6, 7:
		w.Contact = s.contactFor(p)
	}
	if p.terms != nil && !w.Dedicated && !w.Adoption && s.chance(70) {
		w.Contact = p.given[oneOf(s, 0, 0, 0, 1)]
	}
	// An adoption may rightly wait for ever behind its peer's idle connections.
	if w.Adoption || s.chance(60) {
		w.Deadline = max(s.now+s.upTo(oneOf(s, 50*ms, time.Second, 10*time.Second)), 1)
		w.WantsForecast = !w.Adoption && !w.Dedicated && s.chance(60)
	}
	return w
}

func (s *sim) checkout(p *simPeer, w *Waiter) {
	sw := &simWaiter{Waiter: w, peer: p, arrived: s.now, deadline: w.Deadline, forecastDue: w.WantsForecast}
	switch {
	case w.Deadline != 0:
	case s.cfg.CheckoutTimeout > 0:
		sw.deadline = s.now + s.cfg.CheckoutTimeout
	default:
		sw.deadline = never
	}
	w.Peer, w.Data = p.name, sw
	if s.tracing {
		s.tracef("checkout %s by %v: contact %+v, dedicated %t, adoption %t",
			p.name, sw.deadline, w.Contact, w.Dedicated, w.Adoption)
	}
	s.waiters = append(s.waiters, sw)
	if sw.queues() {
		p.waiting++
	}
	s.pl.Checkout(w)
}

func (s *sim) spoil(c *simConn, reason Reason) {
	if c.phase == connecting {
		return
	}
	s.tracef("spoil %d: %v", c.id, reason)
	c.barred = c.barred || c.phase == established || reason != ReasonHungUp
	s.pl.Spoil(c.Conn, reason, nil)
}

func (s *sim) changeMaxLeases(c *simConn) {
	if c.phase == established && c.link.MaxLeases > 1 {
		c.leaseLimit = 1 + s.pick(5)
		s.tracef("%d may have %d leases", c.id, c.leaseLimit)
		s.pl.SetMaxLeases(c.Conn, c.leaseLimit)
	}
}

func (s *sim) receiveData(c *simConn) {
	if c.phase == established && !c.dedicated {
		s.tracef("data on %d", c.id)
		c.hasData = true
		s.pl.Readable(c.Conn)
	}
}

func (s *sim) meddle(p *simPeer) {
	switch roll := s.pick(200); {
	case roll < 50:
		pause, interrupt := s.chance(25), s.chance(30)
		s.tracef("clear %s: pause %t, interrupt %t", p.name, pause, interrupt)
		s.bar(p)
		s.pl.Clear(p.name, pause, interrupt)
	case roll < 60:
		s.pl.CloseIdle(p.name)
	case roll < 100:
		s.pl.Resume(p.name)
	case roll < 135:
		s.recallAll()
		s.setPeer(p, s.randomSettings(p))
	case roll < 150:
		s.removePeer(p)
	case roll < 198 || s.steps < stormSteps/2:
		s.recallAll()
		cfg := s.randomConfig()
		s.noteConfig(cfg)
		s.pl.Reconfigure(cfg)
	case roll == 198:
		s.closed = true
		s.pl.Drain()
	default:
		s.closed = true
		s.pl.Stop()
	}
}

// bar notes that p's connections, other than adoptions under way, are not to be used again.
func (s *sim) bar(p *simPeer) {
	for _, c := range s.conns {
		if c.owner != nil && (c.owner == p || s.follows(c.owner, p)) && !c.dedicated && (c.phase == established || c.contact != nil) {
			c.barred = true
		}
	}
}

func (s *sim) setPeer(p *simPeer, pc PeerConfig) {
	s.noteSettings(p, pc)
	s.pl.SetPeer(p.name, pc)
}

func (s *sim) removePeer(p *simPeer) {
	s.noteSettings(p, PeerConfig{})
	s.bar(p)
	s.pl.RemovePeer(p.name)
}

func (s *sim) noteConfig(cfg Config) {
	s.tracef("config %+v", cfg)
	old := s.cfg
	s.cfg, s.configuredAt = cfg, s.now
	if cfg.Balanced && !old.Balanced {
		for _, c := range s.conns {
			c.floor = s.pl.victims.all.Floor()
		}
	}
	for _, p := range s.peers {
		_, wasNamed := old.peer(p.name)
		if pc, named := cfg.peer(p.name); named || wasNamed {
			s.noteSettings(p, pc)
		}
	}
}

func (s *sim) noteSettings(p *simPeer, pc PeerConfig) {
	s.tracef("settings of %s: %+v", p.name, pc)
	unpinned := p.settings.Pinned && !pc.Pinned
	p.settings = pc
	if !unpinned {
		return
	}
	// Unpinning counts as a use.
	for _, c := range slices.SortedFunc(slices.Values(s.conns), byLastUse) {
		if c.owner == p {
			c.floor = s.pl.victims.all.Floor()
			s.touch(c)
		}
	}
}
