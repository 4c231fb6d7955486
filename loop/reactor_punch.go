package loop

import (
	"errors"
	"math/bits"
	"os"

	"github.com/berth/berth/loop/internal/ports"
	"github.com/berth/berth/pool"
)

type punch = ports.Punch

// punchRound starts c's punch, or carries it on.
func (r *reactor) punchRound(c *connection) {
	if !c.connecting() {
		return
	}
	if c.punch == nil {
		rt := routeOf(c.pooled.Contact())
		plan := ports.Plan{Local: rt.local, Server: rt.contact.Server, Datagram: c.pooled.Contact().Datagram}
		for addr := range c.pooled.Contact().Addrs {
			plan.Remotes = append(plan.Remotes, remoteOf(c.pooled.Contact(), addr).IP)
		}
		c.punch = r.ports().NewPunch(plan, punchTry{r, c})
	}
	c.punch.Round()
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

func (t punchTry) Dial(addr int, opened func(fd int, err error)) (cancel func()) {
	contact := t.c.pooled.Contact()
	if t.c.refused&(1<<addr) != 0 {
		opened(-1, nil)
		return func() {}
	}
	return t.r.openSocket(t.c, addr, func(fd int, err error) {
		if refusedByControl(err) {
			// The punch goes on while it has another address.
			if t.c.refused |= 1 << addr; bits.OnesCount64(t.c.refused) < contact.Addrs {
				opened(-1, nil)
			} else {
				opened(-1, dialError(contact, addr, err))
			}
			return
		}
		switch call, _ := errors.AsType[*os.SyscallError](err); {
		case err == nil:
			opened(fd, nil)
		// A refusal is normal. So is a pair of ports that is in use: the other end's
		// connection may be waiting to be accepted, or an old one may linger.
		case call != nil && call.Syscall == "connect" && socketFault(err) != pool.FaultDescriptors:
			opened(-1, nil)
		default:
			opened(-1, dialError(contact, addr, err))
		}
	})
}

func (t punchTry) Won(s ports.Socket) {
	t.c.punch = nil
	t.r.keepWinner(t.c, polledFDOf(s), func(e polledFD) { t.r.dialled(t.c, e) })
}

func (t punchTry) Failed(err error) { t.r.pool.TryFailed(t.c.pooled, err, socketFault(err)) }

// refreshMapping holds a punched datagram connection's NAT mapping open, and
// clears away the other end's attempts to do the same.
func (r *reactor) refreshMapping(c *connection) {
	c.socket.Control(ports.System{}.SendEmpty)
	if c.leases == 0 && !c.shared && !c.watched {
		r.hasData(c)
	}
}
