package ports

import (
	"slices"
	"syscall"
	"time"
)

// A punch can raise several connections between the same two ends. They agree on
// one without a byte of protocol: the client end keeps one and closes the rest,
// and the Server end takes the one that carries data or outlasts the others.
const (
	// clientWait lets the other end refuse a connection that it has no room for.
	clientWait = 50 * time.Millisecond
	// serverWait lets the client end's closes arrive.
	serverWait = 250 * time.Millisecond
)

// choose drops the dead sockets, and ends the punch if it is clear which one stays.
func (p *Punch) choose() {
	var live []*candidate
	for _, c := range slices.Clone(p.candidates) {
		if !c.up() {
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
	for _, c := range live {
		age := p.host.Now() - c.upAt
		if p.Server && len(live) == 1 && age >= serverWait || !p.Server && (c.addr == accepted || age >= clientWait) {
			p.win(c)
			return
		}
	}
}
