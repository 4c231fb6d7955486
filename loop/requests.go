package loop

import (
	"context"
	"time"
)

// Request is a checkout made through [Loop.Requests]. It gets the connection that
// [Loop.Checkout] would, or with a Contact the one that [Loop.Connect] would.
type Request struct {
	Peer string
	// Contact, if set, says how to reach Peer. Leave it unchanged until the
	// Result has come.
	Contact *Contact
	// Deadline and Context are optional. The earlier deadline counts; with none,
	// [Config.CheckoutTimeout] does. The reactor calls Context's methods, so they
	// must not block.
	Deadline time.Time
	Context  context.Context
	// NoWait asks for an idle connection, or else [ErrUnavailable].
	NoWait bool
	// Tag comes back in the Result.
	Tag any
	// Reply gets the Result. It may have any size, and serve any number of requests:
	// results wait in order for a slow reader, who delays nobody else. A connection
	// that has not been taken by the deadline goes back to the pool, and its Result
	// then has [ErrTimeout].
	//
	// A channel that is nil, closed or abandoned loses its results, which
	// [Stats.RepliesDropped] counts. It is abandoned if it has not been read for a
	// minute while over 16,384 results wait, or if two million wait for it alone.
	Reply chan<- Result

	msg message
}

// Result answers a [Request]. Exactly one of Conn and Err is set, and Err is a
// [*CheckoutError].
type Result struct {
	Conn *Conn
	Err  error
	// Peer and Tag are the Request's.
	Peer string
	Tag  any
}

// Requests returns the reactor's inbox, through which one goroutine can keep any
// number of checkouts in flight. Never close it: the loop sends on it too, and
// would panic. Select on [Loop.Done] when sending and when waiting: no Result is
// sent after Done, and a request that is unanswered by then has failed with
// [ErrClosed].
func (l *Loop) Requests() chan<- Request { return l.inbox }
