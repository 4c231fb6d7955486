package addrs

import (
	"iter"
	"math/bits"
	"time"
)

// HeadStart is how long each address of a race runs before the next is started.
const HeadStart = 250 * time.Millisecond

// A Race is one try's way through its contact's addresses, which it knows by index.
type Race struct {
	// order is best first. The first started of them have been started.
	order   []uint8
	started int
	// pending has a bit for each address that is connecting, or for the one that has won.
	pending   uint64
	lastStart time.Duration
	// turnEnds is when the oldest address must give its socket's slot to the next.
	turnEnds time.Duration
}

func NewRace(order []uint8) Race { return Race{order: order} }

// Left counts the addresses that have yet to start, and Sockets those that are pending.
func (r *Race) Left() int    { return len(r.order) - r.started }
func (r *Race) Sockets() int { return bits.OnesCount64(r.pending) }

func (r *Race) IsPending(addr int) bool { return r.pending&(1<<addr) != 0 }

// Start returns the next address. Each gets an equal share of the time that is left.
func (r *Race) Start(now, deadline time.Duration) (addr int) {
	addr = int(r.order[r.started])
	r.pending |= 1 << addr
	r.started++
	r.lastStart, r.turnEnds = now, now+max((deadline-now)/time.Duration(r.Left()+1), 1)
	return addr
}

// NextStart returns when to try to start another address, or 0 if none is left.
func (r *Race) NextStart(now time.Duration) time.Duration {
	if r.Left() == 0 {
		return 0
	}
	return min(now+HeadStart, r.turnEnds)
}

// TurnIsOver reports whether the next address must start even if the oldest has to go for it.
func (r *Race) TurnIsOver(now time.Duration) bool { return now >= r.turnEnds }

// Drop says that addr's socket is closed.
func (r *Race) Drop(addr int) { r.pending &^= 1 << addr }

// StopStarting leaves out the addresses that have yet to start.
func (r *Race) StopStarting() { r.order = r.order[:r.started] }

// Win leaves addr as the only pending address.
func (r *Race) Win(addr int) { r.pending = 1 << addr }

// Pending yields the pending addresses, oldest first.
func (r *Race) Pending() iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, addr := range r.order[:r.started] {
			if r.IsPending(int(addr)) && !yield(int(addr)) {
				return
			}
		}
	}
}

// JustStarted reports whether addr joined the race too lately to be blamed for its silence.
func (r *Race) JustStarted(addr int, now time.Duration) bool {
	return r.started > 1 && addr == int(r.order[r.started-1]) && now-r.lastStart < HeadStart
}
