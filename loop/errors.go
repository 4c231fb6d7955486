package loop

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/berth/berth/loop/internal/blame"
	"github.com/berth/berth/loop/internal/redact"
	"github.com/berth/berth/pool"
)

// Match these with [errors.Is].
var (
	// ErrTimeout says that a checkout reached its deadline, or that its peer's
	// tries ran out of time. Such an error also matches [context.DeadlineExceeded].
	ErrTimeout = pool.ErrTimeout
	// ErrClosed says that the loop is draining or has stopped.
	ErrClosed = pool.ErrClosed
	// ErrOverloaded says that [Config.MaxWaiters] checkouts are already waiting, or
	// [ClassConfig.MaxWaitersPerPeer] for the peer.
	ErrOverloaded = pool.ErrOverloaded
	// ErrPaused says that the peer is paused.
	ErrPaused = pool.ErrPaused
	// ErrUnavailable answers [Request.NoWait] when nothing is idle, and any
	// checkout while [Config.FailFast] holds for its peer.
	ErrUnavailable = pool.ErrUnavailable
)

// CheckoutError says why a checkout failed. It unwraps to its causes, such as
// [ErrTimeout] or syscall.ECONNREFUSED. Its text adds the pool's counts and the
// peer's last connect error. Passwords are hidden, in its causes too.
type CheckoutError struct {
	Peer string
	// Class is the peer's class, or empty if the checkout failed before it had one.
	Class string
	// Stage is what the checkout was waiting for when it failed. At a context's deadline, this and
	// the rest may be as of a few milliseconds before, or in a huge crowd an eighth of the wait.
	Stage  Stage
	Waited time.Duration
	// Overloaded marks a timeout that came of the pool's limits and not of the peer:
	// more was asked than could be served in time.
	Overloaded bool

	// hog is another peer that held most of the slots.
	hog         string
	cause, last error
	counts      pool.Counts
}

func failureError(f *pool.Failure) *CheckoutError {
	return new(CheckoutError).describe(f)
}

func (e *CheckoutError) describe(f *pool.Failure) *CheckoutError {
	*e = CheckoutError{
		Peer: f.Peer, Class: f.Class, Stage: f.Stage, Waited: f.Waited, Overloaded: f.Overloaded,
		hog: f.Hog, cause: f.Cause, last: f.Last, counts: f.Counts,
	}
	return e
}

// refusal is the error of a checkout that the pool did not answer itself.
func refusal(peer string, cause error) *CheckoutError {
	if cause == context.DeadlineExceeded {
		cause = ErrTimeout
	}
	return &CheckoutError{Peer: peer, cause: cause}
}

// ifHoldersWait has the cures for slots that are never released, which more slots would not help.
const ifHoldersWait = "; if leases hang, set timeouts; if requests nest, give the inner peers a class of their own)"

// stageHints say what a stage waits for, and name the settings that change it.
var stageHints = map[Stage]string{
	StageSlot:        "a slot (raise max_connections" + ifHoldersWait,
	StagePunchedHold: "a direct connection's slot, to spare the idle punched ones (punched_grace)",
	StagePeerLimit:   "one of the peer's own connections (max_per_peer or the peer's max; max_waiters_per_peer bounds its queue)",
	StagePermit:      "a permit to dial (max_connecting, max_connecting_total)",
	StageResolve:     "the Resolver",
	StageLookup:      "a name look-up",
	StageConnect:     "the peer to accept",
	StagePunch:       "the hole punch, which needs the other end to punch too and fails between two symmetric NATs",
	StageHandshake:   "the handshake",
	StageBackoff:     "the next try",
	StageClassLimit:  "a slot within its class's limit (raise the class's max" + ifHoldersWait,
	StageClassShare:  "its class's share of the cap (give the class a reserve, or raise max_connections" + ifHoldersWait,
	StagePeerShare:   "room that the peer leaves to the others of its class, being slow or holding many slots (if it hangs, set timeouts; if it needs more, give it a max or a class of its own, or raise the class's max or max_connections)",
	StageInterval:    "the pause between the peer's leases (the class's min_interval)",
}

func (e *CheckoutError) Error() string {
	var b strings.Builder
	fmt.Fprintf(&b, "berth: checkout of %.200q: %v", redact.Peer(e.Peer), redact.Error(e.cause, e.Peer))
	if e.Stage != StageNone {
		fmt.Fprintf(&b, "; waited %v in all, in stage %v", e.Waited.Round(10*time.Microsecond), e.Stage)
		if e.cause == ErrTimeout {
			b.WriteString(", for " + stageHints[e.Stage])
		}
	}
	if e.Overloaded {
		b.WriteString("; the pool was overloaded")
	}
	if e.hog != "" {
		fmt.Fprintf(&b, ", and peer %.200q held most of its slots (max_per_peer limits that)", redact.Peer(e.hog))
	}
	if e.Class != "" {
		fmt.Fprintf(&b, "; class %.200q", e.Class)
	}
	if c := e.counts; c.MaxConnections > 0 {
		fmt.Fprintf(&b, "; pool: %d of %d open, %d idle, %d leased, %d connecting, %d waiting",
			c.Open, c.MaxConnections, c.Idle, c.Leased, c.Connecting, c.Waiting)
	}
	if e.last != nil && !errors.Is(e.cause, e.last) {
		fmt.Fprintf(&b, "; last connect error: %v", redact.Error(e.last, e.Peer))
	}
	return b.String()
}

// Unwrap returns the cause, and the peer's last connect error if that may be
// what lies behind it.
func (e *CheckoutError) Unwrap() []error {
	if e.cause == nil {
		return nil
	}
	causes := []error{e.cause}
	if _, callersOwn := e.cause.(*cancellation); !callersOwn {
		causes[0] = redact.Error(e.cause, e.Peer)
	}
	if errors.Is(e.cause, ErrTimeout) {
		causes = append(causes, context.DeadlineExceeded)
	}
	if e.last != nil && (e.cause == ErrTimeout || e.cause == ErrUnavailable || e.cause == ErrPaused) {
		causes = append(causes, redact.Error(e.last, e.Peer))
	}
	return causes
}

// Timeout reports whether time ran out.
func (e *CheckoutError) Timeout() bool {
	return errors.Is(e.cause, ErrTimeout) || errors.Is(e.cause, context.DeadlineExceeded)
}

// Temporary is Timeout. With it a CheckoutError is a [net.Error].
func (e *CheckoutError) Temporary() bool { return e.Timeout() }

// contextError returns why ctx ended, with the cause that its owner gave.
func contextError(ctx context.Context) error {
	err := ctx.Err()
	if cause := context.Cause(ctx); err == context.Canceled && cause != err {
		return &cancellation{cause}
	}
	return err
}

// A cancellation is formatted lazily, since the reactor makes some and the
// cause's Error method is the user's code.
type cancellation struct{ cause error }

func (c *cancellation) Error() string { return fmt.Sprintf("%v: %v", context.Canceled, c.cause) }

func (c *cancellation) Unwrap() []error { return []error{context.Canceled, c.cause} }

// Permanent marks an error from a [Resolver], [Handshake] or [Contact.Dial] as not
// worth a retry. The peer's waiters fail with it at once. Permanent(nil) is nil.
func Permanent(err error) error {
	return blame.Permanent(err)
}
