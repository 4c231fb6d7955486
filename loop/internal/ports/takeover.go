package ports

import "slices"

// If the other end punches first and nothing stops it, the Listener accepts its
// connection and gives this end the server's part in the handshake. Where the other
// end is the Server, both then wait to be spoken to. So the client end's punch takes
// such a connection over, and starts the handshake afresh.

// An Arrival is a connection that a Listener has accepted.
type Arrival interface {
	// Silent reports whether its handshake still runs, and has moved no byte.
	Silent() bool
	// Surrender returns a new descriptor for it, and starts closing the old one.
	Surrender() (fd int, err error)
	// Closed reports whether that is done, so that nothing else can read it.
	Closed() bool
}

type earlyArrival struct {
	Socket
	Arrival
}

// Consider tells a new punch of a connection whose handshake was already running.
func (p *Punch) Consider(conn Socket, a Arrival) {
	host, exact := p.expects(conn.Remote.IP)
	switch {
	case p.Server || p.Datagram || !host || conn.Local.IP.Port() != p.Local.Port():
	case exact:
		p.early = slices.Insert(p.early, 0, earlyArrival{conn, a})
	default:
		p.early = append(p.early, earlyArrival{conn, a})
	}
}

func (p *Punch) takeOver() {
	for _, c := range p.candidates {
		if c.state == takingOver && c.from.Closed() {
			p.cameUp(c)
			return
		}
	}
	p.early = slices.DeleteFunc(p.early, func(a earlyArrival) bool { return !a.Silent() })
	if len(p.early) == 0 || p.hasConnection() {
		return
	}
	// An ordinary client of the same host speaks by then, even if a packet is lost.
	a := p.early[0]
	if p.host.Now()-p.began < serverWait+contestedTrips*roundTrip(p.host, a.Socket) || !p.makeRoom() {
		return
	}
	p.early = p.early[1:]
	if fd, err := a.Surrender(); err == nil {
		c := &candidate{Socket: Socket{FD: fd, Local: a.Local, Remote: a.Remote}, addr: accepted, from: a.Arrival}
		p.enter(c, takingOver)
		p.candidates = append(p.candidates, c)
	}
}
