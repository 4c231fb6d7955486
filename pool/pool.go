package pool

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/berth/berth/timerheap"
)

const never = time.Duration(math.MaxInt64)

// Config is a pool's policy. Its fields mean what those of loop.Config do,
// except that the driver has validated them and filled in the derived limits.
type Config struct {
	MaxConnections, MaxPerPeer        int
	MaxConnecting, MaxConnectingTotal int
	MaxWaiters, MaxInbound            int
	// MaxResolving and MaxLookups bound the jobs of each sort.
	MaxResolving, MaxLookups int

	CheckoutTimeout, ConnectTimeout time.Duration
	ConnectRetries                  int
	RetryBackoff, FailFast          time.Duration

	Balanced               bool
	PunchedGrace, FairWait time.Duration

	ContactCache int
	DNSTTL       time.Duration

	IdleTimeout, MaxLifetime, KeepAlive, LeakAfter time.Duration

	Peers map[string]PeerConfig

	// ReportsTraffic says that the driver calls [Pool.Traffic] for shared connections,
	// and answers [OpReclaim] for those and for inbound handshakes, and [OpLook] for
	// the handshakes of dials.
	ReportsTraffic bool
	// SpreadsExpiry is for a driver whose time moves while it works. A crowd that shares
	// a deadline then times out over several calls of SetTime, and delays no other.
	SpreadsExpiry bool
}

// Pool holds the state of one pool. It is for one goroutine at a time.
type Pool struct {
	cfg Config
	// cfgNames are the keys of cfg.Peers.
	cfgNames []string
	detail   Detail
	rng      *rand.Rand
	now      time.Duration
	timers   *timerheap.Queue[expirer]

	actions []Action
	taken   int
	// marked holds the peers that have changed since they were last advanced.
	marked []*peer
	// unsettled says that something changed which may admit a queued peer.
	unsettled bool
	closed    bool

	peers    map[string]*peer
	allPeers list[peer]
	cache    list[peer]
	// namesakes holds the dedicated peers by name.
	namesakes map[string]*list[peer]
	walks     []*Walk
	// followers lists, by name, the peers whose Terms have that name.
	followers map[string]*list[peer]
	// unidentified owns inbound connections until their handshake names a peer.
	unidentified peer

	conns   list[Conn]
	inState [numStates]int
	lastID  uint64
	// open counts slots. Of those, closing belong to connections on their way
	// out, and owed of these are promised to the dials that evicted them.
	open, closing, owed int
	// reusable counts the established connections that have no closeReason.
	reusable int

	pursuits
	admission
	victims
	inbound
	newcomers
	forwarding
	delivery
	exhaustion
	hostNames
	standings standings
	shares
	stock
	leaseLog
	bulkWork
	expiry

	waiters int
	byStage [stageQueued + 1]int
	totals  Totals
}

// An expirer is anything that sits in the deadline queue.
type expirer interface{ expire(*Pool) }

type timer = timerheap.Entry[expirer]

// expireFunc is the expirer of a timer that the pool itself owns.
type expireFunc func(*Pool)

func (f expireFunc) expire(pl *Pool) { f(pl) }

// New returns a pool at time zero. Equal seeds and inputs give equal actions.
func New(cfg Config, detail Detail, seed uint64) *Pool {
	pl := &Pool{
		detail:    detail,
		rng:       rand.New(rand.NewPCG(seed, 0)),
		timers:    timerheap.New[expirer](),
		peers:     map[string]*peer{},
		namesakes: map[string]*list[peer]{},
		followers: map[string]*list[peer]{},
	}
	pl.ranked = timerheap.New[*Conn]()
	pl.questions = map[hostKey]*question{}
	pl.resolvers, pl.lookups, pl.dialling = newGate(&pl.dialling), newGate(&pl.dialling), newGate(nil)
	pl.unidentified = peer{anonymous: true, pursuit: &pl.noPursuit}
	pl.stockTimer.Value = expireFunc((*Pool).RecallAll)
	pl.holdTimer.Value = expireFunc(func(pl *Pool) { pl.unsettled = true })
	pl.shutOutTimer.Value = pl.holdTimer.Value
	pl.exhaustionTimer.Value = expireFunc((*Pool).exhaustionExpired)
	pl.redelivery.Value = expireFunc(func(*Pool) {})
	runSteps(pl.configure(cfg, slices.Sorted(maps.Keys(cfg.Peers))))
	return pl
}

// SetTime moves the pool's time forward. [Pool.Next] then expires what is due.
func (pl *Pool) SetTime(now time.Duration) {
	if now > pl.now {
		pl.unsettled = pl.unsettled || pl.effort >= maxEffort
		pl.now, pl.effort, pl.expired = now, 0, 0
	}
}

// NextDeadline returns when the pool next needs SetTime, or false if it can
// sleep until an input arrives.
func (pl *Pool) NextDeadline() (time.Duration, bool) {
	if pl.effort >= maxEffort {
		return pl.now + 1, true
	}
	pl.armRedelivery()
	first := pl.timers.First()
	if first == nil {
		return 0, false
	}
	at, _ := first.Deadline()
	return at, at != never
}

// Next returns the next action, or nil once the pool has settled. The action
// is valid until Next is called again.
//
// Admission comes last, so a slot whose close is reported at once is reused
// before anything is evicted.
func (pl *Pool) Next() *Action {
	for pl.taken == len(pl.actions) {
		pl.resetActions()
		if len(pl.marked) > 0 {
			pl.advanceMarked()
		} else if due := pl.nextDue(); due != nil {
			due.Value.expire(pl)
		} else if len(pl.massFailures) > 0 && pl.effort < maxEffort {
			pl.resumeMassFailure()
		} else if pl.unsettled {
			pl.unsettled = pl.admitOne()
		} else {
			return nil
		}
	}
	pl.taken++
	return &pl.actions[pl.taken-1]
}

// arm sets t for the earliest of the times that are not zero.
func (pl *Pool) arm(t *timer, times ...time.Duration) {
	at := earliest(times...)
	if at == never {
		pl.timers.Remove(t)
	} else if current, queued := t.Deadline(); !queued || current != at {
		pl.timers.Set(t, at)
	}
}

func earliest(times ...time.Duration) time.Duration {
	first := never
	for _, at := range times {
		if at != 0 {
			first = min(first, at)
		}
	}
	return first
}

// reached reports whether at is set and has come.
func (pl *Pool) reached(at time.Duration) bool { return at != 0 && at <= pl.now }
