package pool

import "time"

// Op says what an [Action] asks of the driver.
type Op uint8

const (
	// OpGrant gives Waiter a lease on Conn. End it with [Pool.Release].
	OpGrant Op = iota
	// OpFail answers Waiter with Failure.
	OpFail
	// OpAdopt gives Waiter's connection a slot, as Conn. Answer with
	// [Pool.Established] or [Pool.TryFailed].
	OpAdopt
	// OpDeliver gives the application a lease on Conn, which has data to read.
	OpDeliver
	// OpResolve asks for the contact of Job's peer. Answer with
	// [Pool.Resolved] or [Pool.ResolveFailed].
	OpResolve
	// OpLookup asks for the addresses of Job's Host. Answer with [Pool.LookedUp] or
	// [Pool.ResolveFailed].
	OpLookup
	// OpCancel ends Job, which needs no answer any more.
	OpCancel
	// OpConnect opens a socket for Conn to its contact's address number Addr.
	// Answer with [Pool.Connected] or [Pool.ConnectFailed].
	OpConnect
	// OpDisconnect closes that socket before the next action.
	OpDisconnect
	// OpPunch starts Conn's punch, and repeats while it runs so that the driver
	// can replace refused sockets. It may hold [Conn.Slots] of them. Answer with
	// [Pool.Connected] or [Pool.TryFailed].
	OpPunch
	// OpAccept accepts one socket as Conn. Answer with [Pool.Connected] or
	// [Pool.TryFailed].
	OpAccept
	// OpKeepAlive refreshes the NAT mapping of a punched datagram Conn.
	OpKeepAlive
	// OpClose closes all of Conn's sockets. Answer with [Pool.Closed].
	OpClose
	// OpReport publishes Event.
	OpReport
	// OpGoodbye half-closes a Conn whose [Link] was Watched. Answer with
	// [Pool.Flushed]. Its data is still delivered, until an OpClose.
	OpGoodbye
	// OpReclaim asks whether Conn, which is about to be evicted, has had a [Use].
	// Answer with [Pool.Reclaimed] before the next call of Next.
	OpReclaim
	// OpLook asks whether Conn has had traffic since it was last reported. Answer with
	// [Pool.Traffic], now or when it next has some.
	OpLook
	// OpRecall ends the stocking of Conn; see [Pool.Stock]. Answer with [Pool.Recalled]
	// before the next call of Next.
	OpRecall
	// OpAbandonFlush ends the flush of Conn, which has paused; see [Pool.FlushPaused].
	OpAbandonFlush
	// OpForecast gives the Failure that Waiter is about to have, unless it is served
	// first. It is no answer. See wait_forecast.go.
	OpForecast
)

// Action is one thing for the driver to do. Op says which fields are set.
type Action struct {
	Op Op
	// Reused says that Conn had a lease before this one.
	Reused bool
	// Gentle asks an OpClose to let what was written arrive; see [Pool.Flushing].
	Gentle bool
	// Unread says that an OpReclaim counts input that nobody has read, or that an
	// OpClose should first look for some; see [Pool.ResumeGoodbye].
	Unread bool
	// Stage is where most of the time went that an OpGrant's Waiter has Waited.
	Stage  Stage
	Waited time.Duration
	// Within is how far back an OpReclaim or OpLook counts traffic that only the kernel has seen.
	Within time.Duration
	Addr   int

	Conn    *Conn
	Lease   *Lease
	Waiter  *Waiter
	Failure *Failure
	Job     *Job
	Event   *Event
}

// keptActions bounds the buffer that outlives a burst.
const keptActions = 256

// outbox holds the actions that Next has yet to return.
type outbox struct {
	actions      []Action
	taken        int
	spareFailure *Failure
}

// Recycle gives back an action's Failure that the driver has finished with, to save the next one's allocation.
func (pl *Pool) Recycle(f *Failure) {
	*f = Failure{}
	pl.out.spareFailure = f
}

func (o *outbox) newFailure() (f *Failure) {
	if f, o.spareFailure = o.spareFailure, nil; f == nil {
		f = new(Failure)
	}
	return f
}

func (o *outbox) add(a Action) { o.actions = append(o.actions, a) }

// extend adds an action for the caller to fill in at once, which saves a hot path the copy.
func (o *outbox) extend() *Action {
	o.actions = append(o.actions, Action{})
	return &o.actions[len(o.actions)-1]
}

func (o *outbox) take() *Action {
	o.taken++
	return &o.actions[o.taken-1]
}

// empty reports whether all have been taken, and then makes room for more.
func (o *outbox) empty() bool {
	if o.taken < len(o.actions) {
		return false
	}
	if cap(o.actions) > keptActions {
		o.actions = nil
	}
	o.actions, o.taken = o.actions[:0], 0
	return true
}
