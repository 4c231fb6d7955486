package main

import (
	"fmt"
	"io"
	"runtime"
	"sync/atomic"
	"time"
)

// A contended rate can swing between two levels from run to run. These figures tell the causes apart:
//
//   - coresBusy is near 1 if the run stayed on one core, and near 2 if it spread over two;
//   - sleepsPerOp is high if threads keep parking and waking each other;
//   - coreDistance is high while the host has put the cores far apart, which no program can change.
var placementUnits = []unit{timePerOp, coresBusy, sleepsPerOp, coreDistance}

// measureCoreDistance returns the time in which a cache line goes to another running thread and
// back, or 0 if no two threads ran at once.
func measureCoreDistance() time.Duration {
	if min(runtime.NumCPU(), runtime.GOMAXPROCS(0)) < 2 {
		return 0
	}
	const trips, stop = 200, -1
	var ball atomic.Int64
	defer ball.Store(stop)
	go func() {
		for v := ball.Load(); v != stop; v = ball.Load() {
			if v == 1 {
				ball.CompareAndSwap(1, 0)
			}
		}
	}()
	// The quickest batch is one in which both threads had a core throughout.
	var best time.Duration
	for began := time.Now(); time.Since(began) < 5*time.Millisecond; {
		start := time.Now()
		for range trips {
			ball.Store(1)
			for spins := 1; ball.Load() == 1; spins++ {
				if spins%4096 == 0 && time.Since(began) > 100*time.Millisecond {
					return best / trips
				}
			}
		}
		if took := time.Since(start); best == 0 || took < best {
			best = took
		}
	}
	return best / trips
}

// printRuns lists every run, round by round.
func printRuns(out io.Writer, r result) {
	lines := [][]string{{"round", "contender"}}
	for _, u := range placementUnits {
		lines[0] = append(lines[0], string(u))
	}
	for round := range r.samples[r.contenders[0].name] {
		for _, c := range r.contenders {
			line := []string{fmt.Sprint(round + 1), c.name}
			for _, u := range placementUnits {
				line = append(line, fmt.Sprintf("%.4g", r.samples[c.name][round][u]))
			}
			lines = append(lines, line)
		}
	}
	printText(out, lines)
}
