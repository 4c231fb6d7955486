package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/addrs"
	"github.com/berth/berth/pool/internal/clock"
	"github.com/berth/berth/pool/internal/list"
)

// A try is the state of a connection until it is established.
type try struct {
	// work is set only for a dial.
	work work
	// began includes the time that went on resolving, and admitted does not. The try
	// has started once it has its slot.
	began, admitted, started, connected time.Duration
	deadline                            time.Duration
	// nextStep is when to race another address, to start a punch's next round, or to
	// look at a handshake.
	nextStep time.Duration
	// movingUntil keeps a dial's handshake from stalling.
	movingUntil time.Duration
	race        addrs.Race
	worst       addrFailure
	// inner is nil until its Dial asks for a socket.
	inner         *innerDials
	handshakeFrom *Contact

	// owed counts the victims whose slots it gets when they have closed.
	owed      int
	adoption  *Waiter
	blockedBy Stage
	// asker is the checkout of a connection that has just joined its peer.
	asker *Waiter
	// nth is how many dials its peer had in flight once it had started.
	nth int
	// isRetry says that the series already had a failure when this try began.
	isRetry bool
	// replaces marks an accept at max_inbound or a dial at its class's max, which needs its own victim's slot and no other.
	replaces bool
	// tolerated marks a stalled inbound handshake that is left to run.
	tolerated    bool
	inHandshakes list.Node[Conn]
}

// dial starts a try for p, for which admission has found room. victim, if not nil, closes for it.
func (pl *Pool) dial(p *peer, victim *Conn, reason Reason) {
	pl.peers.mark(p)
	if p.addressesExpired(pl.clock.Now) {
		p.dequeue()
		p.source.dropAddresses()
		p.lostTurn = true
		return
	}
	if err := p.missingHook(); err != nil {
		p.dequeue()
		pl.failTry(p, nil, failure{StageResolve, pl.clock.Now, err, FaultPermanent})
		return
	}
	p.class.dials.endTurn(p)
	p.dequeue()
	p.noteTake()
	origin, replaces := originDialled, p.class.atMax()
	if p.dedicated && !p.source.dialable.Joins {
		origin = originDedicated
	}
	c := pl.conns.add(p, origin, p.source.dialable.Punched)
	c.contact = p.source.dialable
	c.takeHooks(&p.source.hooks)
	t := c.try
	t.began, t.replaces = t.began-p.resolveTook, replaces
	t.isRetry, t.blockedBy = p.series.failures > 0, pl.report.takeLongestStage(p)
	p.resolveTook, p.lostTurn = 0, false
	p.series.noteDial()
	if c.punched {
		p.distrustContact() // each punch needs the other end told again
	}
	p.dials.Push(&c.inList, c)
	p.reserving++
	t.nth = p.dials.Len()
	t.work.conn = c
	t.work.takePermit(p.class.dials, p)
	pl.reserve(c, victim, reason)
}

// begin sets c going now that it has its slot.
func (pl *Pool) begin(c *Conn) {
	t := c.try
	t.started = pl.clock.Now
	pl.clock.Stop(&c.timer)
	switch c.origin {
	case originAccepted:
		pl.beginAccept(c)
	case originAdopted:
		pl.beginAdoption(c)
	default:
		pl.report.created(c)
		c.peer.reserving--
		pl.setState(c, stateConnecting)
		t.deadline = c.peer.tryDeadline(t.began, pl.clock.Now)
		t.work.start()
		if c.punched {
			pl.punchRound(c)
		} else {
			pl.addresses.startRace(c)
		}
	}
	if c.count(); c.state == stateConnecting {
		c.armTry(pl.clock)
	}
}

// armTry sets the timer of a connection that is not yet established.
func (c *Conn) armTry(clk *clock.Clock[expirer]) {
	clk.Arm(&c.timer, c.try.deadline, c.try.nextStep, c.protectedUntil)
}

func (pl *Pool) tryExpired(c *Conn) {
	switch t := c.try; {
	case c.state == stateReserving:
		pl.unreserve(c)
		return
	case pl.clock.Reached(c.protectedUntil):
		pl.handshakeStalled(c)
	case pl.clock.Reached(t.deadline):
		pl.TryFailed(c, &tryTimeout{c.stage(), pl.clock.Now - t.began}, FaultPeer)
		return
	case !pl.clock.Reached(t.nextStep):
	case c.state == stateHandshaking:
		t.nextStep = 0
		pl.look(c)
	case c.punched:
		pl.punchRound(c)
	default:
		pl.race(c)
	}
	c.armTry(pl.clock)
}

// TryFailed says that c cannot be established.
func (pl *Pool) TryFailed(c *Conn, err error, fault Fault) {
	switch {
	case c.try == nil:
	case c.dialled() && c.closeReason == ReasonCleared:
		// It says nothing of the peer as it is since the Clear.
		pl.report.dialFailed()
		pl.close(c, ReasonFailed, err)
	case c.dialled():
		pl.failTry(c.peer, c, failure{c.stage(), c.try.began, err, c.try.faultOfDial(fault)})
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
	pl.endInner(c, true)
	pl.slots.cancelDebts(t, t.owed)
	pl.inbound.endTry(c)
	pl.victims.remove(c)
	c.try = nil
	if !c.dialled() {
		return
	}
	c.inList.Unlink()
	t.work.end()
	switch c.state {
	case stateReserving:
		p.reserving--
	case stateHandshaking:
		p.handshaking--
	}
}

// abortTries ends p's job and dials without counting a failure.
func (pl *Pool) abortTries(p *peer, reason Reason) {
	pl.addresses.cancelJob(p)
	for c := range p.dials.All() {
		pl.close(c, reason, nil)
	}
}
