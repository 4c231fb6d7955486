package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/bench/internal/echo"
	"github.com/berth/berth/bench/internal/soak"
	"github.com/berth/berth/loop"
)

// A chaosRun is the outcome of -chaos.
type chaosRun struct {
	verdict
	Seed           uint64 `json:"seed"`
	MaxConnections int    `json:"max_connections"`
	*soak.Result
	Lateness spread `json:"lateness"`
}

func runChaos(ctx context.Context, o options, cfg loop.Config, servers *echo.Servers, out *screen) (report, error) {
	out.heading("Faults for %v with seed %d, under a descriptor limit of %s", o.duration, o.seed, grouped(o.nofile))
	out.line("%s, %s and at most %s.", counted(o.peers, "peer"), counted(o.callers, "caller"), counted(cfg.MaxConnections, "connection"))
	out.line("")
	result, err := soak.Run(ctx, soak.Options{
		Config: cfg, Servers: servers, Peers: o.peers, Callers: o.callers, Duration: o.duration, Seed: o.seed,
		ProgressEvery: redrawEvery,
		Progress: func(elapsed time.Duration, served, injected int64) {
			out.progress("chaos", elapsed, o.duration, fmt.Sprintf("%s served, %s injected", grouped(served), counted(injected, "fault")))
		},
	})
	out.endProgress()
	if err != nil {
		return nil, err
	}
	fmt.Fprint(os.Stderr, result.Stacks)
	return &chaosRun{newVerdict(ctx, result.Broken), o.seed, cfg.MaxConnections, result, spreadOf(result.Lateness)}, nil
}

func (c *chaosRun) print(out *screen) {
	out.heading("Injected")
	names := slices.Sorted(maps.Keys(c.Injected))
	for columns := range slices.Chunk(names, 2) {
		var text string
		for _, name := range columns {
			text += fmt.Sprintf("%9s  %-26s", grouped(c.Injected[name]), name)
		}
		out.line("%s", strings.TrimRight(text, " "))
	}
	out.line("")

	out.heading("berth, %.1fs", c.Seconds)
	out.row("Checkouts served", grouped(c.Served), "of %s asked for; %s reused", grouped(c.Asked), percent(c.Reused, c.Served))
	out.row("Timed out", grouped(c.Stats.Timeouts), "late by %v", c.Lateness)
	out.row("Evicted", grouped(c.Stats.EvictedDirect+c.Stats.EvictedPunched), "%s direct, %s punched", grouped(c.Stats.EvictedDirect), grouped(c.Stats.EvictedPunched))
	out.row("Peak sockets", grouped(c.PeakSockets), "of %s, by the kernel's count", grouped(c.MaxConnections))
	out.row("Cap breaches", grouped(c.CapBreaches), "in %s, against the cap of the moment", counted(c.SocketCounts, "count"))
	out.row("Lost answers", grouped(c.LostAnswers), "")
	out.row("Double answers", grouped(c.DoubleAnswers), "")
	out.row("Crossed replies", grouped(c.CrossedReplies), "and %s that matched their request", grouped(c.RepliesChecked))
	out.row("Descriptors left", grouped(c.LeakedDescriptors), "after the stop")
	out.row("Goroutines left", grouped(c.LeakedGoroutines), "after the stop")
	if c.Heap.Early == 0 {
		out.row("Live heap", "-", "the run was too short to judge it")
	} else {
		out.row("Live heap", mebibytes(c.Heap.Late), "at its lowest late on; at most %s early on", mebibytes(c.Heap.Early))
	}
	out.line("")
	out.verdict(c.verdict, "The pool kept every promise, recovered and left nothing behind.")
}

func mebibytes(n uint64) string { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }
