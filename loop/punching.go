package loop

import (
	"errors"
	"os"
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
	// probes has a place for each address, and a last one for an accepted socket.
	probes []*probe
}

// A probe is one socket of a punch.
type probe struct {
	established
	punch *punch
	place int
	// upAt is when it connected, or 0.
	upAt time.Duration
}

func (p *punch) acceptPlace() int { return len(p.probes) - 1 }

// pulse starts c's punch, or replaces the sockets that have been refused.
func (r *reactor) pulse(c *connection) {
	if !c.connecting() {
		return
	}
	contact := c.pooled.Contact()
	if c.punch == nil {
		c.punch = &punch{conn: c, route: routeOf(contact), probes: make([]*probe, contact.Addrs+1)}
	}
	p := c.punch
	if contact.Datagram {
		r.pulseDatagrams(p)
		return
	}
	if err := r.joinPort(p); err != nil {
		r.pool.TryFailed(c.pooled, err, socketFault(err))
		return
	}
	if r.pulsePort(p.port); c.punch == nil || r.choose(p) {
		return
	}
	if slices.ContainsFunc(p.probes, func(b *probe) bool { return b != nil && b.upAt != 0 }) {
		return
	}
	for addr := range contact.Addrs {
		if p.probes[addr] == nil && !r.launch(p, addr, netpoll.Writable) {
			return
		}
	}
}

// launch connects to one address. It reports false if that has failed the try.
func (r *reactor) launch(p *punch, addr int, interest netpoll.Interest) bool {
	contact := p.conn.pooled.Contact()
	fd, err := startConnect(contact, addr)
	if err == nil {
		err = r.addProbe(p, addr, established{fd: fd}, interest)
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

func (r *reactor) addProbe(p *punch, place int, e established, interest netpoll.Interest) error {
	b := &probe{established: e, punch: p, place: place}
	p.probes[place] = b
	err := r.register(&b.established, b, interest)
	if err != nil {
		r.dropProbe(b)
	}
	return err
}

func (r *reactor) dropProbe(b *probe) {
	r.discard(b.established)
	b.punch.probes[b.place] = nil
}

func (b *probe) ready(r *reactor, _ netpoll.Event) {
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
		if b.upAt = r.now; err != nil || r.register(&b.established, b, netpoll.Readable) != nil {
			r.dropProbe(b)
		}
	}
	if !r.choose(p) {
		p.port.ready(r, netpoll.Event{})
	}
}

// choose drops the dead sockets, and ends the punch if it is clear which one stays.
func (r *reactor) choose(p *punch) (ended bool) {
	var live []*probe
	for _, b := range p.probes {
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
			r.dropProbe(b)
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

func (r *reactor) win(b *probe) {
	p := b.punch
	p.probes[b.place] = nil
	r.shunLosers(b)
	r.endPunch(p.conn)
	r.dialled(p.conn, b.established)
}

func (r *reactor) endPunch(c *connection) {
	p := c.punch
	if p == nil {
		return
	}
	c.punch = nil
	for _, b := range p.probes {
		if b != nil {
			r.dropProbe(b)
		}
	}
	r.leavePort(p)
}
