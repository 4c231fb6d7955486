package ports

// answers is how many datagrams tell the other end that it got through.
const answers = 3

func (p *Punch) datagramRound() {
	if len(p.candidates) == 0 {
		p.dial(0)
	}
	if len(p.candidates) > 0 && p.candidates[0].cancel == nil {
		p.host.SendEmpty(p.candidates[0].FD)
	}
}

// hearDatagram ends a punch as soon as anything arrives from the other end.
func (p *Punch) hearDatagram(c *candidate) {
	if !p.host.HeardFromPeer(c.FD) || p.host.Connected(&c.Socket) != nil {
		return
	}
	for range answers {
		p.host.SendEmpty(c.FD)
	}
	p.win(c)
}
