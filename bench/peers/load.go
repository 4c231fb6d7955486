package main

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// These are a load's phases. Counting and timing are apart, because reading the
// clock costs a good part of a fast checkout. In cooling the load keeps going until
// the timed operations have finished: stopping it would shorten the longest waits.
const (
	warming int32 = iota
	counting
	timing
	cooling
	stopped
)

// A caller is one goroutine that repeats an operation.
type caller struct {
	id     int
	ctx    context.Context
	random *rand.Rand

	phase  int32
	done   [stopped]int
	failed int
	err    error
	waits  []time.Duration
}

type operation func(*caller) error

var origin = time.Now()

// clock returns the start of a wait, or zero if waits are not being timed.
func (c *caller) clock() time.Duration {
	if c.phase != timing {
		return 0
	}
	return time.Since(origin)
}

func (c *caller) waitedSince(start time.Duration) {
	if start != 0 {
		c.waits = append(c.waits, time.Since(origin)-start)
	}
}

// A load is a crowd of callers.
type load struct {
	callers []*caller
	phase   atomic.Int32
	// reached says that an operation of that phase has ended.
	reached [stopped]atomic.Bool
	// cooled counts the callers that have no timed operation left.
	cooled  atomic.Int64
	running sync.WaitGroup
}

// startLoad returns when every caller is about to begin.
func (j job) startLoad(callers int, op operation) *load {
	if j.doesIO {
		op = j.withOwnContext(op)
	}
	l := &load{}
	var ready sync.WaitGroup
	ready.Add(callers)
	for id := range callers {
		c := &caller{id: id, random: rand.New(rand.NewPCG(1, uint64(id)))}
		l.callers = append(l.callers, c)
		l.running.Go(func() {
			var cancel context.CancelFunc
			c.ctx, cancel = j.newContext(callerTimeout)
			defer cancel()
			ready.Done()
			ready.Wait()
			l.repeat(c, op)
		})
	}
	ready.Wait()
	return l
}

func (l *load) repeat(c *caller, op operation) {
	for phase := l.phase.Load(); phase != stopped; phase = l.phase.Load() {
		if phase == cooling && c.phase != cooling {
			l.cooled.Add(1)
		}
		c.phase = phase
		if err := op(c); err != nil {
			c.failed, c.err = c.failed+1, err
		} else {
			c.done[c.phase]++
		}
		if !l.reached[c.phase].Load() {
			l.reached[c.phase].Store(true)
		}
	}
}

// stay keeps the load in phase for at least d and one operation, and returns how long.
func (l *load) stay(phase int32, d time.Duration) time.Duration {
	l.phase.Store(phase)
	began := time.Now()
	for time.Sleep(d); !l.reached[phase].Load(); {
		time.Sleep(d)
	}
	return time.Since(began)
}

// A load waits up to coolingTimes × -time for an operation that is being starved.
const coolingTimes = 12

// cool waits for the timed operations, and reports whether all ended within limit.
// The rest end early, because the other callers stop.
func (l *load) cool(limit time.Duration) bool {
	l.phase.Store(cooling)
	for began := time.Now(); int(l.cooled.Load()) < len(l.callers); time.Sleep(limit / 500) {
		if time.Since(began) >= limit {
			return false
		}
	}
	return true
}

// stop returns the figures, and one of the callers' errors if there were any. Only
// successes count towards the rate.
func (l *load) stop(countedFor time.Duration) (s sample, err error) {
	l.phase.Store(stopped)
	l.running.Wait()
	var counted, tried, failures int
	var waits []time.Duration
	for _, c := range l.callers {
		counted += c.done[counting]
		tried += c.done[warming] + c.done[counting] + c.done[timing] + c.done[cooling] + c.failed
		failures += c.failed
		waits, err = append(waits, c.waits...), cmp.Or(err, c.err)
	}
	s = sample{}
	s.setRate(counted, countedFor)
	s.setPercentiles(waits)
	if failures > 0 {
		s[failed] = 100 * float64(failures) / float64(tried)
	}
	return s, err
}

// drive measures op with that many callers.
func (j job) drive(callers int, op operation) (sample, error) {
	var distance time.Duration
	if j.ListRuns {
		distance = measureCoreDistance()
	}
	l := j.startLoad(callers, op)
	l.stay(warming, j.Time/4)
	cpuBefore, sleepsBefore := processUsage()
	countedFor := l.stay(counting, j.Time)
	cpu, sleeps := processUsage()
	l.stay(timing, j.Time/2)
	cooled := l.cool(coolingTimes * j.Time)
	s, err := l.stop(countedFor)
	if ops := s[rate] * countedFor.Seconds(); ops > 0 {
		if j.doesIO {
			s[cpuPerOp] = float64(cpu-cpuBefore) / ops
		}
		s[coresBusy], s[sleepsPerOp] = float64(cpu-cpuBefore)/float64(countedFor), float64(sleeps-sleepsBefore)/ops
		s[coreDistance] = float64(distance)
	}
	if !cooled {
		s[cutShort] = 1
	}
	return s, err
}

// zipf returns a draw from n ranks, each with a chance in proportion to 1/rank.
// The one in math/rand needs an exponent above 1.
func zipf(n int) func(*rand.Rand) int {
	upTo := make([]float64, n)
	var total float64
	for i := range upTo {
		total += 1 / float64(i+1)
		upTo[i] = total
	}
	return func(r *rand.Rand) int {
		i, _ := slices.BinarySearch(upTo, r.Float64()*total)
		return i
	}
}
