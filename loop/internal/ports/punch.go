package ports

import (
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/berth/berth/netpoll"
)

// A Plan says what to punch.
type Plan struct {
	Local            netip.AddrPort
	Remotes          []netip.AddrPort
	Server, Datagram bool
}

// A Punch is a try of a punched contact, until it is down to one socket.
type Punch struct {
	Plan
	try        Try
	set        *Set
	host       Host
	port       *port
	candidates []*candidate
	ended      bool
}

// A candidate is one socket of a punch.
type candidate struct {
	Socket
	// addr is the number of the address that was dialled, or else accepted.
	addr int
	// cancel is set until Dial has opened the socket.
	cancel func()
	// upAt is when it connected, or 0.
	upAt time.Duration
}

const accepted = -1

func (c *candidate) up() bool { return c.upAt != 0 }

// NewPunch returns a punch that starts with its first Round.
func (s *Set) NewPunch(plan Plan, try Try) *Punch {
	return &Punch{Plan: plan, try: try, set: s, host: s.host}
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
	if p.try.Slots() >= len(p.Remotes)+2 {
		if err := p.joinPort(); err != nil {
			p.fail(err)
			return
		}
		p.port.round()
	}
	if p.choose(); slices.ContainsFunc(p.candidates, (*candidate).up) {
		return
	}
	for addr := range min(len(p.Remotes), p.try.Slots()) {
		if !p.ended && !p.has(addr) {
			p.dial(addr)
		}
	}
}

func (p *Punch) has(addr int) bool {
	return slices.ContainsFunc(p.candidates, func(c *candidate) bool { return c.addr == addr })
}

func (p *Punch) canAccept() bool { return !p.has(accepted) }

func (p *Punch) dial(addr int) {
	c := &candidate{addr: addr, cancel: func() {}}
	p.candidates = append(p.candidates, c)
	cancel := p.try.Dial(addr, func(fd int, err error) { p.opened(c, fd, err) })
	if c.cancel != nil {
		c.cancel = cancel
	}
}

func (p *Punch) opened(c *candidate, fd int, err error) {
	c.FD, c.cancel = fd, nil
	switch {
	case fd < 0:
		p.candidates = without(p.candidates, c)
	case p.Datagram:
		err = p.host.Watch(&c.Socket, netpoll.Readable, func() { p.hearDatagram(c) })
	default:
		err = p.host.Watch(&c.Socket, netpoll.Writable, func() { p.ready(c) })
	}
	if err != nil {
		p.fail(err)
	}
}

// take adds a connection that the port has accepted.
func (p *Punch) take(conn Socket) {
	c := &candidate{Socket: conn, addr: accepted}
	p.candidates = append(p.candidates, c)
	p.cameUp(c)
}

func (p *Punch) cameUp(c *candidate) {
	c.upAt = p.host.Now()
	if p.host.Watch(&c.Socket, netpoll.Readable, func() { p.ready(c) }) != nil {
		p.drop(c)
	}
}

func (p *Punch) ready(c *candidate) {
	if !c.up() {
		switch p.host.Connected(&c.Socket) {
		case syscall.EINPROGRESS:
			return
		case nil:
			p.cameUp(c)
		default:
			p.drop(c)
		}
	}
	if p.choose(); p.port != nil {
		p.port.ready()
	}
}

func (p *Punch) drop(c *candidate) {
	p.candidates = without(p.candidates, c)
	if c.cancel != nil {
		c.cancel()
	} else {
		p.host.Discard(c.Socket)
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
	p.ended = true
	for len(p.candidates) > 0 {
		p.drop(p.candidates[0])
	}
	p.leavePort()
}
