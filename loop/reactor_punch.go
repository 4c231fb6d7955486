package loop

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/loop/internal/blame"
	"github.com/berth/berth/loop/internal/ports"
	"github.com/berth/berth/pool"
)

var errTakenOver = errors.New("a punch to the same peer has taken the connection over")

// punchRound starts c's punch, or carries it on.
func (r *reactor) punchRound(c *connection) {
	if !c.keepTrying() {
		return
	}
	if c.punch == nil {
		c.punch = r.newPunch(c)
	}
	c.punch.Round()
}

func (r *reactor) newPunch(c *connection) *ports.Punch {
	contact := c.pooled.Contact()
	plan := planOf(contact)
	punch := ports.Plan{Local: plan.local, Server: plan.contact.Server, Datagram: contact.Datagram, Deadline: c.pooled.Deadline()}
	for addr := range contact.Endpoints {
		punch.Remotes = append(punch.Remotes, remoteOf(contact, addr).IP)
	}
	p := r.arrivals.ports.NewPunch(punch, punchTry{r, c})
	for early := range r.arrivals.inHandshake {
		local, remote := early.socket.Ends()
		early.socket.Control(func(fd int) { p.Consider(ports.Socket{FD: fd, Local: local, Remote: remote}, arrival{r, early}) })
	}
	return p
}

func (r *reactor) endPunch(c *connection) {
	if c.punch != nil {
		c.punch.End()
		c.punch = nil
	}
}

// A punchTry is a connection as its punch sees it.
type punchTry struct {
	r *reactor
	c *connection
}

func (t punchTry) Slots() int { return t.c.pooled.Slots() }

func (t punchTry) Dial(addr int, prepare func(fd int), opened func(fd int, err error)) (cancel func()) {
	contact := t.c.pooled.Contact()
	return t.r.openSocket(t.c, addr, prepare, func(fd int, err error) {
		switch call, _ := errors.AsType[*os.SyscallError](err); {
		case err == nil:
			opened(fd, nil)
		case blame.IsRefusal(err):
			opened(-1, dialError(contact, addr, err))
		case blame.Socket(err) == pool.FaultDescriptors:
			// No other address would fare better, and the pool must make room.
			opened(-1, nil)
			t.c.punch.End()
			t.Failed(dialError(contact, addr, err))
		case call != nil && call.Syscall == "connect" && (call.Err == unix.EADDRINUSE || call.Err == unix.EADDRNOTAVAIL):
			opened(-1, dialError(contact, addr, fmt.Errorf("%w: %w", err, ports.ErrPairInUse)))
		case call != nil && call.Syscall == "connect":
			opened(-1, nil) // a refusal is normal
		default:
			opened(-1, dialError(contact, addr, err))
		}
	})
}

func (t punchTry) Won(s ports.Socket) {
	t.c.punch = nil
	t.r.keepWinner(t.c, polledFDOf(s), func(e polledFD) { t.r.dialled(t.c, e) })
}

func (t punchTry) Failed(err error) { t.r.pool.TryFailed(t.c.pooled, err, blame.Socket(err)) }

// An arrival is an accepted connection as a punch sees it.
type arrival struct {
	r *reactor
	c *connection
}

func (a arrival) Silent() bool {
	_, running := a.r.arrivals.inHandshake[a.c]
	return running && !a.c.closing && !a.c.socket.Spoken()
}

func (a arrival) Surrender() (fd int, err error) {
	err = net.ErrClosed
	a.c.socket.Control(func(old int) {
		if fd, err = unix.FcntlInt(uintptr(old), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			_ = a.r.poller.Remove(old) // the entry would outlive the old descriptor
		}
	})
	if err == nil {
		a.r.pool.Spoil(a.c.pooled, pool.ReasonDiscarded, nil) // or it would be half-closed, and its duplicate too
		a.r.pool.TryFailed(a.c.pooled, errTakenOver, pool.FaultPeer)
	}
	return fd, err
}

func (a arrival) Closed() bool { return a.c.gone }

// refreshMapping holds a punched datagram connection's NAT mapping open, and
// clears away the other end's attempts to do the same.
func (r *reactor) refreshMapping(c *connection) {
	c.socket.Control(ports.System{}.SendEmpty)
	if c.leases == 0 && !c.shared && !c.watched {
		r.hasData(c)
	}
}
