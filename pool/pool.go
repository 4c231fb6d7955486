package pool

import (
	"math/rand/v2"
	"time"

	"github.com/berth/berth/pool/internal/clock"
	"github.com/berth/berth/pool/internal/tasks"
	"github.com/berth/berth/timerheap"
)

// Pool holds the state of one pool. It is for one goroutine at a time. Its methods are
// the inputs, and the steps that join two of its parts.
type Pool struct {
	cfg   Config
	rng   *rand.Rand
	clock *clock.Clock[expirer]
	tasks tasks.Queue
	out   outbox
	// halfConfigured says that a Reconfigure has yet to reach some peers, whose limits may be too low till then.
	halfConfigured bool
	// unsettled says that something has changed which may let a queued peer through.
	unsettled bool
	closed    bool
	// Reconfigurations take effect one at a time, in order.
	configsAsked, configsDone int
	// waiters counts the checkouts and adoptions that wait.
	waiters int

	peers   peers
	classes classes
	conns   connections

	admission  admission
	addresses  addresses
	exhaustion exhaustion

	slots      slotLedger
	inbound    inbound
	forwarding forwarding
	victims    evictable

	delivery delivery
	stock    stock
	leaks    leaks
	report   report
}

// An expirer is anything that has a timer.
type expirer interface{ expire(*Pool) }

type timer = timerheap.Entry[time.Duration, expirer]

type expireFunc func(*Pool)

func (f expireFunc) expire(pl *Pool) { f(pl) }

// readmit is the expirer for a moment at which waiting alone may move a queue.
var readmit = expireFunc(func(pl *Pool) { pl.unsettled = true })

// New returns a pool at time zero. Equal seeds and inputs give equal actions.
func New(cfg Config, detail Detail, seed uint64) *Pool {
	pl := &Pool{rng: rand.New(rand.NewPCG(seed, 0)), clock: clock.New[expirer]()}
	pl.classes = classes{byName: map[string]*class{}}
	pl.classes.poorestTimer.Value = &pl.classes
	pl.classes.fallback = pl.classNamed(DefaultClass)
	pl.report = report{detail: detail, clock: pl.clock, out: &pl.out}
	pl.peers.init(pl.classes.fallback, pl.classOf)
	pl.addresses = addresses{
		resolvers: pl.newGate(nil), lookups: pl.newGate(nil), questions: questions{},
		cfg: &pl.cfg, clock: pl.clock, peers: &pl.peers, out: &pl.out,
	}
	pl.conns = connections{clock: pl.clock, peers: &pl.peers}
	pl.leaks = leaks{cfg: &pl.cfg, clock: pl.clock, report: &pl.report}
	pl.stock = stock{clock: pl.clock, out: &pl.out, slots: &pl.slots, timer: timer{Value: expireFunc((*Pool).RecallAll)}}
	pl.victims = evictable{cfg: &pl.cfg, clock: pl.clock, slots: &pl.slots}
	pl.slots = slotLedger{cfg: &pl.cfg, peers: &pl.peers}
	pl.admission = admission{classes: &pl.classes.queues, clock: pl.clock, timer: timer{Value: readmit}}
	pl.inbound = inbound{cfg: &pl.cfg, clock: pl.clock, rng: pl.rng, classes: &pl.classes, timer: timer{Value: readmit}}
	pl.exhaustion = exhaustion{timer: timer{Value: &pl.exhaustion}}
	pl.delivery = delivery{clock: pl.clock, out: &pl.out, timer: timer{Value: expireFunc(func(*Pool) {})}}
	for step := pl.configure(cfg); !step(); {
	}
	return pl
}

// SetTime moves the pool's time forward. [Pool.Next] then expires what is due.
func (pl *Pool) SetTime(now time.Duration) {
	if now > pl.clock.Now {
		pl.unsettled = pl.unsettled || pl.tasks.Exhausted()
		pl.clock.Advance(now)
		pl.tasks.Refill()
	}
}

// NextDeadline returns when the pool next needs SetTime, or false if it can
// sleep until an input arrives.
func (pl *Pool) NextDeadline() (time.Duration, bool) {
	if pl.tasks.Exhausted() {
		return pl.clock.Now + 1, true
	}
	pl.delivery.armRetry()
	return pl.clock.Next()
}

// Next returns the next action, or nil once the pool has settled. The action
// is valid until Next is called again.
//
// Admission comes after the actions, so a slot whose close is reported at once is
// reused before anything is evicted.
func (pl *Pool) Next() *Action {
	for pl.out.empty() {
		if len(pl.peers.marked) > 0 {
			pl.advanceMarked()
		} else if due := pl.clock.PopDue(); due != nil {
			due.Value.expire(pl)
		} else if pl.worthAdmitting() {
			pl.unsettled = pl.admitOne()
		} else if !pl.tasks.Run() {
			return nil
		}
	}
	return pl.out.take()
}

// Spread has Next call step until it is done, over as many calls of SetTime as that takes, so
// that it holds up no deadline. Each step should be about one input.
func (pl *Pool) Spread(step func() (done bool)) { pl.tasks.Add(step) }

// Await gives an input that may be spread, as those that reach any number of peers are. It calls
// done, now or from within Next, once the input has had its whole effect.
func (pl *Pool) Await(input, done func()) { pl.tasks.Await(input, done) }

// earliest returns the first of the times that are still to come, or never.
func earliest(now time.Duration, times ...time.Duration) time.Duration {
	first := never
	for _, at := range times {
		if at > now {
			first = min(first, at)
		}
	}
	return first
}

// jitter returns between half and all of d.
func jitter(rng *rand.Rand, d time.Duration) time.Duration {
	return d - time.Duration(rng.Int64N(int64(d/2)+1))
}
