package pool

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/timerheap"
)

var (
	simSteps = flag.Int("sim.steps", 0, "steps to simulate (default 1,000,000, or a tenth with -short or -race)")
	simFirst = flag.Uint64("sim.first", 1, "the first seed to simulate")
	simSeed  = flag.Uint64("sim.seed", 0, "replay this one seed and print its trace")
)

const (
	// stormSteps is the length of one seed's faults, before the calm.
	stormSteps = 1500
	// calmSteps and settleActions are far above what a healthy pool needs.
	calmSteps     = 200_000
	settleActions = 20_000
)

// sim drives a pool as a reactor would, plays the network and the callers, and
// keeps its own naive account of what the pool should be doing.
type sim struct {
	tb testing.TB
	// pick returns a number below n. It is the source of every choice.
	pick    func(n int) int
	tracing bool
	seen    *coverage

	pl                           *Pool
	cfg                          Config
	now, settledAt, configuredAt time.Duration
	future                       *timerheap.Queue[time.Duration, func()]
	steps                        int
	climate
	calm, closed bool
	// learnt says that the pool has had reason to order waiters by more than their deadlines.
	learnt bool

	peers   []*simPeer
	conns   []*simConn
	waiters []*simWaiter
	jobs    []*Job
	// arrivals counts the sockets that wait in the listener's backlog.
	arrivals int

	// longestLease is of those that have ended.
	longestLease time.Duration
	// leases counts the checkouts that got a connection.
	leases int

	evictionModel
	// before is how things stood at the last step. A lowered limit may be
	// exceeded for a while, but never further.
	before usage
}

func simulate(tb testing.TB, s *sim, stormOver func() bool) {
	s.tb, s.future = tb, timerheap.New[time.Duration, func()]()
	s.begin()
	for !stormOver() {
		s.randomInput()
		s.settle()
	}
	s.calmDown()
}

func TestSimulation(t *testing.T) {
	t.Parallel()
	steps, seed := *simSteps, *simFirst
	switch {
	case *simSeed != 0:
		steps, seed = 1, *simSeed
	case steps != 0:
	case testing.Short() || raceDetector():
		steps = 100_000
	default:
		steps = 1_000_000
	}
	finished := false
	defer func() {
		if crash := recover(); crash != nil {
			t.Errorf("panic: %v\n%s", crash, debug.Stack())
		}
		if !finished {
			t.Logf("replay with: go test ./pool -run TestSimulation -sim.seed %d", seed)
		}
	}()
	var seen coverage
	// A short run goes on until it has met the rarest cases too, such as a timeout in peer_share.
	for done := 0; done < steps || steps >= 100_000 && done < 1_000_000 && !seen.complete(); seed++ {
		s := &sim{pick: rand.New(rand.NewPCG(seed, 1)).IntN, tracing: *simSeed != 0, seen: &seen}
		simulate(t, s, func() bool { return s.steps >= stormSteps })
		done += s.steps
	}
	if finished = true; steps >= 100_000 {
		seen.requireAll(t)
	}
}

// FuzzInputs takes the simulation's choices from the fuzzer. Run it with
// -fuzzminimizetime 0: every byte matters, so minimizing only uses up the time.
func FuzzInputs(f *testing.F) {
	for seed := range uint64(8) {
		choices := make([]byte, 256)
		rand.NewChaCha8([32]byte{byte(seed)}).Read(choices)
		f.Add(choices)
	}
	f.Fuzz(func(t *testing.T, choices []byte) {
		rest := rand.New(rand.NewPCG(1, 1))
		s := &sim{seen: &coverage{}, pick: func(n int) int {
			if len(choices) == 0 {
				return rest.IntN(n)
			}
			choice := int(choices[0])
			choices = choices[1:]
			return choice % n
		}}
		simulate(t, s, func() bool { return len(choices) == 0 || s.steps >= stormSteps })
	})
}

func raceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// coverage shows that the simulation still reaches what it is meant to check.
type coverage struct {
	ops      [OpForecast + 1]bool
	reasons  [numReasons]bool
	timeouts [stageQueued]bool
}

func (c *coverage) complete() bool {
	return !slices.Contains(slices.Concat(c.ops[1:], c.reasons[1:], c.timeouts[1:]), false)
}

func (c *coverage) requireAll(t *testing.T) {
	for name, reached := range map[string][]bool{"Op": c.ops[:], "Reason": c.reasons[:], "Stage": c.timeouts[:]} {
		if i := slices.Index(reached[1:], false); i >= 0 {
			t.Errorf("the simulation never reached %s(%d)", name, i+1)
		}
	}
}

func (s *sim) failf(format string, args ...any) {
	s.tb.Helper()
	s.tb.Fatalf("step %d at %v: %s", s.steps, s.now, fmt.Sprintf(format, args...))
}

func (s *sim) tracef(format string, args ...any) {
	if s.tracing {
		s.tb.Logf("%d %v: %s", s.steps, s.now, fmt.Sprintf(format, args...))
	}
}

func (s *sim) chance(percent int) bool { return s.pick(100) < percent }

func oneOf[T any](s *sim, options ...T) T { return options[s.pick(len(options))] }

// upTo returns a duration of at most d, from few enough values that ties are common.
func (s *sim) upTo(d time.Duration) time.Duration { return d * time.Duration(s.pick(21)) / 20 }

func (s *sim) after(d time.Duration, input func()) {
	s.future.Set(&timerheap.Entry[time.Duration, func()]{Value: input}, s.now+d)
}

// settle ends a step: it carries out every action, then checks every invariant.
func (s *sim) settle() {
	for n := 0; ; n++ {
		a := s.pl.Next()
		if a == nil {
			break
		}
		if n > settleActions {
			s.failf("spin: the pool does not settle")
		}
		s.carryOut(*a)
	}
	s.settledAt, s.reclaiming = s.now, false
	s.checkInvariants()
	s.steps++
}

func (s *sim) nextMoment() time.Duration { return nextMoment(s.pl, s.future) }

func (s *sim) moveTo(at time.Duration) {
	s.now = max(s.now, at)
	s.pl.SetTime(s.now)
	if due := s.future.PopDue(s.now); due != nil {
		due.Value()
	}
}

func (s *sim) runUntil(goal string, reached func() bool) {
	for start := s.steps; !reached(); {
		next := s.nextMoment()
		if next == never || s.steps-start > calmSteps {
			s.failf("no progress in the calm towards %q: %+v, waiting in %v",
				goal, s.pl.counts(), s.pl.Stats().WaitingByStage)
		}
		s.moveTo(next)
		s.pl.Deliver(1)
		s.settle()
	}
}

// withLostHandshake returns p's first contact, with any Handshake that the contact cache has forgotten.
func (s *sim) withLostHandshake(p *simPeer) *Contact {
	lost := s.pl.peers.lostHooks.Take(p.name)
	s.pl.peers.lostHooks.Add(p.name, lost)
	if pooled := s.pl.peers.byName[p.name]; pooled != nil {
		lost |= pooled.source.lostHooks
	}
	if lost&HookHandshake == 0 {
		return p.contacts[0]
	}
	contact := *p.contacts[0]
	contact.Hooks |= HookHandshake
	return &contact
}

// calmDown stops the faults. Every waiter must then be answered, every peer be
// reachable again, and all state be freed.
func (s *sim) calmDown() {
	s.tracef("calm")
	s.calm, s.climate = true, climate{latency: 10 * ms, hold: 10 * ms, atOnce: 50, preferred: s.preferred, classed: s.classed}
	s.arrivals = 0
	s.pl.SetArrivals(0)
	s.settle()
	for _, p := range s.peers {
		// Pinned connections may rightly fill the pool for ever.
		s.setPeer(p, PeerConfig{Contact: p.settings.Contact, Max: p.settings.Max})
		s.settle()
	}
	answered := func() bool { return len(s.waiters) == 0 }
	s.runUntil("every waiter is answered", answered)

	for _, p := range s.peers {
		// What was silent in the storm may still cost a checkout.
		for tries, before := 0, p.grants; p.grants == before && !s.closed; tries++ {
			if tries > 10 {
				s.failf("%s does not recover", p.name)
			}
			s.checkout(p, &Waiter{Contact: s.withLostHandshake(p), Deadline: s.now + time.Hour})
			s.settle()
			s.runUntil("a new checkout is answered", answered)
			s.moveTo(s.now + time.Second)
			s.settle()
		}
	}

	s.runUntil("every connection has closed", func() bool {
		for _, c := range slices.Clone(s.conns) {
			if c.idle() {
				s.spoil(c, ReasonHungUp)
				s.settle()
			}
		}
		return s.nextMoment() == never
	})
	for _, p := range s.peers {
		s.removePeer(p)
		s.settle()
	}
	pl := s.pl
	if len(s.conns) > 0 || !pl.Empty() || len(pl.peers.byName) > 0 || pl.peers.all.Len() > 0 || len(pl.peers.groups) > 0 || s.nextMoment() != never {
		s.failf("state is left: %d connections, %d peers, %d groups", pl.conns.all.Len(), pl.peers.all.Len(), len(pl.peers.groups))
	}
}
