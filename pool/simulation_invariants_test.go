package pool

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/berth/berth/pool/internal/lineup"
	"github.com/berth/berth/pool/internal/queue"
)

// usage is what the limits bound, counted by a scan.
type usage struct {
	open, dials, inbound, waiters int
	peerConns, peerDials          [8]int
}

func (s *sim) checkInvariants() {
	s.checkLimits()
	s.checkCounters()
	s.checkDeadlines()
	s.checkStock()
	s.checkQuestions()
	s.checkInheritance()
	s.checkClasses()
	if !reflect.ValueOf(&s.pl.peers.noPursuit).Elem().IsZero() {
		s.failf("the pursuit that resting peers share was changed, to %+v", s.pl.peers.noPursuit)
	}
	for p := range s.pl.peers.all.All() {
		s.checkPeerCounters(p)
		s.checkNotAsleep(p)
	}
	s.checkAdoptionsNotAsleep()
}

func (s *sim) checkGrant(a Action, c *simConn) {
	w := a.Waiter.Data.(*simWaiter)
	switch {
	case c.owner != w.peer || c.dedicated != (w.Dedicated && !w.joins()) || w.joins() && c.timesUsed > 0 || c.dedicated && c.timesUsed > 0:
		s.failf("a checkout of %s got connection %d, which is not for it", w.Peer, c.id)
	case c.barred || c.hasData && c.held == 0 || s.closed:
		s.failf("granted %d, which is spoilt, cleared or has data", c.id)
	case w.Contact != nil && w.Contact.Hooks&^c.Hooks() != 0:
		s.failf("granted %d, which lacks a hook that the checkout brought", c.id)
	case w.Dedicated, w.again:
	case w != s.waiters[slices.IndexFunc(s.waiters, func(o *simWaiter) bool { return o.peer == w.peer && o.queues() })] && !s.strained(w.peer):
		s.failf("a checkout of %s overtook another, though all had time", w.Peer)
	case c.held == 0 && s.preferred == 0 && s.anyConn(func(o *simConn) bool { return o.owner == c.owner && o.idle() && o.lastUse > c.lastUse }):
		s.failf("granted %d, which is not the most recently used", c.id)
	}
}

// atRisk reports whether even the gloomiest estimate could have passed w over, or put it first.
func (s *sim) atRisk(w *simWaiter) bool {
	longest := s.longestLease
	for _, c := range s.conns {
		if c.held > 0 {
			longest = max(longest, s.now-c.leasedAt) // it may be closed under its holder
		}
	}
	for k := range s.pl.classes.inOrder.All() {
		longest = max(longest, k.leases.times.Max(), k.leases.firstTimes.Max())
	}
	return s.now-w.arrived > (w.deadline-w.arrived)/lineup.SurePart && w.deadline-s.now < 2*(longest+longest/needMargin+wakeSlack)
}

func (s *sim) strained(p *simPeer) bool {
	return s.now < p.strainedUntil || s.learnt || slices.ContainsFunc(s.waiters, func(w *simWaiter) bool {
		return w.peer == p && (s.atRisk(w) || w.Waiting() && w.Waiter.peer.lineup.IsLate(&w.place))
	})
}

func (s *sim) checkFailure(w *Waiter, f *Failure) {
	sw := w.Data.(*simWaiter)
	right := true
	switch f.Cause {
	case nil:
		right = false
	case ErrTimeout:
		right = sw.deadline <= s.now && (f.Stage != StageNone || f.Waited == 0)
		s.seen.timeouts[f.Stage] = true
	case errCancelled:
		right = sw.cancelled
	case ErrClosed:
		right = s.closed
	case ErrOverloaded:
		right = len(s.waiters) > s.cfg.MaxWaiters
	case errPeerOverloaded:
		right = sw.peer.waiting > s.classOf(sw.peer).own.MaxWaitersPerPeer
	case errPeerFull:
		right = w.joins() && s.pl.peers.byName[w.Peer].limit() > 0
	case ErrPaused:
		right = (!w.Dedicated || w.joins()) && (s.pl.PeerStats(w.Peer).Paused || w.Contact != nil && s.leaderPaused(w.Contact.Terms))
	case ErrUnavailable:
		right = f.Waited == 0 && !s.anyConn(func(c *simConn) bool {
			return c.owner == sw.peer && c.idle() && !c.Conn.surplus() && c.mayLease(s.now) && c.peer.waiters.Len() == 0
		})
	default:
		right = !w.Adoption && f.Stage != StageNone
	}
	if !right {
		s.failf("failed early or wrongly: %+v, due at %v", f, sw.deadline)
	}
}

func (s *sim) checkDeadlines() {
	wake, ok := s.pl.NextDeadline()
	if !ok {
		wake = never
	}
	if wake <= s.now {
		s.failf("spin: the next deadline is %v", wake)
	}
	for _, w := range s.waiters {
		if w.deadline < wake || !w.Waiting() || w.NoWait || w.cancelled || s.closed {
			s.failf("overdue: a checkout of %s is due at %v, and the pool wakes at %v", w.Peer, w.deadline, wake)
		}
	}
}

func (s *sim) checkLimits() {
	now := usage{waiters: len(s.waiters)}
	for c := range s.pl.conns.all.All() {
		now.open += c.Slots()
		dial := count(c.try != nil && c.contact != nil)
		now.dials += dial
		// An accept that has yet to get its slot has no socket.
		now.inbound += count(c.accepted() && c.state != stateReserving)
		if !c.peer.anonymous {
			i := slices.Index(s.peers, s.peerCalled(c.peer.name))
			now.peerConns[i] += count(c.state != stateClosing && !c.accepted())
			now.peerDials[i] += dial
		}
		if sc, _ := c.Data.(*simConn); sc != nil && (sc.sockets > c.Slots() || sc.held != int(c.leases) && slices.Contains(s.conns, sc)) {
			s.failf("limit: %d has %d sockets in %d slots, and %d leases counted as %d",
				c.id, sc.sockets, c.Slots(), sc.held, c.leases)
		}
	}
	within := func(name string, n, before, limit int) {
		if limit > 0 && n > max(limit, before) {
			s.failf("limit: %s is %d, but there are %d", name, limit, n)
		}
	}
	within("max_connections", max(now.open, s.sockets()), s.before.open, s.cfg.MaxConnections)
	within("max_connecting_total", now.dials, s.before.dials, s.cfg.MaxConnectingTotal)
	within("max_inbound", now.inbound, s.before.inbound, s.cfg.MaxInbound+count(s.cfg.DerivedInbound)*max(s.cfg.MaxWaiters, s.before.waiters))
	within("max_waiters", now.waiters, s.before.waiters, s.cfg.MaxWaiters)
	within("contact_cache", s.pl.peers.cache.Len()+1, 0, s.cfg.ContactCache+1)
	for i, p := range s.peers {
		within("a peer's limit", now.peerConns[i], s.before.peerConns[i], s.limitOf(p))
		within("max_connecting", now.peerDials[i], s.before.peerDials[i], s.cfg.MaxConnecting)
	}
	if s.pl.slots.overCap() && s.anyConn((*simConn).evictable) {
		s.failf("limit: an idle connection stays above a lowered cap")
	}
	s.before = now
}

func count(yes bool) int {
	if yes {
		return 1
	}
	return 0
}

// checkCounters compares what the pool keeps up to date with a scan.
func (s *sim) checkCounters() {
	type counters struct {
		open, closing, owed, dials, direct, inbound, reusable       int
		idleDirect, evictable, readable, waiters, jobs              int
		closingInbound, directInbound, inboundHandshakes, tolerated int
		inState                                                     [stateClosed]int
	}
	pl := s.pl
	kept := counters{
		pl.slots.open, pl.slots.closing, pl.slots.owed, pl.classes.permits.Busy(), pl.victims.direct, pl.inbound.conns, pl.conns.reusable,
		pl.victims.all.Direct(), pl.victims.all.Direct() + pl.victims.all.Punched(), pl.delivery.ready.Len(), pl.waiters,
		pl.addresses.resolvers.permits.Running() + pl.addresses.lookups.permits.Running(), pl.inbound.closing, pl.victims.directInbound, pl.inbound.handshakes, pl.inbound.tolerated,
		[stateClosed]int(pl.conns.inState[:]),
	}
	scanned := counters{open: s.before.open, dials: s.before.dials, waiters: len(s.waiters), jobs: len(s.jobs)}
	for c := range pl.conns.all.All() {
		scanned.inState[c.state]++
		scanned.closing += c.Slots() * count(c.state == stateClosing)
		scanned.owed += count(c.slotFor != nil && c.slotFor.state <= stateConnecting)
		scanned.direct += count(c.pause == nil && !c.punched && !c.peer.settings.Pinned && (!c.peer.dedicated || c.joins() || c.parked > 0))
		scanned.reusable += count(c.closeReason == ReasonNone && c.state.established())
		scanned.inbound += count(c.accepted())
		scanned.closingInbound += count(c.accepted() && c.state == stateClosing)
		scanned.directInbound += count(c.accepted() && c.direct.all)
		scanned.inboundHandshakes += count(c.accepted() && c.state == stateHandshaking)
		scanned.tolerated += count(c.try != nil && c.try.tolerated)
	}
	for _, c := range s.conns {
		c.usedUnseen = c.usedUnseen || c.idle() && c.protectedUntil != 0 // the end of that counts as a use
		scanned.idleDirect += count(c.idleDirect())
		scanned.evictable += count(c.evictable())
		scanned.readable += count((c.phase == established || c.ending.inGoodbye) && c.held == 0 && c.hasData)
	}
	if kept != scanned || (pl.victims.all.Cheapest() != nil) != (kept.evictable > 0 && s.cfg.Balanced) {
		s.failf("counters: the pool has %+v, a scan finds %+v", kept, scanned)
	}
	for k := range pl.classes.inOrder.All() {
		var scanned classTurns
		for p := range pl.peers.all.All() {
			if p.class == k {
				scanned.slots.Movable += int(p.movable)
				scanned.slots.Single += count(p.movable == 1)
				for c := range p.conns.All() {
					scanned.draining += count(c.closeReason == ReasonYielded && c.state.established())
				}
			}
		}
		if scanned != k.turns || scanned.slots.Movable > pl.conns.all.Len() {
			s.failf("counters: class %s has %+v, a scan finds %+v", k.name(), k.turns, scanned)
		}
	}
	delivered := 0
	for c := range pl.conns.all.All() {
		delivered += count(c.delivered && c.state == stateLeased)
	}
	if pl.forwarding.delivered != delivered || pl.forwarding.unclaimed > pl.forwarding.delivered {
		s.failf("counters: the pool has %+v, a scan finds %d delivered leases", pl.forwarding, delivered)
	}
	for p := range pl.peers.cache.All() {
		if !p.inAll.Listed() || !p.source.known() || p.source.isPunch() && p.follower == nil || p.conns.Len()+p.waiters.Len() > 0 {
			s.failf("the cache holds %s, with contact %+v", p.name, p.source.contact)
		}
	}
}

func (s *sim) checkPeerCounters(p *peer) {
	var scanned [5]int
	for c := range p.conns.All() {
		scanned[0] += count(c.state.established())
		scanned[4] += count(c.closeReason == ReasonNone && c.state.established())
		if c.try != nil && c.contact != nil {
			scanned[1] += count(c.state == stateReserving)
			scanned[2] += count(c.state == stateHandshaking)
		}
		scanned[3] += count(c.inLeases.In(&p.class.leases.long))
		if leased := c.leases > 0 && c.state.established(); leased != (c.inLeases.Listed()) {
			s.failf("counters: connection %d has %d leases, but listed is %t", c.id, c.leases, !leased)
		}
	}
	if kept := [...]int{p.count.established, p.reserving, p.handshaking, int(p.history.longLeases), p.count.reusable}; kept != scanned {
		s.failf("counters: %s has %v, a scan finds %v", p.name, kept, scanned)
	}
	var inbound, preferred int
	for c := range p.conns.All() {
		reusable := c.closeReason == ReasonNone && c.state.established()
		inbound += count(reusable && c.accepted())
		preferred += count(reusable && c.preferred)
	}
	if inbound != int(p.count.inbound) || preferred != int(p.count.preferred) {
		s.failf("counters: %s has %+v, a scan finds %d and %d", p.name, p.count, inbound, preferred)
	}
	if p.lineup.Timely()+p.lineup.Late() != p.waiters.Len() || (p.lineup.LatestDue() == nil) != (p.lineup.Timely() == 0) {
		s.failf("counters: %s has %d waiters, %d timely and %d late", p.name, p.waiters.Len(), p.lineup.Timely(), p.lineup.Late())
	}
	_, timed := p.timer.Key()
	if p.conns.Len()+p.waiters.Len()+p.runOns == 0 && p.adoptions.all.Len() == 0 && p.job == nil &&
		!timed && p.own == nil && p.settings.Min == 0 && !p.paused && !p.inCache.Listed() {
		s.failf("state is left for %s", p.name)
	}
}

// checkNotAsleep looks for a reason why p has fewer connections than it wants.
func (s *sim) checkNotAsleep(p *peer) {
	pl, k, reusable, punchConnected := s.pl, p.class, false, false
	if p.nextLease(s.now) != 0 {
		return
	}
	for c := range p.conns.All() {
		usable := c.state.established() && c.closeReason == ReasonNone
		if usable && p.waiters.Len() > 0 && c.state != stateReadable && c.leases < c.maxLeases && !c.surplus() && (c.leases > 0 && c == p.available() || !s.heldByRules(p)) {
			s.failf("asleep: %s waits beside connection %d", p.name, c.id)
		}
		reusable = reusable || usable
		punchConnected = punchConnected || c.contact != nil && c.contact.Punched
	}
	if p.waiters.Len() > 0 && p.available() != nil {
		return
	}
	warming := p.waiters.Len() <= p.dials.Len() || k.own.MinInterval > 0 && p.dials.Len() > 0
	if warming && (p.settings.Min <= p.count.established+p.dials.Len() || !pl.peers.keepsWarm(p) || s.closed || p.series.warmAfter > s.now) {
		return
	}
	wake, _ := p.timer.Key()
	switch {
	case p.limit() > 0 && p.conns.Len() >= p.limit(), p.source.punchedOut && punchConnected:
	case p.series.restUntil > s.now && wake != 0 && wake <= p.series.restUntil, p.series.outOfTries && reusable, p.job != nil:
	case p.dials.Len()+p.lingering >= cmp.Or(s.cfg.MaxConnecting, p.slowStart.Dials()), p.dials.Len() > 0 && (p.series.failures > 0 || p.punching()):
	case p.source.contact == nil && s.gateShut(pl.addresses.resolvers, p) && !p.nested:
	case p.source.contact != nil && p.gate == pl.addresses.lookups && (s.gateShut(pl.addresses.lookups, p) || pl.exhaustion.active()):
	case p.lookupUnderWay():
	case p.source.dialable == nil:
		s.failf("asleep: %s could be resolved, in stage %v with %+v", p.name, p.stages.stage, p.series)
	case pl.exhaustion.active(), p.gate == k.dials && pl.holdBackEnds(k) != never, s.heldByRules(p):
	case k.mustShrink(), k.atMax() && (warming || k.idle.Direct() == 0):
	case warming && !k.dials.hasPermit(), warming && k.dials.main().Len() > 0:
	case warming && (pl.admission.queued() > 0 || pl.classes.permits.Busy() >= s.cfg.MaxConnectingTotal || pl.slots.open >= s.cfg.MaxConnections):
	case !warming && (s.gateShut(k.dials, p) || s.roomFor(k, p.place.Contends()) == 0):
	default:
		s.failf("asleep: %s (dedicated %t, %+v) could dial, in stage %v and lane %d (binding %t) of %s (parked %t), with %+v and %+v",
			p.name, p.dedicated, *p.holder, pl.concrete(p.stages.stage, k), p.lane, k.binding(p.lane), k.name(), k.parked(), pl.counts(), pl.ClassStats())
	}
}

// gateShut reports whether p has a reason to be waiting at g.
func (s *sim) gateShut(g *gate, p *peer) bool {
	switch {
	case p.gate != g:
		return false
	case !p.place.Contends() && (4*g.permits.Running() >= 3*g.limit() || p.place.In(queue.Late) && g.contenders() > 0):
		return true
	}
	return !g.hasPermit() && !s.mayDisplace(g, p.place.Contends())
}

// mayDisplace looks for stalled work at g that has to give way.
func (s *sim) mayDisplace(g *gate, contender bool) bool {
	var running []*work
	for _, j := range s.jobs {
		running = append(running, &j.work)
	}
	for _, c := range s.conns {
		if c.stalled() && (c.orphan() || !c.punched) {
			running = append(running, &c.try.work)
		}
	}
	stalled, unprotected := 0, false
	for _, pm := range running {
		if pm.gate != g || !pm.permit.Stalled() {
			continue
		}
		if pm.peer.waiters.Len() == 0 && (pm.job != nil || pm.peer.dials.First() == pm.conn) {
			return true
		}
		stalled, unprotected = stalled+1, unprotected || !g.permits.Protects(&pm.permit)
	}
	return contender && unprotected && 4*stalled > g.usable() && s.now >= g.displacesAt()
}

// roomFor returns how many slots the eviction rules offer now.
func (s *sim) roomFor(k *class, contender bool) int {
	pl := s.pl
	if pl.slots.open > s.cfg.MaxConnections {
		return 0
	}
	room, punched := s.cfg.MaxConnections-pl.slots.open+count(s.mayDisplace(k.dials, contender)), 0
	for _, c := range s.conns {
		room += count(c.idleDirect())
		punched += count(c.evictable() && c.link.Punched)
	}
	if held := pl.victims.direct > pl.victims.all.Direct() || pl.slots.closing > pl.slots.owed; held && !s.cfg.Balanced {
		grace := s.cfg.PunchedGrace
		punched = min(punched, count(grace > 0 && s.now-max(pl.admission.blockedSince, pl.victims.lastSacrifice) >= grace))
	}
	return room + punched
}

func (s *sim) checkAdoptionsNotAsleep() {
	for _, w := range s.waiters {
		if !w.Adoption || !w.inList.Listed() {
			continue
		}
		if limit := s.limitOf(w.peer); (limit == 0 || w.Waiter.peer.conns.Len() < limit) && s.roomFor(w.Waiter.peer.class, true) > 0 {
			s.failf("asleep: an adoption for %s could have a slot", w.Peer)
		}
	}
	if s.arrivals > s.pl.inbound.acceptors && !s.closed && !s.pl.exhaustion.active() && !s.pl.inbound.full() &&
		(s.pl.slots.open < s.cfg.MaxConnections || s.pl.slots.open == s.cfg.MaxConnections && s.anyConn((*simConn).idleDirect)) {
		s.failf("asleep: an arrival could be accepted")
	}
}
