package pool

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

var loadSeeds = flag.Int("loads.seeds", 0, "random loads of each kind (default 6, or 1 with -short or -race)")

// A goal is the least that one flow must get: good requests a second, or a share of its own.
type goal struct{ rate, share, topShare float64 }

type aim struct {
	flow
	goal
}

func (l *load) check(t *testing.T, aims []aim) {
	t.Helper()
	for i, a := range aims {
		got := l.tallies[i]
		report := t.Logf
		if got.rate() < a.goal.rate || got.share() < a.share || got.topShare() < a.topShare {
			report = t.Errorf
		}
		report("flow %d: %.0f good a second, %.1f%% (top ten %.0f%%), with %.0f dials a second; want %+v",
			i, got.rate(), 100*got.share(), 100*got.topShare(), l.dialRate, a.goal)
	}
}

func offerAims(cfg Config, seed uint64, warmUp, length time.Duration, aims []aim) *load {
	var flows []flow
	for _, a := range aims {
		flows = append(flows, a.flow)
	}
	return offer(cfg, seed, warmUp, length, flows...)
}

func wideGates() Config {
	cfg := defaults()
	cfg.MaxResolving, cfg.MaxLookups = 256, 64
	return cfg
}

// With 200 slots and 100 permits, dials of 100 ms allow 1,000 new peers a second,
// and leases of 40 ms allow 5,000 requests.
func TestGoodWorkUnderLoad(t *testing.T) {
	once := func(rate float64, dial, deadline time.Duration) flow {
		return flow{rate: rate, dial: dial, hold: 20 * ms, deadline: deadline}
	}
	looping := func(callers, peers int, dial, deadline time.Duration) flow {
		return flow{callers: callers, peers: peers, dial: dial, hold: 40 * ms, deadline: deadline}
	}
	with := func(f flow, change func(*flow)) flow { change(&f); return f }
	resolving := func(rate float64, takes, deadline time.Duration) flow {
		return with(once(rate, 10*ms, deadline), func(f *flow) { f.resolve = takes })
	}
	lookingUp := func(rate float64, takes, deadline time.Duration) flow {
		return with(once(rate, 10*ms, deadline), func(f *flow) { f.lookup = takes })
	}
	endless := func(slots float64) aim {
		return aim{flow: flow{rate: slots, until: sec, dial: 10 * ms, hold: never, deadline: sec}}
	}
	for name, c := range map[string]struct {
		warmUp   time.Duration
		aims     []aim
		maxDials float64
	}{
		"below capacity":   {2 * sec, []aim{{once(700, 100*ms, sec), goal{share: 0.99}}}, 0},
		"twice capacity":   {3 * sec, []aim{{once(2000, 100*ms, sec), goal{rate: 900}}}, 0},
		"tenfold capacity": {3 * sec, []aim{{once(10_000, 100*ms, sec), goal{rate: 900}}}, 0},
		"cancellations": {3 * sec, []aim{
			{with(once(4000, 100*ms, sec), func(f *flow) { f.cancels = 0.3 }), goal{rate: 800}}}, 0},
		"patient among hurried": {3 * sec, []aim{
			{once(2000, 100*ms, sec), goal{rate: 850}}, {once(50, 100*ms, 5*sec), goal{share: 0.98}}}, 0},
		"hurried beside a batch": {2 * sec, []aim{
			{once(300, 100*ms, 500*ms), goal{share: 0.9}},
			{flow{batch: 5000, dial: 100 * ms, hold: 20 * ms, deadline: 10 * sec}, goal{share: 0.9}}}, 0},
		"one peer, patient among hurried": {3 * sec, []aim{
			{flow{rate: 10_000, peers: 1, name: "hot", dial: 10 * ms, hold: 40 * ms, deadline: 500 * ms}, goal{rate: 4200}},
			{flow{rate: 200, peers: 1, name: "hot", dial: 10 * ms, hold: 40 * ms, deadline: 5 * sec}, goal{share: 0.98}}}, 0},
		"one peer, hurried beside a batch": {2 * sec, []aim{
			{flow{rate: 1000, peers: 1, name: "hot", dial: ms, hold: 40 * ms, deadline: 300 * ms}, goal{share: 0.9}},
			{flow{batch: 15_000, peers: 1, name: "hot", dial: ms, hold: 40 * ms, deadline: 10 * sec}, goal{share: 0.98}}}, 0},
		"slow peers": {10 * sec, []aim{{once(130, 1500*ms, 5*sec), goal{rate: 55}}}, 0},
		"half silent": {4 * sec, []aim{
			{once(200, 100*ms, 2*sec), goal{share: 0.95}}, {flow: once(200, never, 2*sec)}}, 0},
		"half silent, long deadlines": {8 * sec, []aim{
			{once(200, 100*ms, 30*sec), goal{share: 0.95}}, {flow: once(200, never, 30*sec)}}, 0},
		"near, far and silent": {6 * sec, []aim{
			{once(300, 20*ms, 5*sec), goal{share: 0.98}}, {once(20, 1200*ms, 5*sec), goal{share: 0.9}},
			{flow: once(15, never, 5*sec)}}, 0},
		"a few far peers in an overload": {4 * sec, []aim{
			{once(1500, 100*ms, 2*sec), goal{rate: 780}}, {once(10, sec, 5*sec), goal{share: 0.85}}}, 0},
		"one peer's leases are longer than the rest": {4 * sec, []aim{
			// Its share is three or four slots, which allow 6 or 8 requests a second.
			{flow{rate: 36, peers: 1, dial: 40 * ms, hold: 500 * ms, deadline: 2400 * ms}, goal{rate: 4.8}},
			{flow{callers: 700, peers: 50, dial: 20 * ms, hold: 140 * ms, deadline: 5 * sec}, goal{rate: 1100}}}, 0},
		"dead and popular": {8 * sec, []aim{
			{once(300, 50*ms, sec), goal{share: 0.9}}, {flow: flow{rate: 600, peers: 100, dial: never, deadline: sec}}}, 0},
		"two busy peers":   {4 * sec, []aim{{looping(400, 2, 20*ms, 10*sec), goal{rate: 4700, share: 1}}}, 10},
		"fifty busy peers": {3 * sec, []aim{{looping(1000, 50, 150*ms, 10*sec), goal{rate: 4700, share: 1}}}, 10},
		"more busy peers than slots": {3 * sec, []aim{
			{looping(1200, 400, 100*ms, 3*sec), goal{rate: 3600, share: 1}}}, 0},
		"big and small callers": {4 * sec, []aim{
			{looping(600, 3, 100*ms, 2*sec), goal{rate: 2100, share: 0.9}},
			{looping(300, 300, 100*ms, 2*sec), goal{rate: 1750, share: 0.9}}}, 0},
		"one hot peer and quiet ones": {4 * sec, []aim{
			{flow{rate: 10_000, peers: 1, dial: 10 * ms, hold: 40 * ms, deadline: sec}, goal{rate: 4200}},
			{once(50, 100*ms, sec), goal{share: 0.98}}}, 0},
		"Zipf": {4 * sec, []aim{
			{flow{rate: 4000, peers: 5000, skew: true, dial: 100 * ms, hold: 40 * ms, deadline: sec}, goal{rate: 2100, topShare: 0.8}}}, 0},
		"mixed leases and distances": {4 * sec, []aim{
			{once(300, 100*ms, 160*ms), goal{share: 0.87}},
			{flow{rate: 30, peers: 20, dial: 30 * ms, hold: 2 * sec, deadline: 5 * sec}, goal{share: 0.9}},
			{once(25, 1200*ms, 5*sec), goal{share: 0.9}}}, 0},
		"quiet peers, a hot one, and leases that never end": {5 * sec, []aim{
			endless(130), {flow{rate: 5000, peers: 1, dial: 10 * ms, hold: 40 * ms, deadline: sec}, goal{rate: 900}},
			{once(50, 100*ms, sec), goal{share: 0.98}}}, 0},
		"silent peers, and leases that never end": {5 * sec, []aim{
			endless(170), {once(20, 100*ms, 5*sec), goal{share: 0.95}}, {flow: once(20, never, 5*sec)}}, 0},
		"slow new peers beside quick busy ones": {4 * sec, []aim{
			{flow{rate: 800, dial: 20 * ms, hold: 500 * ms, deadline: 2 * sec}, goal{rate: 330}},
			{flow{rate: 8000, peers: 3, dial: 2 * ms, hold: ms, deadline: sec}, goal{share: 0.99}}}, 0},
		"known far peers, with the same deadline as a flood": {6 * sec, []aim{
			{with(once(3000, 100*ms, 2*sec), func(f *flow) { f.from = 3 * sec }), goal{rate: 800}},
			{with(once(40, 500*ms, 2*sec), func(f *flow) { f.peers = 80 }), goal{share: 0.5}}}, 0},
		"checkouts beside a flood of dedicated dials": {3 * sec, []aim{
			{flow{rate: 2000, dedicated: true, dial: 100 * ms, hold: ms, deadline: sec}, goal{rate: 750}},
			{flow{rate: 400, dial: 100 * ms, hold: 100 * ms, deadline: sec}, goal{share: 0.15}}}, 0},
		"punches at twice capacity": {6 * sec, []aim{
			{with(once(400, 500*ms, 3*sec), func(f *flow) { f.punched = true }), goal{rate: 180}}}, 0},
		"silent peers, and hot ones that want every slot": {6 * sec, []aim{
			{flow{rate: 8000, peers: 8, dial: 20 * ms, hold: 40 * ms, deadline: sec}, goal{rate: 4000}},
			{flow: once(120, never, 5*sec)}}, 400},
		"dials with a long tail": {3 * sec, []aim{
			{with(once(3000, 100*ms, sec), func(f *flow) { f.tail = 1 }), goal{rate: 550}}}, 0},
		"a refusing peer": {2 * sec, []aim{
			{once(800, 100*ms, sec), goal{share: 0.99}},
			{flow: flow{rate: 2000, peers: 1, refuses: true, dial: 100 * ms, deadline: sec}}}, 0},
		"shared connections that are used once": {4 * sec, []aim{
			{flow{rate: 1200, maxLeases: 100, dial: 50 * ms, hold: 300 * ms, deadline: sec}, goal{rate: 500}}}, 0},
		"shared connections": {4 * sec, []aim{
			{flow{rate: 20_000, peers: 4, maxLeases: 2, dial: 10 * ms, hold: 40 * ms, deadline: sec}, goal{rate: 8000}},
			{once(50, 100*ms, sec), goal{share: 0.95}}}, 0},
		"Resolver at twice capacity": {4 * sec, []aim{{resolving(1000, 500*ms, 2*sec), goal{rate: 450}}}, 0},
		"look-ups at twice capacity": {4 * sec, []aim{{lookingUp(1280, 100*ms, sec), goal{rate: 560}}}, 0},
		"slow look-ups":              {10 * sec, []aim{{lookingUp(100, 1200*ms, 5*sec), goal{rate: 44}}}, 0},
		"silent Resolver calls": {4 * sec, []aim{
			{resolving(400, 100*ms, 2*sec), goal{share: 0.95}}, {flow: resolving(400, never, 2*sec)}}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := offerAims(wideGates(), 1, c.warmUp, 4*sec, c.aims)
			if l.check(t, c.aims); c.maxDials > 0 && l.dialRate > c.maxDials {
				t.Errorf("%.0f dials a second, want at most %.0f", l.dialRate, c.maxDials)
			}
		})
	}
}

// A setting is a pool and a network, drawn from wide ranges.
type setting struct {
	cfg                  Config
	dial, hold, deadline time.Duration
	// overload is the ratio of offered load to capacity.
	overload float64
}

func drawSetting(seed uint64) setting {
	rng := rand.New(rand.NewPCG(seed, 3))
	between := func(least, most float64) float64 { return least * math.Pow(most/least, rng.Float64()) }
	s := setting{cfg: wideGates(), overload: between(1.5, 10)}
	s.cfg.MaxConnections = int(between(24, 300))
	s.cfg.MaxConnectingTotal = (s.cfg.MaxConnections + 1) / 2
	s.dial = time.Duration(between(0.02, 2) * float64(sec))
	s.hold = time.Duration(between(0.05, 5) * float64(s.dial))
	s.deadline = time.Duration(between(3, 30) * float64(s.dial+s.hold))
	return s
}

// newPeers is the capacity, in requests a second, if each needs a dial.
func (s setting) newPeers() float64 {
	return min(float64(s.cfg.MaxConnectingTotal)/s.dial.Seconds(), float64(s.cfg.MaxConnections)/(s.dial+s.hold).Seconds())
}

// leases is the capacity if none needs a dial.
func (s setting) leases() float64 { return float64(s.cfg.MaxConnections) / s.hold.Seconds() }

func (s setting) flow(rate float64, peers int) flow {
	return flow{rate: rate, peers: peers, dial: s.dial, hold: s.hold, deadline: s.deadline}
}

func seedCount() int {
	if *loadSeeds == 0 && (testing.Short() || raceDetector()) {
		return 1
	}
	return cmp.Or(*loadSeeds, 6)
}

func TestGoodWorkUnderRandomLoads(t *testing.T) {
	for name, aimsFor := range map[string]func(setting) []aim{
		"below capacity": func(s setting) []aim {
			return []aim{{s.flow(0.6*s.newPeers(), 0), goal{share: 0.99}}}
		},
		"past capacity": func(s setting) []aim {
			return []aim{{s.flow(s.overload*s.newPeers(), 0), goal{rate: 0.85 * s.newPeers()}}}
		},
		"half silent": func(s setting) []aim {
			silent := s.flow(0.15*s.newPeers(), 0)
			silent.dial = never
			return []aim{{s.flow(0.15*s.newPeers(), 0), goal{share: 0.95}}, {flow: silent}}
		},
		"hot and quiet": func(s setting) []aim {
			hot := s.flow(2*s.leases(), s.cfg.MaxConnections/8)
			return []aim{{hot, goal{rate: 0.7 * s.leases()}}, {s.flow(0.05*s.newPeers(), 0), goal{share: 0.95}}}
		},
		"busy peers": func(s setting) []aim {
			busy := s.flow(0, s.cfg.MaxConnections/4)
			busy.callers, busy.deadline = int(s.overload*float64(s.cfg.MaxConnections)), time.Hour
			return []aim{{busy, goal{rate: 0.85 * s.leases(), share: 1}}}
		},
	} {
		for seed := range uint64(seedCount()) {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				t.Parallel()
				s := drawSetting(seed)
				t.Logf("%d slots, dial %v, hold %v, deadline %v, overload %.1f", s.cfg.MaxConnections, s.dial, s.hold, s.deadline, s.overload)
				aims, cycle := aimsFor(s), s.dial+s.hold
				offerAims(s.cfg, seed, 2*sec+s.deadline+10*cycle, 15*cycle, aims).check(t, aims)
			})
		}
	}
}

// The far peers hold half of the permits and count as stalled, yet there is room for all.
func TestBurstsOfNearPeersDisplaceNoFarOnes(t *testing.T) {
	cfg := wideGates()
	cfg.MaxConnections, cfg.MaxConnectingTotal = 50, 25
	aims := []aim{
		{flow{rate: 48, dial: 260 * ms, hold: 36 * ms, deadline: 740 * ms}, goal{share: 0.95}},
		{flow{rate: 625, peers: 500, skew: true, dial: 16 * ms, hold: 22 * ms, deadline: 460 * ms}, goal{share: 0.99}},
	}
	offerAims(cfg, 1, 4*sec, 10*sec, aims).check(t, aims)
}

func TestEstimatesRecoverAfterSpikes(t *testing.T) {
	for name, spike := range map[string]flow{
		"slow dials":  {dial: 600 * ms, hold: 20 * ms},
		"long leases": {dial: 100 * ms, hold: 600 * ms},
		"an outage":   {dial: never},
	} {
		spike.rate, spike.deadline, spike.until = 2000, sec, 4*sec
		aims := []aim{{flow: spike}, {flow{rate: 700, dial: 100 * ms, hold: 20 * ms, deadline: sec}, goal{share: 0.99}}}
		t.Run(name, func(t *testing.T) { offerAims(wideGates(), 1, 7*sec, 2*sec, aims).check(t, aims) })
	}
}

func TestTimeoutsSayWhetherThePoolWasOverloaded(t *testing.T) {
	for name, c := range map[string]struct {
		flow
		overloaded bool
	}{
		"too many peers":   {flow{rate: 3000, dial: 100 * ms}, true},
		"one hot peer":     {flow{rate: 20_000, peers: 1, dial: ms}, true},
		"slow Resolver":    {flow{rate: 3000, dial: ms, resolve: 200 * ms}, true},
		"silent peers":     {flow{rate: 20, dial: never}, false},
		"one silent peer":  {flow{rate: 100, peers: 1, dial: never}, false},
		"a silent look-up": {flow{rate: 20, lookup: never}, false},
	} {
		c.hold, c.deadline = 20*ms, sec
		l := offer(wideGates(), 1, 2*sec, sec, c.flow)
		got, stats := l.tallies[0], l.Stats()
		if share := float64(got.overloaded) / float64(got.timeouts); got.timeouts == 0 || math.Abs(share-float64(count(c.overloaded))) > 0.02 {
			t.Errorf("%s: %d of %d timeouts say overloaded", name, got.overloaded, got.timeouts)
		}
		if stats.Overloaded != c.overloaded || (stats.OverloadTimeouts > 0) != c.overloaded {
			t.Errorf("%s: Stats has Overloaded %t, and %d such timeouts", name, stats.Overloaded, stats.OverloadTimeouts)
		}
	}
}

func TestTimeoutsSayOverloadedWhenThePeersOnlyDialCameLate(t *testing.T) {
	cfg := defaults()
	cfg.MaxConnections, cfg.MaxPerPeer = 50, 1
	got := offer(cfg, 1, 2*sec, sec, flow{rate: 2500, peers: 60, dial: 100 * ms, hold: 40 * ms, deadline: sec}).tallies[0]
	if got.timeouts == 0 || got.overloaded < got.timeouts*98/100 {
		t.Errorf("%d of %d timeouts say overloaded", got.overloaded, got.timeouts)
	}
}
