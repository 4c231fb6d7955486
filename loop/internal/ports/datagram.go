package ports

import "time"

// A datagram that reaches a masquerading router before its own host has sent one
// makes the router change that host's port. So a punch first sends datagrams that
// open its own NAT, and expire before they reach the other's.
const (
	// openerTTL gets past one router.
	openerTTL = 2
	// openersFor is how much later the other end may start.
	openersFor = 1250 * time.Millisecond
	// answers is how many datagrams tell the other end that it got through.
	answers = 3
)

func (p *Punch) datagramRound() {
	if len(p.candidates) == 0 {
		p.dial(0)
	} else if c := p.candidates[0]; c.state == answered && p.age(c) > 0 {
		p.hearDatagram(c)
	} else if c.state == dialling {
		p.sendOpener(c)
	}
}

// sendOpener leaves at least half of the try for datagrams that go all the way.
func (p *Punch) sendOpener(c *candidate) {
	if p.Remotes[0].Addr().Is4() && p.age(c) < min(openersFor, (p.Deadline-c.since)/2) {
		p.host.SendEmptyNear(c.FD, openerTTL)
	} else {
		p.host.SendEmpty(c.FD)
	}
}

// hearDatagram answers the first datagram from the other end, and ends the punch at the
// second, or at the next round. The refusal of an opener can arrive just behind the first,
// and would fail the connection's first write.
func (p *Punch) hearDatagram(c *candidate) {
	if !p.host.HeardFromPeer(c.FD) || p.host.Connected(&c.Socket) != nil {
		return
	}
	for range answers {
		p.host.SendEmpty(c.FD)
	}
	if c.state == answered {
		p.win(c)
	} else {
		p.enter(c, answered)
	}
}
