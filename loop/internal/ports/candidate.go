package ports

import (
	"cmp"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/berth/berth/netpoll"
)

type state uint8

const (
	// opening waits for Dial to make the socket.
	opening state = iota
	// dialling has not answered the other end, which therefore cannot have chosen it.
	dialling
	// answered has sent a SYN-ACK, or the answer to a datagram, so the other end may hold it to be connected.
	answered
	// takingOver waits for the Listener's handshake to let go of it.
	takingOver
	up
)

// A candidate is one socket of a punch.
type candidate struct {
	Socket
	// addr is the number of the address that was dialled, or else accepted.
	addr  int
	state state
	// ignoresResets lasts until it has answered or connected.
	ignoresResets bool
	// since is when it reached that state.
	since time.Duration
	// cancel is for opening, and from for takingOver.
	cancel func()
	from   Arrival
}

const accepted = -1

func (p *Punch) enter(c *candidate, s state) {
	c.state, c.since = s, p.host.Now()
	if c.ignoresResets && s > dialling {
		c.ignoresResets = false
		p.host.IgnoreResets(c.FD, false)
	}
}

func (p *Punch) age(c *candidate) time.Duration { return p.host.Now() - c.since }

func (p *Punch) hasConnection() bool {
	return slices.ContainsFunc(p.candidates, func(c *candidate) bool { return c.state >= takingOver })
}

func (p *Punch) dial(addr int) {
	// A punch that does not listen can be reached only while it has a socket dialling.
	// A prompt refusal would close that at once, so after one it ignores resets.
	c := &candidate{addr: addr, ignoresResets: p.port == nil && p.refused&(1<<addr) != 0}
	var prepare func(int)
	if c.ignoresResets {
		prepare = func(fd int) { p.host.IgnoreResets(fd, true) }
	}
	p.candidates = append(p.candidates, c)
	c.cancel = p.try.Dial(addr, prepare, func(fd int, err error) { p.opened(c, fd, err) })
}

func (p *Punch) opened(c *candidate, fd int, err error) {
	if err = p.excusePairInUse(c.addr, err); fd < 0 {
		if p.candidates = without(p.candidates, c); err != nil {
			p.ruleOut(c.addr, err)
		} else if !p.Datagram {
			p.refused |= 1 << c.addr
		}
		return
	}
	c.FD = fd
	p.enter(c, dialling)
	if p.Datagram {
		p.sendOpener(c)
		err = p.host.Watch(&c.Socket, netpoll.Readable, func() { p.hearDatagram(c) })
	} else {
		err = p.host.Watch(&c.Socket, netpoll.Writable, func() { p.ready(c) })
	}
	if err != nil {
		p.fail(err)
	}
}

// ErrPairInUse marks the error of a dial whose two ports already carry a connection.
var ErrPairInUse = errors.New("an earlier connection still has this pair of ports, perhaps in TIME_WAIT; punch from another port")

// pairInUseFor is how long that is put up with: the other end's connection may be waiting
// to be accepted, or an old one may be closing. FreeBSD's TIME_WAIT lasts a minute.
const pairInUseFor = 3 * time.Second

// excusePairInUse returns the outcome of a dial, or nil for a pair of ports that may soon be free.
func (p *Punch) excusePairInUse(addr int, err error) error {
	if !errors.Is(err, ErrPairInUse) {
		p.inUseSince[addr] = 0
		return err
	}
	if p.inUseSince[addr] = cmp.Or(p.inUseSince[addr], p.host.Now()); p.host.Now()-p.inUseSince[addr] < pairInUseFor {
		return nil
	}
	return err
}

// take adds a connection that the port has accepted, or turns it away.
func (p *Punch) take(conn Socket) {
	if !p.makeRoom() && !p.giveWayTo(conn) {
		p.host.Discard(conn)
		p.stirredAt = p.host.Now()
		return
	}
	c := &candidate{Socket: conn, addr: accepted}
	p.candidates = append(p.candidates, c)
	p.cameUp(c)
}

// giveWayTo frees a slot for a connection with data from one of the punch's addresses:
// that is the one that the other end has kept. It reports whether it did.
func (p *Punch) giveWayTo(conn Socket) bool {
	i := slices.IndexFunc(p.candidates, func(c *candidate) bool { return c.state == answered || c.state == up && !p.hasData(c.Socket) })
	if _, exact := p.expects(conn.Remote.IP); i < 0 || !exact || !p.hasData(conn) {
		return false
	}
	p.drop(p.candidates[i])
	return true
}

func (p *Punch) hasData(s Socket) bool {
	n, _ := p.host.Peek(s.FD)
	return n > 0
}

func (p *Punch) cameUp(c *candidate) {
	p.enter(c, up)
	p.stirredAt = c.since
	if p.host.Watch(&c.Socket, netpoll.Readable, func() { p.ready(c) }) != nil {
		p.drop(c)
	}
}

func (p *Punch) ready(c *candidate) {
	if c.state != up {
		switch p.host.Connected(&c.Socket) {
		case syscall.EINPROGRESS:
			return
		case nil:
			p.cameUp(c)
		default:
			p.refused |= 1 << c.addr
			p.drop(c)
		}
	}
	if p.choose(); p.port != nil {
		p.port.ready()
	}
}

// checkDial finds out whether c has answered the other end, for which there is no
// event. It reports false if c has failed, and is gone.
func (p *Punch) checkDial(c *candidate) bool {
	switch p.host.Connected(&c.Socket) {
	case syscall.EINPROGRESS:
	case nil:
		p.enter(c, answered)
	default:
		p.drop(c)
		return false
	}
	return true
}

// dropUnanswered frees the slot of the oldest dial that has gone unanswered for at
// least the given time, and reports whether there was one.
func (p *Punch) dropUnanswered(atLeast time.Duration) bool {
	for _, c := range p.candidates {
		if c.state != dialling || p.age(c) < atLeast {
			continue
		}
		if !p.checkDial(c) {
			return true
		}
		if c.state == dialling {
			p.drop(c)
			return true
		}
	}
	return false
}

func (p *Punch) drop(c *candidate) {
	p.candidates = without(p.candidates, c)
	if c.state == opening {
		c.cancel()
	} else {
		p.host.Discard(c.Socket)
	}
}
