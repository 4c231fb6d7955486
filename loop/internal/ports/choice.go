package ports

import (
	"cmp"
	"slices"
	"syscall"
	"time"
)

// A punch can raise several connections between the same two ends. They agree on
// one without a byte of protocol: the client end keeps one and closes the rest,
// and the Server end takes the one that carries data or outlasts the others.
//
// The client can keep only a connection that the Server end has answered, so that
// end waits until it has just one such. It cannot see a half-open connection of its
// listener, nor outside Linux any half-open one, so it also waits for those to complete.
const (
	// clientWait lets the other end refuse a connection that it has no room for.
	clientWait = 50 * time.Millisecond
	// serverWait and a round trip let the client end's closes arrive.
	serverWait = 250 * time.Millisecond
	// contestedTrips replaces that one round trip when there are several addresses.
	// A close that was lost is sent again after three.
	contestedTrips = 4
	// longRoundTrip stands in for one that the kernel does not tell.
	longRoundTrip = 500 * time.Millisecond
	// maxAnswered gives up on a connection whose answer has been lost four times.
	maxAnswered = 8 * time.Second
)

func roundTrip(k Kernel, s Socket) time.Duration { return cmp.Or(k.RoundTrip(s.FD), longRoundTrip) }

// choose drops the dead sockets, and ends the punch if it is clear which one stays.
func (p *Punch) choose() {
	var live []*candidate
	for _, c := range slices.Clone(p.candidates) {
		if c.state == answered && p.age(c) >= maxAnswered {
			p.drop(c)
		}
		if c.state != up {
			continue
		}
		switch n, err := p.host.Peek(c.FD); {
		case n > 0:
			p.win(c)
			return
		case err == syscall.EAGAIN:
			live = append(live, c)
		default:
			p.drop(c)
		}
	}
	if p.Server {
		if len(live) == 1 && p.outlasted(live[0]) {
			p.win(live[0])
		}
	} else if i := slices.IndexFunc(live, func(c *candidate) bool { return c.addr == accepted || p.age(c) >= clientWait }); i >= 0 {
		p.win(live[i])
	}
}

// outlasted reports whether the client end cannot have kept another than last.
func (p *Punch) outlasted(last *candidate) bool {
	wait := roundTrip(p.host, last.Socket)
	if len(p.Remotes) > 1 {
		wait *= contestedTrips
	}
	if p.host.Now()-p.stirredAt < serverWait+wait {
		return false
	}
	for _, c := range slices.Clone(p.candidates) {
		if c.state == dialling && !p.checkDial(c) {
			continue
		}
		if c.state == answered {
			return false
		}
	}
	return true
}
