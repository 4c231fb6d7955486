package loop

import (
	"errors"
	"os"
	"reflect"
	"slices"
	"syscall"
	"time"

	"github.com/berth/berth/netpoll"
	"github.com/berth/berth/pool"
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

// A punch is a try of a HolePunched contact, until it is down to one socket.
type punch struct {
	conn  *connection
	route *route
	port  *port
	// candidates has a place for each address, and a last one for an accepted socket.
	candidates []*candidate
}

// A candidate is one socket of a punch.
type candidate struct {
	polledFD
	punch *punch
	place int
	// upAt is when it connected, or 0.
	upAt time.Duration
}

func (p *punch) acceptPlace() int { return len(p.candidates) - 1 }

// punchRound starts c's punch, or replaces the sockets that have been refused.
func (r *reactor) punchRound(c *connection) {
	if !c.connecting() {
		return
	}
	contact := c.pooled.Contact()
	if c.punch == nil {
		c.punch = &punch{conn: c, route: routeOf(contact), candidates: make([]*candidate, contact.Addrs+1)}
	}
	p := c.punch
	if contact.Datagram {
		r.datagramRound(p)
		return
	}
	if c.pooled.Slots() >= contact.Addrs+2 {
		if err := r.joinPort(p); err != nil {
			r.pool.TryFailed(c.pooled, err, socketFault(err))
			return
		}
		r.portRound(p.port)
	}
	if c.punch == nil || r.choose(p) {
		return
	}
	if slices.ContainsFunc(p.candidates, func(b *candidate) bool { return b != nil && b.upAt != 0 }) {
		return
	}
	for addr := range min(contact.Addrs, c.pooled.Slots()) {
		if p.candidates[addr] == nil && !r.launch(p, addr, netpoll.Writable) {
			return
		}
	}
}

// launch connects to one address. It reports false if that has failed the try.
func (r *reactor) launch(p *punch, addr int, interest netpoll.Interest) bool {
	contact := p.conn.pooled.Contact()
	fd, err := startConnect(contact, addr)
	if err == nil {
		err = r.addCandidate(p, addr, polledFD{fd: fd}, interest)
	}
	// A refusal is normal. So is a pair of ports that is in use: the other end's
	// connection may be waiting to be accepted, or an old one may linger.
	call, _ := errors.AsType[*os.SyscallError](err)
	if err == nil || call != nil && call.Syscall == "connect" && socketFault(err) != pool.FaultDescriptors {
		return true
	}
	r.pool.TryFailed(p.conn.pooled, dialError(contact, addr, err), socketFault(err))
	return false
}

func (r *reactor) addCandidate(p *punch, place int, e polledFD, interest netpoll.Interest) error {
	b := &candidate{polledFD: e, punch: p, place: place}
	p.candidates[place] = b
	err := r.register(&b.polledFD, b, interest)
	if err != nil {
		r.dropCandidate(b)
	}
	return err
}

func (r *reactor) dropCandidate(b *candidate) {
	r.discard(b.polledFD)
	b.punch.candidates[b.place] = nil
}

func (b *candidate) ready(r *reactor, _ netpoll.Event) {
	p := b.punch
	if p.conn.pooled.Contact().Datagram {
		r.hearDatagram(b)
		return
	}
	if b.upAt == 0 {
		var err error
		if b.local, b.remote, err = netpoll.Connected(b.fd); err == syscall.EINPROGRESS {
			return
		}
		if b.upAt = r.now; err != nil || r.register(&b.polledFD, b, netpoll.Readable) != nil {
			r.dropCandidate(b)
		}
	}
	if !r.choose(p) && p.port != nil {
		p.port.ready(r, netpoll.Event{})
	}
}

// choose drops the dead sockets, and ends the punch if it is clear which one stays.
func (r *reactor) choose(p *punch) (ended bool) {
	var live []*candidate
	for _, b := range p.candidates {
		if b == nil || b.upAt == 0 {
			continue
		}
		switch n, err := netpoll.Peek(b.fd); {
		case n > 0:
			r.win(b)
			return true
		case err == syscall.EAGAIN:
			live = append(live, b)
		default:
			r.dropCandidate(b)
		}
	}
	for _, b := range live {
		age := r.now - b.upAt
		if p.route.contact.Server && len(live) == 1 && age >= serverWait ||
			!p.route.contact.Server && (b.place == p.acceptPlace() || age >= clientWait) {
			r.win(b)
			return true
		}
	}
	return false
}

func (r *reactor) win(b *candidate) {
	p := b.punch
	p.candidates[b.place] = nil
	r.rejectLateSockets(b)
	r.endPunch(p.conn)
	r.dialled(p.conn, b.polledFD)
}

func (r *reactor) endPunch(c *connection) {
	p := c.punch
	if p == nil {
		return
	}
	c.punch = nil
	for _, b := range p.candidates {
		if b != nil {
			r.dropCandidate(b)
		}
	}
	r.leavePort(p)
}

// punchAnswers is how many datagrams tell the other end that it got through.
const punchAnswers = 3

// sendEmpty sends a datagram that opens a NAT mapping and that no Read returns.
// Like any other, it may be lost.
func sendEmpty(fd int) { _, _ = syscall.Write(fd, nil) }

func (r *reactor) datagramRound(p *punch) {
	if p.candidates[0] == nil {
		r.launch(p, 0, netpoll.Readable)
	}
	if b := p.candidates[0]; b != nil {
		sendEmpty(b.fd)
	}
}

// hearDatagram ends a punch as soon as anything arrives from the other end.
func (r *reactor) hearDatagram(b *candidate) {
	if !heardFromPeer(b.fd) {
		return
	}
	var err error
	if b.local, b.remote, err = netpoll.Connected(b.fd); err != nil {
		return
	}
	for range punchAnswers {
		sendEmpty(b.fd)
	}
	r.win(b)
}

// heardFromPeer reports whether a datagram of the other end's waits. It drops those
// of other peers, which the socket took between its bind and its connect.
func heardFromPeer(fd int) bool {
	peer, err := syscall.Getpeername(fd)
	if err != nil {
		return false
	}
	first := make([]byte, 1)
	for refused := false; ; {
		switch _, from, err := syscall.Recvfrom(fd, first, syscall.MSG_PEEK); {
		case err == nil && reflect.DeepEqual(from, peer):
			return true
		case err == nil:
			_, _ = syscall.Read(fd, first)
		case err == syscall.EAGAIN || refused:
			return false
		default:
			// That was the refusal of an earlier datagram, and one may wait behind it.
			refused = true
		}
	}
}

// refreshMapping holds a punched datagram connection's NAT mapping open, and
// clears away the other end's attempts to do the same.
func (r *reactor) refreshMapping(c *connection) {
	c.socket.Control(sendEmpty)
	if c.leases == 0 && !c.shared && !c.watched {
		r.hasData(c)
	}
}
