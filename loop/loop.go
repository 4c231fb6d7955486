package loop

import (
	"context"
	"errors"
	"hash/maphash"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop/internal/lookup"
)

const (
	inboxSize    = 2048
	incomingSize = 128
)

// Loop is a connection pool. Make one with [New].
type Loop struct {
	options
	policy policy
	origin time.Time

	inbox    chan Request
	incoming chan *Conn
	signals  atomic.Uint32
	shelves  shelfTable
	// declared holds the classes that the reactor has been told of. A list never changes once it is stored.
	declared atomic.Pointer[[]string]
	// claimed says that Run has been called, and tracingLeaks that checkouts must record their call site.
	claimed, tracingLeaks atomic.Bool
	// Each of these is closed once, when the loop gets that far.
	started, drained, stopping, done chan struct{}
}

// Option sets something in [New] that a config file cannot.
type Option func(*options)

type options struct {
	resolver  Resolver
	lookup    lookup.Func
	handshake Handshake
	control   controlHook
	events    chan<- Event
	logger    *slog.Logger
	waitHook  func(context.Context, Wait)
}

// WithResolver sets how to find a peer whose contact the pool does not hold.
// By default a peer's name is its "host:port", reached by direct TCP.
func WithResolver(r Resolver) Option { return func(o *options) { o.resolver = r } }

// WithLookup replaces the look-up of host names; the LookupNetIP method of a
// [net.Resolver] fits. network is "ip", "ip4" or "ip6". The addresses that f returns,
// best first, serve every user of the name for [Config.DNSTTL].
//
// f runs on its own goroutine, and counts toward [Config.MaxLookups] until it
// returns, which it should once ctx ends. An error costs each peer that waits for the
// name one try. It costs them all if it is [Permanent] or a [net.DNSError] with
// IsNotFound set, and so does an answer with no address.
func WithLookup(f func(ctx context.Context, network, host string) ([]netip.Addr, error)) Option {
	return func(o *options) { o.lookup = f }
}

// WithHandshake sets the handshake for contacts and listeners without their own.
func WithHandshake(h Handshake) Option { return func(o *options) { o.handshake = h } }

// WithEvents sends every [Event] to ch, in order. The reactor never waits for
// room: what does not fit is counted in [Stats.EventsDropped]. It does not close
// ch, and sends nothing after [Loop.Done].
func WithEvents(ch chan<- Event) Option { return func(o *options) { o.events = ch } }

// WithLogger logs every event but those of a checkout that succeeds. The handler
// runs on its own goroutine; what it cannot keep up with is counted in
// [Stats.LogsDropped]. By default nothing is logged.
func WithLogger(logger *slog.Logger) Option { return func(o *options) { o.logger = logger } }

// New validates cfg and returns a loop that has opened nothing yet. It refuses
// a cap that does not fit the process's descriptor limit.
func New(cfg Config, opts ...Option) (*Loop, error) {
	policy, err := policyOf(cfg)
	if err != nil {
		return nil, err
	}
	l := &Loop{
		policy: policy, origin: time.Now(), shelves: shelfTable{seed: maphash.MakeSeed()},
		inbox: make(chan Request, inboxSize), incoming: make(chan *Conn, incomingSize),
		started: make(chan struct{}), drained: make(chan struct{}),
		stopping: make(chan struct{}), done: make(chan struct{}),
	}
	for _, opt := range opts {
		if opt != nil {
			opt(&l.options)
		}
	}
	return l, nil
}

// Run is the reactor. When ctx ends it fails all waiters with [ErrClosed], closes
// every socket, leased ones too, and returns nil. It waits up to a second for
// hooks that ignore cancellation. Hooks see ctx's values.
//
// Run can be called once. It returns an error if it is called again, or if it
// cannot open its poller.
func (l *Loop) Run(ctx context.Context) error {
	if l.claimed.Swap(true) {
		return errors.New("berth: Run was already called; make a new Loop")
	}
	defer close(l.done)
	r, err := newReactor(ctx, l)
	if err != nil {
		close(l.stopping)
		close(l.started)
		return err
	}
	close(l.started)
	defer context.AfterFunc(ctx, func() { l.signal(signalStop) })()
	if ctx.Err() == nil {
		r.run()
	}
	r.stop()
	return nil
}

// Done returns a channel that is closed when Run has finished.
func (l *Loop) Done() <-chan struct{} { return l.done }

// instant converts t to the pool's time, in which zero means no deadline.
func (l *Loop) instant(t time.Time) time.Duration {
	if wallOnly := t == t.Round(0); wallOnly {
		// t has no monotonic reading, and the wall clock may have been set since origin.
		left := time.Until(t)
		t = time.Now().Add(left)
	}
	return max(t.Sub(l.origin), 1)
}

// Incoming delivers a lease on each watched connection that has data to read
// while it is idle; see [Link.Watch]. Read it, then release it. While the channel
// is full such connections stay in the pool, and are neither leased nor evicted.
// The channel is never closed: select on [Loop.Done] as well.
func (l *Loop) Incoming() <-chan *Conn { return l.incoming }
