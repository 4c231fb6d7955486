package pool

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

func forEachSeed(t *testing.T, name string, test func(t *testing.T, seed uint64)) {
	for seed := range uint64(seedCount()) {
		t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
			t.Parallel()
			test(t, seed)
		})
	}
}

func logUniform(rng *rand.Rand, least, most float64) float64 {
	return least * math.Pow(most/least, rng.Float64())
}

// The pool is told of no deadline, or of one that is thirty times too long.
func TestGoodWorkOfCallersThatLeave(t *testing.T) {
	for name, aimsFor := range map[string]func(setting) []aim{
		"one peer": func(s setting) []aim {
			return []aim{{s.flow(s.overload*s.leases(), 1), goal{rate: 0.9 * s.leases()}}}
		},
		"shared connections": func(s setting) []aim {
			f := s.flow(2*s.overload*s.leases(), 1)
			f.maxLeases = 2
			return []aim{{f, goal{rate: 0.9 * 2 * s.leases()}}}
		},
		"new peers": func(s setting) []aim {
			return []aim{{s.flow(s.overload*s.newPeers(), 0), goal{rate: 0.85 * s.newPeers()}}}
		},
		"patient ones among them": func(s setting) []aim {
			hurried, patient := s.flow(s.overload*s.leases(), 1), s.flow(0.05*s.leases(), 1)
			hurried.name, patient.name, patient.deadline = "hot", "hot", 5*s.deadline
			return []aim{{hurried, goal{rate: 0.8 * s.leases()}}, {patient, goal{share: 0.97}}}
		},
	} {
		forEachSeed(t, name, func(t *testing.T, seed uint64) {
			s, rng := drawSetting(seed), rand.New(rand.NewPCG(seed, 4))
			s.cfg.MaxConnections, s.cfg.MaxConnecting, s.overload = min(s.cfg.MaxConnections, 60), 0, logUniform(rng, 1.2, 10)
			if s.cfg.MaxConnectingTotal = s.cfg.MaxConnections / 2; name != "new peers" {
				s.hold = max(s.hold, s.dial)
				s.deadline = time.Duration(logUniform(rng, 4, 20) * float64(s.hold))
			}
			t.Logf("%d slots, dial %v, hold %v, patience %v, overload %.1f", s.cfg.MaxConnections, s.dial, s.hold, s.deadline, s.overload)
			aims, cycle := aimsFor(s), s.dial+s.hold
			aims[0].leaves = []time.Duration{never, 30}[seed%2]
			offerAims(s.cfg, seed, 8*s.deadline+10*cycle, 2*s.deadline+15*cycle, aims).check(t, aims)
		})
	}
}

// Each tenant is at twice its own limit. The busier one's callers are the more patient, or the less.
func TestTenantsWhoseCallersLeaveAtDifferentAgesAllDoGoodWork(t *testing.T) {
	type tenant struct{ hold, patience time.Duration }
	for _, tenants := range [][]tenant{
		{{10 * ms, 2 * sec}, {30 * ms, 200 * ms}},
		{{20 * ms, 600 * ms}, {50 * ms, 300 * ms}},
		{{10 * ms, 100 * ms}, {200 * ms, 2 * sec}},
	} {
		cfg, aims := wideGates(), []aim{}
		cfg.MaxPerPeer = 4
		for _, each := range tenants {
			capacity := 4 / each.hold.Seconds()
			f := flow{rate: 2 * capacity, peers: 1, dial: 2 * ms, hold: each.hold, deadline: each.patience, leaves: never}
			aims = append(aims, aim{f, goal{rate: 0.9 * capacity}})
		}
		offerAims(cfg, 1, 12*sec, 10*sec, aims).check(t, aims)
	}
}

func slowStart(c *Config) { c.MaxConnecting = 0 }

func TestAFarHostWithoutKeepAliveIsServedInFull(t *testing.T) {
	forEachSeed(t, "far", func(t *testing.T, seed uint64) {
		rng, cfg := rand.New(rand.NewPCG(seed, 5)), wideGates()
		dial := time.Duration(logUniform(rng, 0.02, 2) * float64(sec))
		aims := []aim{{flow{rate: logUniform(rng, 3, 70) / dial.Seconds(), peers: 1, dial: dial, hold: dial / 10, deadline: 10 * dial, discards: true}, goal{share: 0.99}}}
		slowStart(&cfg)
		offerAims(cfg, seed, 10*dial, 30*dial, aims).check(t, aims)
	})
}

func TestAColdBurstDoublesItsDialsUnlessANumberIsSet(t *testing.T) {
	for limit, want := range map[int]time.Duration{0: 50 * ms, 2: 250 * ms} {
		s := newScene(t, func(c *Config) { c.MaxConnecting = limit })
		s.askMany("a", 50)[49].granted()
		equal(s, "the last one's wait", s.clock.Now, want)
	}
}

func TestAServerThatShedsHandshakesGetsNoStorm(t *testing.T) {
	s := newScene(t, slowStart)
	shed := 0
	s.observe = func(a Action) {
		if a.Op == OpConnect {
			if s.host("a").addrs[0] = healthy; s.peers.byName["a"].dials.Len() > 3 {
				s.host("a").addrs[0] = refusing
				shed++
			}
		}
	}
	s.askMany("a", 150)[149].granted()
	between(s, "handshakes shed", shed, 1, 10)
}

func TestQueriesThatRunOnKeepSlotsOnlyBeyondHalfOfTheLimit(t *testing.T) {
	for _, limit := range []func(*Config){slots(4), perPeer(4)} {
		s := newScene(t, limit)
		for _, c := range s.askMany("a", 4) {
			c.granted()
		}
		for c := range s.conns.all.All() {
			c.RunsOn(sec)
			s.Spoil(c, ReasonDiscarded, nil)
			s.Release(c, nil)
		}
		s.start()
		s.askMany("a", 4)
		s.run(2 * sec)
		s.expect("connect", "0s connect a#5", "0s connect a#6", "1s connect a#7", "1s connect a#8")
	}
}

func TestAQueryThatKeptItsConnectionDoesNotRunOn(t *testing.T) {
	s := newScene(t, slots(1))
	for range 3 {
		c := s.lease("a")
		c.Conn.RunsOn(time.Hour)
		c.release()
		s.lease("a").discard()
	}
	between(s, "the time", s.clock.Now, 0, sec)
}

func TestAfterAHangUpWaitersArePassedOverEarly(t *testing.T) {
	s := newScene(t, slots(1))
	first := s.lease("a")
	first.Conn.RunsOn(5 * sec)
	first.discard()
	held, old := s.lease("a"), s.askWithin("a", sec)
	s.run(300 * ms)
	fresh := s.askWithin("a", sec)
	held.release()
	equal(s, "the older still waits", old.waiter.Waiting(), true)
	equal(s, "the newer still waits", fresh.waiter.Waiting(), false)
}

func TestAPeersCeilingOnDialsOutlastsItsWaiters(t *testing.T) {
	s, most := newScene(t, slowStart), 0
	s.observe = func(a Action) {
		if dials := s.peers.byName["a"].dials.Len(); a.Op == OpConnect {
			most = max(most, dials)
			if s.host("a").addrs[0] = healthy; dials > 3 {
				s.host("a").addrs[0] = refusing
			}
		}
	}
	burst := func() (mostAtOnce int) {
		most = 0
		calls := s.askMany("a", 30)
		for _, c := range calls {
			c.granted()
		}
		for _, c := range calls {
			c.discard()
		}
		return most
	}
	between(s, "dials at once in the first burst", burst(), 4, 8)
	equal(s, "soon after", burst(), 3)
	s.run(10 * sec)
	between(s, "once the ceiling has gone", burst(), 4, 8)
}
