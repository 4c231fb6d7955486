package pool

import "time"

// inboundHandshakeTimeout is the deadline of an accepted connection's try.
const inboundHandshakeTimeout = 10 * time.Second

// A try is the state of a connection until it is established.
type try struct {
	// Only a dial holds its permit.
	permit
	// began includes the time that went on resolving; admitted does not. The try
	// has started once it has its slot.
	began, admitted, connected time.Duration
	deadline                   time.Duration
	// nextStep is when to race another address, to start a punch's next round, or to
	// look at a handshake.
	nextStep time.Duration
	// movingUntil keeps a dial's handshake from stalling.
	movingUntil time.Duration
	race

	// owed counts the victims whose slots it gets when they have closed.
	owed      int
	adoption  *Waiter
	blockedBy Stage
	// isRetry says that the series already had a failure when this try began.
	isRetry bool
	// replacesInbound marks an accept at max_inbound, which needs its own victim's slot.
	replacesInbound bool
	// tolerated marks a stalled inbound handshake that is left to run.
	tolerated    bool
	inHandshakes node[Conn]
}

// dial starts a try for p, once admission has found room for it. victim,
// if not nil, gives up its permit.
func (pl *Pool) dial(p *peer, victim *permit) {
	// Choose the victim first: dequeueing p and taking its permit would change the choice.
	var closing *Conn
	if victim != nil {
		closing = victim.conn
	} else if pl.open >= pl.cfg.MaxConnections {
		closing = pl.victim(p.contends())
	}
	origin := originDialled
	if p.dedicated {
		origin = originDedicated
	}
	c := pl.newConn(p, origin, p.dialable.Punched)
	c.contact = p.dialable
	c.try.began -= p.resolveTook
	c.try.isRetry = p.failures > 0
	c.try.blockedBy = pl.takeLongestStage(p)
	p.resolveTook, p.lostTurn, p.wantsFreshTry, p.displacedAt = 0, false, false, 0
	if c.punched {
		// Each punch needs the other end told again.
		p.distrustContact()
	}
	p.dequeue()
	p.dials.push(&c.inList, c)
	p.reserving++
	c.try.conn = c
	c.try.take(&pl.dialling, p)
	pl.reserve(c, closing)
}

// begin sets c going now that it has its slot.
func (pl *Pool) begin(c *Conn) {
	t := c.try
	t.started = pl.now
	pl.timers.Remove(&c.timer)
	if c.accepted() {
		pl.accept(c)
		return
	}
	pl.assignID(c)
	if c.origin == originAdopted {
		pl.adopt(c)
		return
	}
	c.peer.reserving--
	pl.totals.Dials++
	pl.setState(c, stateConnecting)
	t.deadline = pl.tryDeadline(c.peer, t.began)
	pl.watchForStall(&t.permit)
	if c.punched {
		pl.punchRound(c)
	} else {
		pl.startRace(c)
	}
	pl.armTry(c)
}

func (pl *Pool) assignID(c *Conn) {
	pl.lastID++
	c.id = pl.lastID
	if pl.detail >= DetailLifecycle {
		pl.report(c.event(EventConnCreated))
	}
}

func (pl *Pool) armTry(c *Conn) { pl.arm(&c.timer, c.try.deadline, c.try.nextStep) }

func (pl *Pool) tryExpired(c *Conn) {
	t := c.try
	if c.state == stateReserving {
		pl.unreserve(c)
		return
	}
	if pl.reached(t.deadline) {
		pl.TryFailed(c, &tryTimeout{c.stage(), pl.now - t.began}, FaultPeer)
		return
	}
	if pl.reached(t.nextStep) {
		switch {
		case c.state == stateHandshaking:
			t.nextStep = 0
			pl.askIfAnswered(c)
		case c.punched:
			pl.punchRound(c)
		default:
			pl.race(c)
		}
	}
	pl.armTry(c)
}

// Connected says that c is down to one connected socket. Its handshake comes
// next, and ends with [Pool.Established] or [Pool.TryFailed].
func (pl *Pool) Connected(c *Conn) {
	if c.state != stateConnecting {
		return
	}
	pl.exhaustions = 0
	pl.takeSlots(c, 1-c.slots)
	pl.owed, c.try.owed = pl.owed-c.try.owed, 0
	pl.setState(c, stateHandshaking)
	c.try.connected, c.try.nextStep = pl.now, 0
	pl.armTry(c)
	pl.beginHandshake(c)
	if c.accepted() {
		pl.assignID(c)
		return
	}
	c.peer.handshaking++
}

// TryFailed says that c cannot be established.
func (pl *Pool) TryFailed(c *Conn, err error, fault Fault) {
	switch {
	case c.try == nil:
	case c.dialled() && c.closeReason == ReasonCleared:
		// It says nothing of the peer as it is since the Clear.
		pl.totals.DialFailures++
		pl.close(c, ReasonFailed, err)
	case c.dialled():
		pl.failTry(c.peer, c, c.stage(), c.try.began, err, fault)
	default:
		if fault == FaultDescriptors {
			pl.exhaust(err)
		}
		pl.close(c, ReasonFailed, err)
	}
}

// endTry gives back what c held as a try.
func (pl *Pool) endTry(c *Conn) {
	t, p := c.try, c.peer
	c.try = nil
	pl.owed -= t.owed
	pl.endHandshake(c, t)
	if c.accepted() && c.state == stateReserving {
		pl.countAcceptor(t, -1)
	}
	if !c.dialled() {
		return
	}
	c.inList.unlink()
	pl.giveBack(&t.permit)
	switch c.state {
	case stateReserving:
		p.reserving--
	case stateHandshaking:
		p.handshaking--
	}
}

// abortTries ends p's job and dials without counting a failure.
func (pl *Pool) abortTries(p *peer, reason Reason, err error) {
	pl.cancelJob(p)
	for c := range p.dials.all() {
		pl.close(c, reason, err)
	}
}
