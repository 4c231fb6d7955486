package ports

import (
	"net/netip"
	"slices"
	"time"
)

// With fewer slots than addresses, the addresses take turns. A turn outlasts a round
// trip. The two ends' turns differ, so that they come to be on the same address.
const clientTurn, serverTurn = time.Second, 1500 * time.Millisecond

// A Plan says what to punch.
type Plan struct {
	Local            netip.AddrPort
	Remotes          []netip.AddrPort
	Server, Datagram bool
	// Deadline is when the try ends.
	Deadline time.Duration
}

// A Punch is a try of a punched contact, until it is down to one socket.
type Punch struct {
	Plan
	try   Try
	set   *Set
	host  Host
	began time.Duration
	// port is nil while the punch does not listen.
	port *port
	// candidates are oldest first.
	candidates []*candidate
	// nextAddr is the address whose turn comes next.
	nextAddr int
	// useless holds, for each address, the error that has ruled it out.
	useless []error
	// inUseSince holds, for each address, since when its dials have met ErrPairInUse.
	inUseSince []time.Duration
	// refused has a bit for each address that has refused a dial.
	refused uint64
	// stirredAt is when a connection last came up, or was turned away.
	stirredAt time.Duration
	early     []earlyArrival
	ended     bool
}

// NewPunch returns a punch that starts with its first Round.
func (s *Set) NewPunch(plan Plan, try Try) *Punch {
	return &Punch{
		Plan: plan, try: try, set: s, host: s.host, began: s.host.Now(),
		useless: make([]error, len(plan.Remotes)), inUseSince: make([]time.Duration, len(plan.Remotes)),
	}
}

// Round replaces the sockets that have been refused, and acts on the time that has
// passed. Call it about every 100 ms.
func (p *Punch) Round() {
	switch {
	case p.ended:
	case p.Datagram:
		p.datagramRound()
	default:
		p.streamRound()
	}
}

func (p *Punch) streamRound() {
	if p.port == nil {
		if err := p.joinPort(); err != nil {
			p.fail(err)
			return
		}
	}
	if p.port != nil {
		p.port.round()
	}
	p.takeOver()
	if p.choose(); !p.hasConnection() {
		p.dialInTurn()
	}
}

// dialInTurn dials the addresses that have no socket, as far as the slots go.
func (p *Punch) dialInTurn() {
	turn := clientTurn
	if p.Server {
		turn = serverTurn
	}
	first := p.nextAddr
	for i := range p.Remotes {
		addr := (first + i) % len(p.Remotes)
		if p.useless[addr] != nil || slices.ContainsFunc(p.candidates, func(c *candidate) bool { return c.addr == addr }) {
			continue
		}
		if p.ended || p.room() <= 0 && !p.dropUnanswered(turn) {
			return
		}
		p.nextAddr = addr + 1
		p.dial(addr)
	}
}

// room returns how many of the punch's slots have no socket. A port with no Listener
// costs each of its punches one, since any of them may be the last to leave.
func (p *Punch) room() int {
	room := p.try.Slots() - len(p.candidates)
	if pt := p.port; pt != nil && (pt.listener == nil || pt.held != nil && pt.held.lender == p) {
		room--
	}
	return room
}

// makeRoom reports whether a slot is free, once a dial has given way if need be.
func (p *Punch) makeRoom() bool { return p.room() > 0 || p.dropUnanswered(0) }

// expects reports whether remote is on one of the punch's hosts, and whether its
// port is the expected one too. A NAT may have changed that.
func (p *Punch) expects(remote netip.AddrPort) (host, exact bool) {
	for addr, a := range p.Remotes {
		if p.useless[addr] == nil && a.Addr().WithZone("") == remote.Addr().WithZone("") {
			host, exact = true, exact || a.Port() == remote.Port()
		}
	}
	return host, exact
}

// ruleOut gives up an address, and the punch with the last one.
func (p *Punch) ruleOut(addr int, err error) {
	if p.useless[addr] = err; !slices.Contains(p.useless, nil) {
		p.fail(p.useless[0])
	}
}

func (p *Punch) win(c *candidate) {
	p.candidates = without(p.candidates, c)
	if p.port != nil {
		p.port.rejectLateSockets(p.Remotes, c.Socket)
	}
	p.End()
	p.try.Won(c.Socket)
}

func (p *Punch) fail(err error) {
	p.End()
	p.try.Failed(err)
}

// End closes the punch's sockets. It may be called again.
func (p *Punch) End() {
	p.ended, p.early = true, nil
	for len(p.candidates) > 0 {
		p.drop(p.candidates[0])
	}
	p.leavePort()
}
