package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/berth/berth/loop"
)

// maxListed is how many unreachable targets the text names. JSON has them all.
const maxListed = 10

// A comparison is the same work run on berth and on an unbounded map.
type comparison struct {
	verdict
	Peers          int      `json:"peers"`
	Callers        int      `json:"callers"`
	Nofile         int      `json:"nofile"`
	MaxConnections int      `json:"max_connections"`
	Berth          *poolRun `json:"berth"`
	// Unbounded is nil if the run ended before its turn.
	Unbounded *mapRun `json:"unbounded"`

	sentTraffic bool
}

func compare(ctx context.Context, o options, cfg loop.Config, w work, out *screen) (_ report, err error) {
	c := &comparison{Peers: len(w.peers), Callers: o.callers, Nofile: o.nofile, MaxConnections: cfg.MaxConnections, sentTraffic: w.servers != nil}
	out.heading("%s through at most %s, under a descriptor limit of %s",
		counted(c.Peers, "peer"), counted(c.MaxConnections, "connection"), grouped(c.Nofile))
	if c.sentTraffic {
		out.line("%s, with deadlines from %v (meant to be missed) to %v.", counted(c.Callers, "caller"), slices.Min(w.deadlines), slices.Max(w.deadlines))
		out.line("Echo servers in a child process take %v to connect, and %v to %v to reply.", w.dial, fastestReply, slowestReply)
	} else {
		out.line("Each target in turn, at most one every %v, deadline %v. Nothing is sent.", targetInterval, targetDeadline)
	}
	out.line("")
	defer out.endProgress()

	if c.Berth, err = runPooled(ctx, o, cfg, w, out); err != nil {
		return nil, err
	}
	faults := c.Berth.faults(cfg.MaxConnections)
	if ctx.Err() == nil && len(faults) == 0 {
		c.Unbounded = runUnbounded(ctx, o, w, out)
	}
	c.verdict = newVerdict(ctx, faults)
	return c, nil
}

func (c *comparison) print(out *screen) {
	c.printPool(out)
	if c.Unbounded != nil {
		c.printMap(out)
	}
	passed := "The cap held and every checkout was answered."
	if c.sentTraffic {
		passed = "The cap held, every checkout was answered and every reply matched."
	} else if n := len(c.Berth.Unreachable); n > 0 {
		passed += fmt.Sprintf(" %s unreachable.", counted(n, "target"))
	}
	out.verdict(c.verdict, passed)
}

func (c *comparison) printPool(out *screen) {
	r := c.Berth
	out.heading("berth, %.1fs", r.Seconds)
	out.row("Peak descriptors", grouped(r.PeakDescriptors), "of %s, by the kernel's count (%s before + %s)",
		grouped(c.Nofile), grouped(r.DescriptorsBefore), grouped(r.PeakDescriptors-r.DescriptorsBefore))
	if r.PeakDescriptors-r.DescriptorsBefore < r.Stats.PeakOpen {
		out.row("", "", "sampled, so a refused dial's brief socket is missed")
	}
	out.row("Peak connections", grouped(r.Stats.PeakOpen), "of %s, by the pool's count", grouped(c.MaxConnections))
	out.row("Peers reached", grouped(r.PeersReached), "of %s%s", grouped(c.Peers), c.whyNotAll())
	out.row("Checkouts served", grouped(r.Served), "%s a second", grouped(int64(r.CheckoutsPerSecond+0.5)))
	out.row("  reused", percent(r.Reused, r.Served), "of them; %s", counted(r.Stats.Dials, "dial"))
	if r.Served > 0 {
		out.row("  waited", "", "%v", r.Wait)
	}
	if t := r.Throughput; t != nil {
		out.row("Finished in time", grouped(int64(t.GoodPerSecond+0.5)), "a second, until the callers stopped asking")
		out.row("  of capacity", fmt.Sprintf("%.1f%%", 100*t.ShareOfCapacity), "%s a second, at this reuse, with %s", grouped(int64(t.CapacityPerSecond+0.5)), t.Bottleneck)
	}
	out.row("Timed out", grouped(r.TimedOut), "%s of %s asked for", percent(r.TimedOut, r.Asked), grouped(r.Asked))
	if r.TimedOut > 0 {
		out.row("  fired late by", "", "%v", r.Lateness)
		out.row("  a bare Go timer", "", "%v, for scale", r.TimerLateness)
	}
	if r.Failed > 0 {
		out.row("Failed otherwise", grouped(r.Failed), "the first: %s", r.firstCause)
	}
	out.row("Lost", grouped(r.Lost), "never answered")
	out.row("Evicted direct", grouped(r.Stats.EvictedDirect), "")
	if r.AdoptedPunched > 0 {
		out.row("Evicted punched", grouped(r.Stats.EvictedPunched), "of %s adopted as hole-punched", grouped(r.AdoptedPunched))
	}
	out.line("")
	if len(r.Unreachable) == 0 {
		return
	}
	out.heading("Unreachable")
	for _, u := range r.Unreachable[:min(len(r.Unreachable), maxListed)] {
		out.line("  %-26s  %s", u.Target, u.cause)
	}
	if more := len(r.Unreachable) - maxListed; more > 0 {
		out.line("  and %s more; -json lists them all", grouped(more))
	}
	out.line("")
}

func (c *comparison) whyNotAll() string {
	untried := c.Peers - c.Berth.PeersReached - len(c.Berth.Unreachable)
	switch {
	case untried == 0:
		return ""
	case c.sentTraffic:
		return "; a longer run draws the rarer ones"
	}
	return fmt.Sprintf("; %s not tried, so raise -duration", grouped(untried))
}

func (c *comparison) printMap(out *screen) {
	r := c.Unbounded
	out.heading("The same work on an unbounded map of connections, %.1fs", r.Seconds)
	if r.RanOut == nil {
		out.row("Peak descriptors", grouped(r.PeakDescriptors), "of %s: it did not run out", grouped(c.Nofile))
	} else {
		out.row("Peak descriptors", grouped(r.PeakDescriptors), "of %s: ran out after %s and %s",
			grouped(c.Nofile), shortMS(r.RanOut.AfterMS), counted(r.RanOut.Asked, "checkout"))
	}
	out.row("Peers reached", grouped(r.PeersReached), "of %s", grouped(c.Peers))
	out.row("Checkouts served", grouped(r.Served), "%s of %s asked for", percent(r.Served, r.Asked), grouped(r.Asked))
	if r.RanOut != nil {
		out.row("Failed", grouped(r.OutOfDescriptors), `%s, with "too many open files"`, percent(r.OutOfDescriptors, r.Asked))
	}
	out.line("")
}
